/* Places in the program, named once for each thread that reaches them. */
#include "runtime.h"

#include <errno.h>
#include <link.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

struct object {
    uintptr_t address, base;
    const char *path;
};

static int match_object(struct dl_phdr_info *info, size_t size, void *wanted) {
    (void)size;
    struct object *object = wanted;
    for (int i = 0; i < info->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &info->dlpi_phdr[i];
        if (segment->p_type != PT_LOAD) continue;
        if (object->address - (info->dlpi_addr + segment->p_vaddr) >= segment->p_memsz) continue;
        object->base = info->dlpi_addr;
        object->path = info->dlpi_name;
        return 1;
    }
    return 0;
}

static struct object find_object(const void *address, char *own_path, size_t size) {
    struct object object = {(uintptr_t)address, 0, "?"};
    dl_iterate_phdr(match_object, &object);
    if (!object.path[0]) {
        ssize_t length = readlink("/proc/self/exe", own_path, size - 1);
        own_path[length > 0 ? length : 0] = 0;
        object.path = own_path;
    }
    return object;
}

static enum owner owner_of(const char *path) {
    static const struct {
        const char *prefix;
        enum owner owner;
    } owners[] = {
        {"libgomp", OPENMP_RUNTIME}, {"libomp", OPENMP_RUNTIME}, {"libiomp", OPENMP_RUNTIME},
        {"python", INTERPRETER},     {"libpython", INTERPRETER}, {"select.cpython", INTERPRETER},
        {"_multiprocessing.", INTERPRETER}, {"libstdc++", BINDING}, {"libc++", BINDING},
        {"libmpi", BINDING},         {"libpascal_", BINDING},
    };
    const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
    for (size_t i = 0; i < sizeof owners / sizeof *owners; i++)
        if (!strncmp(name, owners[i].prefix, strlen(owners[i].prefix))) return owners[i].owner;
    return USER;
}

enum owner pascal_owner(const void *address) {
    char own_path[1024];
    return owner_of(find_object(address, own_path, sizeof own_path).path);
}

/* The offset within the object file, whose name goes to `path`. */
uint64_t pascal_locate(const void *address, char *path, size_t size) {
    char own_path[1024];
    struct object object = find_object(address, own_path, sizeof own_path);
    snprintf(path, size, "%s", object.path);
    return object.address - object.base;
}

static uint32_t append_name(const char *name) {
    unsigned size = (unsigned)strnlen(name, 4095) + 1;
    if (atomic_load(&pascal_trace->header.name_bytes) + size > NAME_BYTES) return 0;
    unsigned at = atomic_fetch_add(&pascal_trace->header.name_bytes, size);
    if (at + size > NAME_BYTES) return 0;
    memcpy(pascal_trace->names + at, name, size - 1);
    return at;
}

static uint32_t name_number(const struct thread *self, const char *name) {
    for (uint32_t i = self->record->sites; i-- > 0;)
        if (!strcmp(pascal_trace->names + self->sites[i].name, name)) return self->sites[i].name;
    return append_name(name);
}

struct cached_site *pascal_new_probe(struct thread *self, struct cached_site **slot, enum kind kind, long id,
                                     int line, const void *place, uint32_t parent) {
    uint32_t count = self->record->sites;
    if (id < 0 || count == MAX_SITES) {
        pascal_fault(id < 0 ? NEGATIVE_ID : TOO_MANY_SITES, id, line, place);
        return NULL;
    }
    int saved = errno;
    struct site *site = &self->sites[count];
    struct cached_site *cached = &self->site_cache[count];
    *site = (struct site){.id = id, .kind = kind, .parent = (uint16_t)parent, .line = (uint32_t)line};
    *cached = (struct cached_site){.place = place, .id = id, .kind = kind, .parent = parent,
                            .line = (uint32_t)line, .number = count + 1, .site = site};
    if (place && line) {
        site->name = name_number(self, place);
    } else if (place) {
        char own_path[1024];
        struct object object = find_object(place, own_path, sizeof own_path);
        site->name = name_number(self, object.path);
        site->address = object.address - object.base;
        cached->owner = owner_of(object.path);
    }
    self->record->sites = count + 1;
    errno = saved;
    return *slot = cached;
}

/* Keeps the first misuse for the report. The program goes on: its output never changes. */
void pascal_fault(enum fault fault, long id, int line, const char *file) {
    struct header *header = &pascal_trace->header;
    unsigned none = 0;
    if (atomic_load(&header->fault) || !atomic_compare_exchange_strong(&header->fault, &none, fault)) return;
    header->fault_id = id;
    header->fault_line = (uint32_t)line;
    header->fault_name = file && line ? append_name(file) : 0;
}
