/* OpenMP as gcc, g++ and gfortran compile it. libgomp has no tool interface, so its entry points
 * are interposed. Static loops are inlined by the compiler: only their region is seen. */
#include "hooks.h"

#include <stdio.h>
#include <stdlib.h>

typedef void (*body)(void *);
typedef unsigned long long ull;

enum { MAX_ENTRY_POINTS = 128, MAX_LIBRARIES = 64, MAX_TASK_BODIES = 256 };

/* Python wheels bring private copies of libgomp, so the real function depends on who calls. */
struct library {
    void *_Atomic handle;
    void *_Atomic functions[MAX_ENTRY_POINTS];
};
static struct library global_library, private_libraries[MAX_LIBRARIES];
static THREAD_LOCAL struct library *team_library;

static struct library *library_for(const void *code) {
    static THREAD_LOCAL const void *last_code;
    static THREAD_LOCAL struct library *last_library;
    static atomic_int global; /* 1: everyone shares one copy; -1: not so */
    if (!global) global = dlsym(RTLD_NEXT, "GOMP_barrier") ? 1 : -1;
    if (global > 0) return &global_library;
    if (code == last_code) return last_library;
    Dl_info caller, provider;
    void *handle = dladdr(code, &caller) ? dlopen(caller.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : NULL;
    void *sample = handle ? dlsym(handle, "omp_get_num_threads") : NULL;
    handle = sample && dladdr(sample, &provider) ? dlopen(provider.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : NULL;
    last_code = code;
    for (struct library *library = private_libraries; handle && library < private_libraries + MAX_LIBRARIES; library++) {
        void *known = NULL;
        if (atomic_compare_exchange_strong(&library->handle, &known, handle) || known == handle)
            return last_library = library;
    }
    return last_library = team_library ? team_library : &global_library;
}

static void *find(struct library *library, int slot, const char *name) {
    void *function = atomic_load_explicit(&library->functions[slot], memory_order_relaxed);
    if (function) return function;
    function = dlsym(library->handle ? library->handle : RTLD_NEXT, name);
    if (!function) {
        fprintf(stderr, "pytest-pascal: cannot find %s; set instrument=\"none\"\n", name);
        abort();
    }
    library->functions[slot] = function;
    return function;
}

_Static_assert(__COUNTER__ == 0, "slots are numbered from here");
#define REAL_IN(library, name) (__extension__(__typeof__(&name)) find(library, __COUNTER__, #name))
#define REAL(name) REAL_IN(team_library ? team_library : library_for(CALLER), name)

int omp_get_num_threads(void);
int omp_get_thread_num(void);
void omp_get_schedule(int *kind, int *chunk);

/* Parallel regions */

struct fork {
    void *reductions; /* GOMP_parallel_reductions reads the first word of its data */
    body function;
    void *data;
    struct library *library;
    struct team team;
};

static void run_member(void *argument) {
    struct fork *fork = argument;
    struct library *outer = team_library;
    team_library = fork->library;
    struct member member;
    bool recorded = !pascal_ompt_active;
    if (recorded)
        member_begin(&member, &fork->team, (unsigned)REAL_IN(fork->library, omp_get_num_threads)(),
                     (unsigned)REAL_IN(fork->library, omp_get_thread_num)());
    fork->function(fork->data);
    if (recorded) member_end(&member);
    team_library = outer;
}

static void begin_fork(struct fork *fork, body function, void *data) {
    const char *code = __extension__(const char *) function;
    *fork = (struct fork){.function = function, .data = data, .library = library_for(code)};
    /* Sites are return addresses, which the reader steps back from by one. */
    if (!pascal_ompt_active) team_fork(&fork->team, code + 1);
}

#define UNPACK(...) __VA_ARGS__
#define PARALLEL(name, parameters, arguments)                           \
    EXPORT void name(body function, void *data, UNPACK parameters) {    \
        struct fork fork;                                               \
        begin_fork(&fork, function, data);                              \
        REAL_IN(fork.library, name)(run_member, &fork, UNPACK arguments); \
        team_join(&fork.team);                                          \
    }
#define PARALLEL_LOOP(schedule)                                                                  \
    PARALLEL(GOMP_parallel_loop_##schedule,                                                      \
             (unsigned threads, long start, long end, long step, long chunk, unsigned flags),    \
             (threads, start, end, step, chunk, flags))
#define PARALLEL_RUNTIME_LOOP(schedule)                                                          \
    PARALLEL(GOMP_parallel_loop_##schedule, (unsigned threads, long start, long end, long step, unsigned flags), \
             (threads, start, end, step, flags))

PARALLEL(GOMP_parallel, (unsigned threads, unsigned flags), (threads, flags))
PARALLEL(GOMP_parallel_sections, (unsigned threads, unsigned count, unsigned flags), (threads, count, flags))
PARALLEL_LOOP(static)
PARALLEL_LOOP(dynamic)
PARALLEL_LOOP(guided)
PARALLEL_LOOP(nonmonotonic_dynamic)
PARALLEL_LOOP(nonmonotonic_guided)
PARALLEL_RUNTIME_LOOP(runtime)
PARALLEL_RUNTIME_LOOP(nonmonotonic_runtime)
PARALLEL_RUNTIME_LOOP(maybe_nonmonotonic_runtime)

EXPORT unsigned GOMP_parallel_reductions(body function, void *data, unsigned threads, unsigned flags) {
    struct fork fork;
    begin_fork(&fork, function, data);
    fork.reductions = *(void **)data;
    unsigned size = REAL_IN(fork.library, GOMP_parallel_reductions)(run_member, &fork, threads, flags);
    team_join(&fork.team);
    return size;
}

/* Self-scheduled loops and sections */

static bool runtime_schedule_is_dynamic(void) {
    int kind = 0, chunk;
    if (team_library) REAL_IN(team_library, omp_get_schedule)(&kind, &chunk);
    return (kind & 0xFF) == 2 || (kind & 0xFF) == 3;
}

#define DISPATCH(name, INDEX, dynamic, parameters, arguments)           \
    EXPORT bool name(UNPACK parameters INDEX *first, INDEX *last) {     \
        bool recorded = dynamic;                                        \
        if (recorded) chunk_ask();                                      \
        bool more = REAL(name)(UNPACK arguments first, last);           \
        if (recorded) chunk_answer(more, more ? (int64_t)*first : 0);   \
        return more;                                                    \
    }
#define LOOP(schedule, dynamic, chunk_parameter, ull_chunk_parameter, chunk_argument)               \
    DISPATCH(GOMP_loop_##schedule##_next, long, dynamic, (), ())                                    \
    DISPATCH(GOMP_loop_ull_##schedule##_next, ull, dynamic, (), ())                                 \
    DISPATCH(GOMP_loop_##schedule##_start, long, dynamic,                                           \
             (long start, long end, long step, UNPACK chunk_parameter), (start, end, step, UNPACK chunk_argument)) \
    DISPATCH(GOMP_loop_ull_##schedule##_start, ull, dynamic,                                        \
             (bool up, ull start, ull end, ull step, UNPACK ull_chunk_parameter),                   \
             (up, start, end, step, UNPACK chunk_argument))
#define CHUNKED_LOOP(schedule) LOOP(schedule, true, (long chunk, ), (ull chunk, ), (chunk, ))
#define RUNTIME_LOOP(schedule) LOOP(schedule, runtime_schedule_is_dynamic(), (), (), ())

CHUNKED_LOOP(dynamic)
CHUNKED_LOOP(guided)
CHUNKED_LOOP(nonmonotonic_dynamic)
CHUNKED_LOOP(nonmonotonic_guided)
RUNTIME_LOOP(runtime)
RUNTIME_LOOP(nonmonotonic_runtime)
RUNTIME_LOOP(maybe_nonmonotonic_runtime)

#define SECTIONS(name, parameters, arguments)        \
    EXPORT unsigned name parameters {                \
        chunk_ask();                                 \
        unsigned section = REAL(name) arguments;     \
        chunk_answer(section != 0, section);         \
        return section;                              \
    }
SECTIONS(GOMP_sections_start, (unsigned count), (count))
SECTIONS(GOMP_sections_next, (void), ())

/* Waits. A call in tail position returns to run_member, so it is put down to the region. */

static const void *site(const void *caller) {
    uintptr_t past_entry = (uintptr_t)caller - (uintptr_t)run_member;
    return pascal_member && past_entry < 512 ? pascal_member->code : caller;
}

#define BARRIER_BEGIN() (pascal_ompt_active ? (struct span){0} : barrier_begin(site(CALLER), NULL))
#define WAIT_BEGIN(kind, object) (pascal_ompt_active ? (struct span){0} : hook_begin(kind, site(CALLER), object))
#define WAITS(name, begin)                  \
    EXPORT void name(void) {                \
        struct span span = begin;           \
        REAL(name)();                       \
        hook_end(&span);                    \
    }
#define CANCELLABLE_BARRIER(name)           \
    EXPORT bool name(void) {                \
        struct span span = BARRIER_BEGIN(); \
        bool cancelled = REAL(name)();      \
        hook_end(&span);                    \
        return cancelled;                   \
    }
WAITS(GOMP_barrier, BARRIER_BEGIN())
WAITS(GOMP_loop_end, BARRIER_BEGIN())
WAITS(GOMP_sections_end, BARRIER_BEGIN())
WAITS(GOMP_taskwait, WAIT_BEGIN(TASK_WAIT, NULL))
WAITS(GOMP_taskgroup_end, WAIT_BEGIN(TASK_WAIT, NULL))
CANCELLABLE_BARRIER(GOMP_barrier_cancel)
CANCELLABLE_BARRIER(GOMP_loop_end_cancel)
CANCELLABLE_BARRIER(GOMP_sections_end_cancel)

EXPORT void *GOMP_single_copy_start(void) {
    struct span span = WAIT_BEGIN(TASK_WAIT, NULL);
    void *copied = REAL(GOMP_single_copy_start)();
    hook_end(&span);
    return copied;
}

/* Critical sections and locks */

static const char unnamed_critical, atomic_section, ordered_section;

#define CRITICAL(start, end, parameters, arguments, object)                 \
    EXPORT void start parameters {                                          \
        struct span wait = WAIT_BEGIN(LOCK_WAIT, object);                   \
        REAL(start) arguments;                                              \
        if (!pascal_ompt_active) lock_acquired(&wait, site(CALLER), object); \
    }                                                                       \
    EXPORT void end parameters {                                            \
        if (!pascal_ompt_active) lock_released(object);                     \
        REAL(end) arguments;                                                \
    }
CRITICAL(GOMP_critical_start, GOMP_critical_end, (void), (), &unnamed_critical)
CRITICAL(GOMP_critical_name_start, GOMP_critical_name_end, (void **name), (name), name)
CRITICAL(GOMP_atomic_start, GOMP_atomic_end, (void), (), &atomic_section)
CRITICAL(GOMP_ordered_start, GOMP_ordered_end, (void), (), &ordered_section)

#define LOCK(kind, suffix)                                                  \
    EXPORT void omp_set_##kind##suffix(void *lock) {                        \
        struct span wait = hook_begin(LOCK_WAIT, site(CALLER), lock);       \
        REAL(omp_set_##kind##suffix)(lock);                                 \
        lock_acquired(&wait, site(CALLER), lock);                           \
    }                                                                       \
    EXPORT int omp_test_##kind##suffix(void *lock) {                        \
        int acquired = REAL(omp_test_##kind##suffix)(lock);                 \
        if (acquired) lock_acquired(&(struct span){0}, site(CALLER), lock); \
        return acquired;                                                    \
    }                                                                       \
    EXPORT void omp_unset_##kind##suffix(void *lock) {                      \
        lock_released(lock);                                                \
        REAL(omp_unset_##kind##suffix)(lock);                               \
    }
LOCK(lock, )
LOCK(lock, _)
LOCK(nest_lock, )
LOCK(nest_lock, _)

/* Tasks. libgomp copies and patches a task's data, so nothing can be added to it: each body gets
 * a trampoline of its own instead. */

static body _Atomic task_bodies[MAX_TASK_BODIES];

static __attribute__((noinline)) void run_task(unsigned slot, void *data) {
    body function = task_bodies[slot];
    struct thread *self = pascal_thread();
    bool outer = self && self->self_scheduled;
    if (self) self->self_scheduled = true;
    struct span span = hook_begin(TASK, (__extension__(const char *) function) + 1, NULL);
    function(data);
    if (self && !_pascal_gate.open) pascal_settle(self, false);
    hook_end(&span);
    if (self) self->self_scheduled = outer;
}

#define TIMES_16(X, high) \
    X(high##0) X(high##1) X(high##2) X(high##3) X(high##4) X(high##5) X(high##6) X(high##7) \
    X(high##8) X(high##9) X(high##A) X(high##B) X(high##C) X(high##D) X(high##E) X(high##F)
#define TIMES_256(X) \
    TIMES_16(X, 0x0) TIMES_16(X, 0x1) TIMES_16(X, 0x2) TIMES_16(X, 0x3) TIMES_16(X, 0x4) TIMES_16(X, 0x5) \
    TIMES_16(X, 0x6) TIMES_16(X, 0x7) TIMES_16(X, 0x8) TIMES_16(X, 0x9) TIMES_16(X, 0xA) TIMES_16(X, 0xB) \
    TIMES_16(X, 0xC) TIMES_16(X, 0xD) TIMES_16(X, 0xE) TIMES_16(X, 0xF)
#define DEFINE_TRAMPOLINE(slot) static void trampoline_##slot(void *data) { run_task(slot, data); }
#define NAME_TRAMPOLINE(slot) trampoline_##slot,
TIMES_256(DEFINE_TRAMPOLINE)

static body traced(body function) {
    static const body trampolines[MAX_TASK_BODIES] = {TIMES_256(NAME_TRAMPOLINE)};
    if (!pascal_records_calls || pascal_ompt_active) return function;
    for (unsigned slot = 0; slot < MAX_TASK_BODIES; slot++) {
        body known = task_bodies[slot];
        if (!known && atomic_compare_exchange_strong(&task_bodies[slot], &known, function)) known = function;
        if (known == function) return trampolines[slot];
    }
    return function;
}

#define TASK_LIBRARY(function) (team_library ? team_library : library_for(__extension__(const void *) function))

EXPORT void GOMP_task(body function, void *data, void *copy, long size, long alignment, bool deferrable,
                      unsigned flags, void **depend, int priority, void *detach) {
    REAL_IN(TASK_LIBRARY(function), GOMP_task)
    (traced(function), data, copy, size, alignment, deferrable, flags, depend, priority, detach);
}

#define TASKLOOP(name, INDEX)                                                                         \
    EXPORT void name(body function, void *data, void *copy, long size, long alignment, unsigned flags, \
                     unsigned long tasks, int priority, INDEX start, INDEX end, INDEX step) {         \
        struct span span = WAIT_BEGIN(TASK_WAIT, NULL);                                               \
        REAL_IN(TASK_LIBRARY(function), name)                                                         \
        (traced(function), data, copy, size, alignment, flags, tasks, priority, start, end, step);    \
        hook_end(&span);                                                                              \
    }
TASKLOOP(GOMP_taskloop, long)
TASKLOOP(GOMP_taskloop_ull, ull)

_Static_assert(__COUNTER__ <= MAX_ENTRY_POINTS, "every entry point needs a slot");
