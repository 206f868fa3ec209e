/* Which function a hook stands in front of: the one that its caller would have reached without it. */
#ifndef PASCAL_BINDING_H
#define PASCAL_BINDING_H

#include "runtime.h"

#include <dlfcn.h>

#pragma GCC visibility push(hidden)

/* The linker gathers these into tables. They are looked up ahead of their use, since dlsym would
 * deadlock in a thread that a library's constructor has started and is waiting for. */
#define IN_TABLE(table) __attribute__((section(#table), used, aligned(sizeof(void *))))

extern const char __ehdr_start[], _etext[];

static inline bool in_hooks(const void *code) {
    return (uintptr_t)code >= (uintptr_t)__ehdr_start && (uintptr_t)code < (uintptr_t)_etext;
}

/* A process has one C library, so all its callers get the same function. */

struct libc_function {
    const char *name, *version;
    void *_Atomic address;
};

void *find_in_libc(struct libc_function *function);

#define NEXT_ADDRESS(text, version)                                                     \
    __extension__({                                                                     \
        static struct libc_function function IN_TABLE(libc_functions) = {text, version, NULL}; \
        void *next = atomic_load_explicit(&function.address, memory_order_relaxed);     \
        UNLIKELY(!next) ? find_in_libc(&function) : next;                               \
    })
#define NEXT_OF_VERSION(name, version) (__extension__(__typeof__(&name)) NEXT_ADDRESS(#name, version))
#define NEXT(name) NEXT_OF_VERSION(name, NULL)

/* It may have several OpenMP runtimes, as Python wheels each bring a copy. A caller that was sent to
 * the wrong one would ask its own for its thread number, and every thread would do the whole loop. */

struct entry_point {
    const char *name;
    bool is_query; /* the hooks call it for themselves, whether or not the program does */
};
extern const struct entry_point __start_entry_points[], __stop_entry_points[];

/* Where the OpenMP calls of one program or library go. */
struct binding {
    struct binding *next;
    uintptr_t start;
    _Atomic uintptr_t size; /* 0 once it is unloaded */
    const void *runtime;    /* equal for bindings to the same one */
    void *functions[];      /* for each entry point; NULL for those that it does not call */
};

extern THREAD_LOCAL struct binding *latest_binding, *team_binding;

struct binding *find_binding(size_t slot, const void *caller);

static inline struct binding *binding_for(size_t slot, const void *caller) {
    struct binding *latest = latest_binding;
    bool same = latest && (uintptr_t)caller - latest->start < atomic_load_explicit(&latest->size, memory_order_relaxed);
    return same && latest->functions[slot] ? latest : (latest_binding = find_binding(slot, caller));
}

#define SLOT(name, is_query)                                                              \
    __extension__({                                                                       \
        static const struct entry_point entry IN_TABLE(entry_points) = {#name, is_query}; \
        ((uintptr_t)&entry - (uintptr_t)__start_entry_points) / sizeof entry;             \
    })

/* The function `name` for the code at `caller`, whose binding becomes `latest_binding`. */
#define BOUND(name, caller) BOUND_VIA(NULL, name, caller)

/* The same, unless `known` is a binding that has it. */
#define BOUND_VIA(known, name, caller)                                          \
    __extension__({                                                             \
        size_t slot = SLOT(name, false);                                        \
        struct binding *via = known;                                            \
        if (!via || !via->functions[slot]) via = binding_for(slot, caller);     \
        (__typeof__(&name))via->functions[slot];                                \
    })

#define QUERY(binding, name) (__extension__(__typeof__(&name))(binding)->functions[SLOT(name, true)])

int omp_get_num_threads(void);
int omp_get_thread_num(void);
int omp_get_max_threads(void);
int omp_get_thread_limit(void);
void omp_get_schedule(int *kind, int *chunk);

/* `name` as the library that holds `address` defines it. */
void *find_beside(const void *address, const char *name);

/* Whether the program itself, not a library of it, calls a function whose name starts so. */
bool program_calls(const char *prefix);

#pragma GCC visibility pop

#endif
