/* OpenMP as gcc, g++ and gfortran compile it. libgomp has no tool interface, so its entry points
 * are interposed. Static loops are inlined by the compiler: only their region is seen. */
#include "slow_motion.h"

typedef void (*body)(void *);
typedef unsigned long long ull;

enum { MAX_TASK_BODIES = 256, MAX_ENTERED = 16 };

THREAD_LOCAL bool pascal_in_gomp;

static inline bool set_in_gomp(bool value) {
    bool before = pascal_in_gomp;
    pascal_in_gomp = value;
    return before;
}

static inline void restore_in_gomp(const bool *before) { pascal_in_gomp = *before; }

/* Until the end of the block. */
#define IN_GOMP(value) __attribute__((cleanup(restore_in_gomp), unused)) const bool was_in_gomp = set_in_gomp(value)

#define REAL(name) BOUND(name, CALLER)
#define CODE(function) (__extension__(const char *) function)

/* The call that ends a loop or frees a lock is often in tail position, where its return address says
 * nothing of who made it. It goes to the runtime that ran the loop, or that gave the lock. */
static THREAD_LOCAL struct binding *finished_loop;
static THREAD_LOCAL struct entered {
    const void *object;
    struct binding *binding;
} entered[MAX_ENTERED];
static THREAD_LOCAL unsigned entered_count;

static inline struct binding *take_finished_loop(void) {
    struct binding *binding = finished_loop;
    finished_loop = NULL;
    return binding;
}

static inline void remember_entry(const void *object) {
    if (entered_count < MAX_ENTERED) entered[entered_count++] = (struct entered){object, latest_binding};
}

static inline struct binding *take_entry(const void *object) {
    for (unsigned at = entered_count; at-- > 0;) {
        if (entered[at].object != object) continue;
        struct binding *binding = entered[at].binding;
        for (entered_count--; at < entered_count; at++) entered[at] = entered[at + 1];
        return binding;
    }
    return NULL;
}

/* Parallel regions */

struct fork {
    void *reductions; /* GOMP_parallel_reductions reads the first word of its data */
    body function;
    void *data;
    struct binding *binding;
    struct team team;
    bool is_thinned;
};

static void run_member(void *argument) {
    IN_GOMP(false);
    struct fork *fork = argument;
    struct binding *outer = team_binding;
    team_binding = latest_binding = fork->binding;
    finished_loop = NULL;
    struct member member;
    member_begin(&member, &fork->team, (unsigned)QUERY(fork->binding, omp_get_num_threads)(),
                 (unsigned)QUERY(fork->binding, omp_get_thread_num)());
    if (fork->is_thinned) run_thinned(fork->function, fork->data);
    else fork->function(fork->data);
    member_end(&member);
    finished_loop = NULL;
    team_binding = outer;
    if (outer) latest_binding = outer;
}

static void begin_fork(struct fork *fork, body function, void *data, unsigned threads) {
    fork->function = function;
    fork->data = data;
    fork->binding = latest_binding;
    if (threads == 1) team_declined(QUERY(fork->binding, omp_get_max_threads), QUERY(fork->binding, omp_get_thread_limit));
    team_fork(&fork->team, CODE(function) + 1); /* sites are return addresses, which the reader steps back from */
    fork->is_thinned = !fork->team.level && thinning_begin(function, data);
}

/* What follows a thinned loop would work on data with holes. */
static void end_fork(struct fork *fork) {
    team_join(&fork->team);
    if (!fork->is_thinned) return;
    pascal_close_window();
    pascal_end_at_point();
}

#define UNPACK(...) __VA_ARGS__
#define PARALLEL(name, parameters, arguments, loop_step)                \
    EXPORT void name(body function, void *data, UNPACK parameters) {    \
        IN_GOMP(true);                                                  \
        __typeof__(&name) real = BOUND(name, CODE(function));           \
        struct fork fork;                                               \
        begin_fork(&fork, function, data, threads);                     \
        fork.team.step = loop_step;                                     \
        real(run_member, &fork, UNPACK arguments);                      \
        end_fork(&fork);                                                \
    }
#define PARALLEL_LOOP(schedule)                                                                  \
    PARALLEL(GOMP_parallel_loop_##schedule,                                                      \
             (unsigned threads, long start, long end, long step, long chunk, unsigned flags),    \
             (threads, start, end, step, chunk, flags), step)
#define PARALLEL_RUNTIME_LOOP(schedule)                                                          \
    PARALLEL(GOMP_parallel_loop_##schedule, (unsigned threads, long start, long end, long step, unsigned flags), \
             (threads, start, end, step, flags), step)

PARALLEL(GOMP_parallel, (unsigned threads, unsigned flags), (threads, flags), 0)
PARALLEL(GOMP_parallel_sections, (unsigned threads, unsigned count, unsigned flags), (threads, count, flags), 0)
PARALLEL_LOOP(static)
PARALLEL_LOOP(dynamic)
PARALLEL_LOOP(guided)
PARALLEL_LOOP(nonmonotonic_dynamic)
PARALLEL_LOOP(nonmonotonic_guided)
PARALLEL_RUNTIME_LOOP(runtime)
PARALLEL_RUNTIME_LOOP(nonmonotonic_runtime)
PARALLEL_RUNTIME_LOOP(maybe_nonmonotonic_runtime)

EXPORT unsigned GOMP_parallel_reductions(body function, void *data, unsigned threads, unsigned flags) {
    IN_GOMP(true);
    __typeof__(&GOMP_parallel_reductions) real = BOUND(GOMP_parallel_reductions, CODE(function));
    struct fork fork;
    begin_fork(&fork, function, data, threads);
    fork.reductions = *(void **)data;
    unsigned size = real(run_member, &fork, threads, flags);
    end_fork(&fork);
    return size;
}

/* Self-scheduled loops and sections */

static bool runtime_schedule_is_dynamic(void) {
    int kind = 0, chunk;
    QUERY(latest_binding, omp_get_schedule)(&kind, &chunk);
    return (kind & 0xFF) == 2 || (kind & 0xFF) == 3;
}

#define DISPATCH(name, INDEX, dynamic, parameters, arguments, loop_step) \
    EXPORT bool name(UNPACK parameters INDEX *first, INDEX *last) {     \
        IN_GOMP(true);                                                  \
        __typeof__(&name) real = REAL(name);                            \
        bool recorded = dynamic, counted = recorded && counts_iterations(); \
        if (counted) iterations_finished();                             \
        if (recorded) chunk_ask();                                      \
        bool more = real(UNPACK arguments first, last);                 \
        finished_loop = more ? NULL : latest_binding;                   \
        if (recorded) chunk_answer(more, more ? (int64_t)*first : 0);   \
        if (counted) pascal_member->step = (int64_t)(loop_step);        \
        if (counted && more) iterations_given((uint64_t)*first, (uint64_t)*last, pascal_member->step); \
        if (counted && !more) iterations_end();                         \
        return more;                                                    \
    }
#define LOOP(schedule, dynamic, chunk_parameter, ull_chunk_parameter, chunk_argument)               \
    DISPATCH(GOMP_loop_##schedule##_next, long, dynamic, (), (), pascal_member->step)               \
    DISPATCH(GOMP_loop_ull_##schedule##_next, ull, dynamic, (), (), pascal_member->step)            \
    DISPATCH(GOMP_loop_##schedule##_start, long, dynamic,                                           \
             (long start, long end, long step, UNPACK chunk_parameter), (start, end, step, UNPACK chunk_argument), step) \
    DISPATCH(GOMP_loop_ull_##schedule##_start, ull, dynamic,                                        \
             (bool up, ull start, ull end, ull step, UNPACK ull_chunk_parameter),                   \
             (up, start, end, step, UNPACK chunk_argument), step)
#define CHUNKED_LOOP(schedule) LOOP(schedule, true, (long chunk, ), (ull chunk, ), (chunk, ))
#define RUNTIME_LOOP(schedule) LOOP(schedule, runtime_schedule_is_dynamic(), (), (), ())

CHUNKED_LOOP(dynamic)
CHUNKED_LOOP(guided)
CHUNKED_LOOP(nonmonotonic_dynamic)
CHUNKED_LOOP(nonmonotonic_guided)
RUNTIME_LOOP(runtime)
RUNTIME_LOOP(nonmonotonic_runtime)
RUNTIME_LOOP(maybe_nonmonotonic_runtime)

/* In an ordered loop, the call for the next chunk also waits for the thread's turn. */
#define IN_TURN(name, INDEX)                                            \
    EXPORT bool name(INDEX *first, INDEX *last) {                       \
        IN_GOMP(true);                                                  \
        struct span wait = hook_begin(LOCK_WAIT, CALLER, ORDERED_SECTION); \
        bool more = REAL(name)(first, last);                            \
        finished_loop = more ? NULL : latest_binding;                   \
        hook_end(&wait);                                                \
        return more;                                                    \
    }
#define ORDERED_LOOP(schedule)                                          \
    IN_TURN(GOMP_loop_ordered_##schedule##_next, long)                  \
    IN_TURN(GOMP_loop_ull_ordered_##schedule##_next, ull)

ORDERED_LOOP(static)
ORDERED_LOOP(dynamic)
ORDERED_LOOP(guided)
ORDERED_LOOP(runtime)

/* A doacross loop's waits take any number of arguments, which cannot be passed on. libgomp spins in them,
 * and spinning.c finds that. */
#define DOACROSS_POST(name, INDEX)      \
    EXPORT void name(INDEX *counts) {   \
        IN_GOMP(true);                  \
        note_unmodelled();              \
        REAL(name)(counts);             \
    }
DOACROSS_POST(GOMP_doacross_post, long)
DOACROSS_POST(GOMP_doacross_ull_post, ull)

#define SECTIONS(name, parameters, arguments)        \
    EXPORT unsigned name parameters {                \
        IN_GOMP(true);                               \
        chunk_ask();                                 \
        unsigned section = REAL(name) arguments;     \
        finished_loop = section ? NULL : latest_binding; \
        chunk_answer(section != 0, section);         \
        return section;                              \
    }
SECTIONS(GOMP_sections_start, (unsigned count), (count))
SECTIONS(GOMP_sections_next, (void), ())

/* Waits. A call in tail position returns to the hooks, so it is put down to the region. */

static const void *site(const void *caller) { return pascal_member && in_hooks(caller) ? pascal_member->code : caller; }

#define BARRIER_BEGIN() barrier_begin(site(CALLER), NULL)
#define WAIT_BEGIN(kind, object) hook_begin(kind, site(CALLER), object)
#define WAITS(name, begin, binding)         \
    EXPORT void name(void) {                \
        IN_GOMP(true);                      \
        struct span span = begin;           \
        BOUND_VIA(binding, name, CALLER)(); \
        hook_end(&span);                    \
    }
#define CANCELLABLE_BARRIER(name, binding)                   \
    EXPORT bool name(void) {                                 \
        IN_GOMP(true);                                       \
        struct span span = BARRIER_BEGIN();                  \
        bool cancelled = BOUND_VIA(binding, name, CALLER)(); \
        hook_end(&span);                                     \
        return cancelled;                                    \
    }
WAITS(GOMP_barrier, BARRIER_BEGIN(), NULL)
WAITS(GOMP_loop_end, BARRIER_BEGIN(), take_finished_loop())
WAITS(GOMP_sections_end, BARRIER_BEGIN(), take_finished_loop())
WAITS(GOMP_taskwait, WAIT_BEGIN(TASK_WAIT, NULL), NULL)
WAITS(GOMP_taskgroup_end, WAIT_BEGIN(TASK_WAIT, NULL), NULL)
CANCELLABLE_BARRIER(GOMP_barrier_cancel, NULL)
CANCELLABLE_BARRIER(GOMP_loop_end_cancel, take_finished_loop())
CANCELLABLE_BARRIER(GOMP_sections_end_cancel, take_finished_loop())

EXPORT void GOMP_taskwait_depend(void **depend) {
    IN_GOMP(true);
    struct span span = WAIT_BEGIN(TASK_WAIT, NULL);
    REAL(GOMP_taskwait_depend)(depend);
    hook_end(&span);
}

EXPORT void *GOMP_single_copy_start(void) {
    IN_GOMP(true);
    struct span span = WAIT_BEGIN(TASK_WAIT, NULL);
    void *copied = REAL(GOMP_single_copy_start)();
    hook_end(&span);
    return copied;
}

/* Critical sections and locks */

static const char unnamed_critical, atomic_section;

#define CRITICAL(start, end, parameters, arguments, object)     \
    EXPORT void start parameters {                              \
        IN_GOMP(true);                                          \
        struct span wait = WAIT_BEGIN(LOCK_WAIT, object);       \
        REAL(start) arguments;                                  \
        remember_entry(object);                                 \
        lock_acquired(&wait, site(CALLER), object);             \
    }                                                           \
    EXPORT void end parameters {                                \
        IN_GOMP(true);                                          \
        lock_released(object);                                  \
        BOUND_VIA(take_entry(object), end, CALLER) arguments;   \
    }
CRITICAL(GOMP_critical_start, GOMP_critical_end, (void), (), &unnamed_critical)
CRITICAL(GOMP_critical_name_start, GOMP_critical_name_end, (void **name), (name), name)
CRITICAL(GOMP_atomic_start, GOMP_atomic_end, (void), (), &atomic_section)
CRITICAL(GOMP_ordered_start, GOMP_ordered_end, (void), (), ORDERED_SECTION)

#define LOCK(kind, suffix)                                                  \
    EXPORT void omp_set_##kind##suffix(void *lock) {                        \
        struct span wait = WAIT_BEGIN(LOCK_WAIT, lock);                     \
        REAL(omp_set_##kind##suffix)(lock);                                 \
        remember_entry(lock);                                               \
        lock_acquired(&wait, site(CALLER), lock);                           \
    }                                                                       \
    EXPORT int omp_test_##kind##suffix(void *lock) {                        \
        int acquired = REAL(omp_test_##kind##suffix)(lock);                 \
        if (acquired) remember_entry(lock);                                 \
        if (acquired) lock_acquired(&(struct span){0}, site(CALLER), lock); \
        return acquired;                                                    \
    }                                                                       \
    EXPORT void omp_unset_##kind##suffix(void *lock) {                      \
        lock_released(lock);                                                \
        BOUND_VIA(take_entry(lock), omp_unset_##kind##suffix, CALLER)(lock); \
    }
LOCK(lock, )
LOCK(lock, _)
LOCK(nest_lock, )
LOCK(nest_lock, _)

/* Tasks. libgomp copies and patches a task's data, so nothing can be added to it: each body gets
 * a trampoline of its own instead. */

static body _Atomic task_bodies[MAX_TASK_BODIES];

static __attribute__((noinline)) void run_task(unsigned slot, void *data) {
    IN_GOMP(false);
    body function = task_bodies[slot];
    struct thread *self = pascal_thread();
    bool outer = self && self->self_scheduled;
    if (self) self->self_scheduled = true;
    struct span span = hook_begin(TASK, CODE(function) + 1, NULL);
    function(data);
    if (self && !_pascal_gate.open) pascal_settle(self, false);
    hook_end(&span);
    if (self) self->self_scheduled = outer;
    progress_item(TASKS_FINISHED, 1, CODE(function) + 1);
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
    if (!pascal_records_calls) return function;
    note_unmodelled();
    for (unsigned slot = 0; slot < MAX_TASK_BODIES; slot++) {
        body known = task_bodies[slot];
        if (!known && atomic_compare_exchange_strong(&task_bodies[slot], &known, function)) known = function;
        if (known == function) return trampolines[slot];
    }
    return function;
}

EXPORT void GOMP_task(body function, void *data, void *copy, long size, long alignment, bool deferrable,
                      unsigned flags, void **depend, int priority, void *detach) {
    IN_GOMP(true);
    BOUND(GOMP_task, CODE(function))
    (traced(function), data, copy, size, alignment, deferrable, flags, depend, priority, detach);
}

#define TASKLOOP(name, INDEX)                                                                         \
    EXPORT void name(body function, void *data, void *copy, long size, long alignment, unsigned flags, \
                     unsigned long tasks, int priority, INDEX start, INDEX end, INDEX step) {         \
        struct span span = WAIT_BEGIN(TASK_WAIT, NULL);                                               \
        IN_GOMP(true);                                                                                \
        BOUND(name, CODE(function))                                                                   \
        (traced(function), data, copy, size, alignment, flags, tasks, priority, start, end, step);    \
        hook_end(&span);                                                                              \
    }
TASKLOOP(GOMP_taskloop, long)
TASKLOOP(GOMP_taskloop_ull, ull)
