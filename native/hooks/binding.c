/* Works out, for each object that calls an OpenMP runtime, what the loader would have bound it to. */
#include "binding.h"

#include <errno.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#if __ELF_NATIVE_CLASS == 64
#define SYMBOL_OF ELF64_R_SYM
#else
#define SYMBOL_OF ELF32_R_SYM
#endif
#define ENTRY_POINTS ((size_t)(__stop_entry_points - __start_entry_points))

enum { VERSION_NUMBER = 0x7FFF }; /* the other bit says "hidden" */

THREAD_LOCAL struct binding *latest_binding, *team_binding;
static struct binding *_Atomic bindings;

/* The C library */

static bool in_one_object(const void *first, const void *second) {
    Dl_info ours, theirs;
    return dladdr(first, &ours) && dladdr(second, &theirs) && ours.dli_fbase == theirs.dli_fbase;
}

/* The loader lets a definition without a version, such as a sanitiser's, stand for any. dlvsym does not. */
void *find_in_libc(struct libc_function *function) {
    void *address = dlsym(RTLD_NEXT, function->name);
    void *of_version = function->version ? dlvsym(RTLD_NEXT, function->name, function->version) : NULL;
    if (of_version && in_one_object(address, of_version)) address = of_version;
    function->address = address;
    return address;
}

__attribute__((constructor)) static void find_all_in_libc(void) {
    extern struct libc_function __start_libc_functions[] __attribute__((visibility("hidden"))),
        __stop_libc_functions[] __attribute__((visibility("hidden")));
    for (struct libc_function *function = __start_libc_functions; function < __stop_libc_functions; function++)
        if (!find_in_libc(function)) dlerror();
}

/* Loaded objects */

struct object {
    uintptr_t address; /* any within it */
    unsigned position; /* in the order of loading; the program is 0 */
    uintptr_t base, start, end;
    const char *path;
    const ElfW(Dyn) *dynamic;
};

/* Takes the object that holds `address`, or without an address the one at `position`. */
static int match_object(struct dl_phdr_info *info, size_t size, void *wanted) {
    (void)size;
    struct object *object = wanted, found = *object;
    found.start = UINTPTR_MAX;
    for (const ElfW(Phdr) *part = info->dlpi_phdr; part < info->dlpi_phdr + info->dlpi_phnum; part++) {
        uintptr_t start = info->dlpi_addr + part->p_vaddr;
        if (part->p_type == PT_DYNAMIC) found.dynamic = (const ElfW(Dyn) *)start;
        if (part->p_type != PT_LOAD) continue;
        if (start < found.start) found.start = start;
        found.end = start + part->p_memsz;
    }
    if (!object->address && object->position--) return 0;
    if (object->address && (object->address < found.start || object->address >= found.end)) {
        object->position++;
        return 0;
    }
    found.base = info->dlpi_addr;
    found.path = info->dlpi_name;
    *object = found;
    return 1;
}

/* Without a path where there is none. */
static struct object object_at(const void *address) {
    struct object object = {.address = (uintptr_t)address};
    if (address) dl_iterate_phdr(match_object, &object);
    return object;
}

static struct object nth_object(unsigned position) {
    struct object object = {.position = position};
    dl_iterate_phdr(match_object, &object);
    return object.path ? object_at((const void *)object.start) : object;
}

static bool holds(const struct object *object, const void *address) {
    return (uintptr_t)address >= object->start && (uintptr_t)address < object->end;
}

static uintptr_t dynamic_value(const struct object *object, long tag) {
    for (const ElfW(Dyn) *entry = object->dynamic; entry && entry->d_tag != DT_NULL; entry++)
        if (entry->d_tag == tag) return entry->d_un.d_val;
    return 0;
}

/* The loader has added the base to some of these, and which depends on the platform. */
static const void *dynamic_table(const struct object *object, long tag) {
    uintptr_t value = dynamic_value(object, tag);
    return (const void *)(!value || holds(object, (const void *)value) ? value : value + object->base);
}

/* The loader leaves a note of the object in the table of calls only if it is to fill that on demand. */
static bool binds_lazily(const struct object *object) {
    const uintptr_t *table = dynamic_table(object, DT_PLTGOT);
    return table && dynamic_value(object, DT_JMPREL) && table[1];
}

/* What an object asks of other objects */

struct import {
    const char *name;
    size_t symbol;
    const void *target; /* where the loader has bound it, if that is in another object */
};

struct imports {
    const struct object *object;
    const ElfW(Sym) *symbols;
    const char *names;
    const ElfW(Rela) *next[2], *end[2]; /* of calls, and of data, through which -fno-plt calls */
};

static struct imports imports_of(const struct object *object) {
    struct imports imports = {object, dynamic_table(object, DT_SYMTAB), dynamic_table(object, DT_STRTAB), {0}, {0}};
    if (dynamic_value(object, DT_PLTREL) == DT_RELA && (imports.next[0] = dynamic_table(object, DT_JMPREL)))
        imports.end[0] = imports.next[0] + dynamic_value(object, DT_PLTRELSZ) / sizeof(ElfW(Rela));
    if ((imports.next[1] = dynamic_table(object, DT_RELA))) {
        imports.end[1] = imports.next[1] + dynamic_value(object, DT_RELASZ) / sizeof(ElfW(Rela));
        imports.next[1] += dynamic_value(object, DT_RELACOUNT); /* these name no symbol */
    }
    return imports;
}

static bool starts_with(const char *name, const char *prefix) { return !strncmp(name, prefix, strlen(prefix)); }

static bool next_openmp_import(struct imports *imports, struct import *import) {
    for (int table = 0; table < 2; table++) {
        while (imports->next[table] < imports->end[table]) {
            const ElfW(Rela) *relocation = imports->next[table]++;
            size_t symbol = SYMBOL_OF(relocation->r_info);
            const char *name = imports->names + imports->symbols[symbol].st_name;
            if (!starts_with(name, "GOMP_") && !starts_with(name, "omp_") && !starts_with(name, "__kmpc_")) continue;
            const void *target;
            memcpy(&target, (const void *)(imports->object->base + relocation->r_offset), sizeof target);
            *import = (struct import){name, symbol, holds(imports->object, target) || in_hooks(target) ? NULL : target};
            return true;
        }
    }
    return false;
}

/* NULL if it asks for no version in particular. */
static const char *version_of(const struct imports *imports, size_t symbol) {
    const ElfW(Half) *numbers = dynamic_table(imports->object, DT_VERSYM);
    const char *file = numbers ? dynamic_table(imports->object, DT_VERNEED) : NULL;
    while (file) {
        const ElfW(Verneed) *needs = (const void *)file;
        const char *at = file + needs->vn_aux;
        for (unsigned count = needs->vn_cnt; count; count--) {
            const ElfW(Vernaux) *version = (const void *)at;
            if ((version->vna_other & VERSION_NUMBER) == (numbers[symbol] & VERSION_NUMBER))
                return imports->names + version->vna_name;
            at += version->vna_next;
        }
        file = needs->vn_next ? file + needs->vn_next : NULL;
    }
    return NULL;
}

bool program_calls(const char *prefix) {
    struct object program = nth_object(0);
    struct imports imports = imports_of(&program);
    for (struct import import; next_openmp_import(&imports, &import);)
        if (starts_with(import.name, prefix)) return true;
    return false;
}

/* Finding functions */

/* As the loader does: a caller that names no version gets the oldest, and a function that has none
 * serves any caller. */
static void *look_up(void *scope, const char *name, const char *version) {
    void *any = dlsym(scope, name), *exact = dlvsym(scope, name, version ? version : "OMP_1.0");
    struct object first = object_at(any);
    if (exact && (holds(&first, exact) || dynamic_value(&first, DT_VERDEF))) return exact;
    return !version || !dynamic_value(&first, DT_VERDEF) ? any : exact;
}

/* In an object and what it depends on. */
static void *look_up_from(const void *address, const char *name, const char *version) {
    const char *path = object_at(address).path;
    void *scope = path && *path ? dlopen(path, RTLD_LAZY | RTLD_NOLOAD) : NULL;
    if (!scope) return NULL;
    void *function = look_up(scope, name, version);
    NEXT(dlclose)(scope);
    return in_hooks(function) ? NULL : function;
}

void *find_beside(const void *address, const char *name) {
    void *function = look_up_from(address, name, NULL);
    dlerror();
    return function;
}

/* Such as a profiler that was preloaded after these hooks, and passes calls on as they do. */
static bool is_another_hook(const void *function) {
    struct object object = object_at(function);
    return function && !holds(&object, look_up_from(function, "omp_get_num_threads", NULL));
}

/* `sibling` is where the loader has bound another call of the object's to the same kind of runtime,
 * which settles it. Otherwise a global runtime comes before the object's own, if it was there in time. */
static void *resolve(const struct object *object, const void *sibling, const char *name, const char *version) {
    void *global = look_up(RTLD_NEXT, name, version);
    void *beside = is_another_hook(global) ? global : look_up_from(sibling, name, version);
    if (beside) return beside;
    void *own = look_up_from((const void *)object->start, name, version);
    if (!global || !own) return global ? global : own;
    unsigned loaded = object_at(global).position;
    return binds_lazily(object) || loaded < object->position || loaded < object_at(own).position ? global : own;
}

static struct binding *new_binding(uintptr_t start, uintptr_t size) {
    struct binding *binding = calloc(1, sizeof *binding + ENTRY_POINTS * sizeof *binding->functions);
    if (!binding) abort();
    binding->start = start;
    binding->size = size;
    return binding;
}

static struct binding *bind(const struct object *object) {
    struct binding *binding = new_binding(object->start, object->end - object->start);
    const void *siblings[2] = {NULL, NULL}; /* among GNU's and the standard's names, and among LLVM's */
    bool calls_openmp = false;
    struct import import;
    for (struct imports imports = imports_of(object); next_openmp_import(&imports, &import);) {
        calls_openmp = true;
        if (import.target) siblings[starts_with(import.name, "__kmpc_")] = import.target;
    }
    for (struct imports imports = imports_of(object); calls_openmp && next_openmp_import(&imports, &import);) {
        const void *sibling = siblings[starts_with(import.name, "__kmpc_")];
        for (size_t slot = 0; slot < ENTRY_POINTS; slot++)
            if (!__start_entry_points[slot].is_query && !strcmp(__start_entry_points[slot].name, import.name))
                binding->functions[slot] = resolve(object, sibling, import.name, version_of(&imports, import.symbol));
    }
    for (size_t slot = 0; calls_openmp && slot < ENTRY_POINTS; slot++)
        if (__start_entry_points[slot].is_query)
            binding->functions[slot] = resolve(object, siblings[0], __start_entry_points[slot].name, NULL);
    struct object runtime = object_at(__extension__(const void *) QUERY(binding, omp_get_thread_num));
    binding->runtime = (const void *)runtime.start;
    /* The loader would have kept it loaded for its caller's sake. */
    if (runtime.path && runtime.start != object->start) dlopen(runtime.path, RTLD_LAZY | RTLD_NOLOAD);
    binding->next = bindings;
    while (!atomic_compare_exchange_weak(&bindings, &binding->next, binding)) {}
    return binding;
}

static struct binding *known_binding(const void *code) {
    struct binding *binding = bindings;
    while (binding && (uintptr_t)code - binding->start >= binding->size) binding = binding->next;
    return binding;
}

/* One that has the function: of the same runtime as `like`, if there is such. */
static struct binding *similar_binding(size_t slot, const struct binding *like) {
    struct binding *any = NULL;
    for (struct binding *binding = bindings; binding; binding = binding->next) {
        if (!binding->size || !binding->functions[slot]) continue;
        if (like && binding->runtime == like->runtime) return binding;
        any = binding;
    }
    return any;
}

/* For code that got the hook from dlsym, and so would have got the global runtime's function. */
static struct binding *global_binding(size_t wanted) {
    static struct binding *_Atomic kept;
    struct binding *binding = kept;
    if (binding && binding->functions[wanted]) return binding;
    binding = new_binding(0, 1);
    for (size_t slot = 0; slot < ENTRY_POINTS; slot++)
        binding->functions[slot] = dlsym(RTLD_NEXT, __start_entry_points[slot].name);
    if (!binding->functions[wanted]) return NULL;
    kept = binding;
    return binding;
}

static struct binding *search(size_t slot, const void *caller, const struct binding *like) {
    struct object object = known_binding(caller) ? (struct object){0} : object_at(caller);
    struct binding *binding = object.path ? bind(&object) : NULL;
    if (binding && binding->functions[slot]) return binding;
    if ((binding = similar_binding(slot, like)) && like && binding->runtime == like->runtime) return binding;
    for (unsigned position = 0; (object = nth_object(position)).path; position++)
        if (!known_binding((const void *)object.start)) bind(&object);
    return (binding = similar_binding(slot, like)) ? binding : global_binding(slot);
}

/* A call in tail position returns to whoever called its caller, which need not use OpenMP at all. It is
 * then taken to come from the thread's region, or from where its last call came. */
struct binding *find_binding(size_t slot, const void *caller) {
    struct binding *binding = in_hooks(caller) ? NULL : known_binding(caller);
    if (binding && binding->functions[slot]) return binding;
    struct binding *like = in_hooks(caller) && team_binding ? team_binding : latest_binding;
    if ((binding || in_hooks(caller)) && like && like->size && like->functions[slot]) return like;
    int saved = errno;
    if (!(binding = search(slot, caller, like))) {
        fprintf(stderr, "pytest-pascal: cannot find %s; set instrument=\"none\"\n", __start_entry_points[slot].name);
        abort();
    }
    dlerror(); /* the failed look-ups are not the program's */
    errno = saved;
    return binding;
}

/* Another library may be loaded where this one was. */
EXPORT int dlclose(void *handle) {
    int error = NEXT(dlclose)(handle);
    for (struct binding *binding = bindings; binding; binding = binding->next)
        if (binding->size && object_at((const void *)binding->start).start != binding->start) binding->size = 0;
    return error;
}
