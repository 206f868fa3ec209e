/* OpenMP as clang compiles it, through the tool interface of OpenMP 5 (OMPT). The few numbers
 * needed are fixed by the standard, so building this takes no omp-tools.h. */
#include "slow_motion.h"

#include <stdlib.h>

typedef union {
    uint64_t value;
    void *pointer;
} ompt_data;
typedef void (*ompt_function)(void);

enum {
    ON_PARALLEL_BEGIN = 3, ON_PARALLEL_END = 4, ON_TASK_CREATE = 5, ON_TASK_SCHEDULE = 6,
    ON_IMPLICIT_TASK = 7, ON_SYNC_WAIT = 16, ON_MUTEX_RELEASED = 17, ON_MUTEX_ACQUIRE = 26,
    ON_MUTEX_ACQUIRED = 27,
};
enum { SCOPE_BEGIN = 1, TASK_INITIAL = 1, TASK_EXPLICIT = 4, MUTEX_CRITICAL = 5, MUTEX_ORDERED = 7 };
enum { SYNC_IMPLICIT = 2, SYNC_TASKWAIT = 5, SYNC_TASKGROUP = 6, SYNC_REDUCTION = 7, SYNC_CLOSING = 9 };
enum { TASK_COMPLETE = 1, TASK_CANCEL = 3, TASK_DETACH = 4, TASK_LATE_FULFILL = 6, TASK_EARLY_FULFILL = 5 };
enum { MAX_NESTING = 256 };

bool uses_llvm_runtime;
static int (*max_threads)(void), (*thread_limit)(void);

/* Waits and tasks nest inside each other on one thread. */
struct nesting {
    unsigned depth;
    struct span spans[MAX_NESTING], mutex;
    const void *owners[MAX_NESTING];
};
static THREAD_LOCAL struct nesting *nesting;

static struct nesting *own_nesting(void) {
    if (!nesting && !(nesting = calloc(1, sizeof *nesting))) abort();
    return nesting;
}

static void push(struct span span, const void *owner) {
    struct nesting *stack = own_nesting();
    if (stack->depth < MAX_NESTING) {
        stack->spans[stack->depth] = span;
        stack->owners[stack->depth] = owner;
    }
    stack->depth++;
}

static void pop(void) {
    struct nesting *stack = own_nesting();
    if (stack->depth && --stack->depth < MAX_NESTING) hook_end(&stack->spans[stack->depth]);
}

static bool on_top(const void *owner) {
    struct nesting *stack = own_nesting();
    return stack->depth > MAX_NESTING || (stack->depth && stack->owners[stack->depth - 1] == owner);
}

/* The regions that the thread has begun, innermost first. At a nested one's end, LLVM's runtime may have
 * given its data to another thread's region already. */
static THREAD_LOCAL struct region {
    struct region *outer;
    bool recorded;
    struct team team;
} *regions;

static void parallel_begin(ompt_data *task, const void *frame, ompt_data *parallel, unsigned threads,
                           int flags, const void *code) {
    (void)task, (void)frame, (void)flags;
    struct region *region = malloc(sizeof *region);
    if (!region) abort();
    *region = (struct region){.outer = regions, .recorded = !pascal_in_gomp};
    regions = region;
    parallel->pointer = region->recorded ? &region->team : NULL;
    if (!region->recorded) return;
    if (threads == 1) team_declined(max_threads, thread_limit);
    team_fork(&region->team, code);
}

static void parallel_end(ompt_data *parallel, ompt_data *task, int flags, const void *code) {
    (void)parallel, (void)task, (void)flags, (void)code;
    struct region *region = regions;
    if (!region) return;
    regions = region->outer;
    if (region->recorded) team_join(&region->team);
    free(region);
}

static void end_implicit_task(ompt_data *task) {
    if (!task || !task->pointer || task->pointer != pascal_member) return;
    member_end(task->pointer);
    free(task->pointer);
    task->pointer = NULL;
}

static void implicit_task(int endpoint, ompt_data *parallel, ompt_data *task, unsigned size,
                          unsigned index, int flags) {
    if (flags & TASK_INITIAL) return;
    if (endpoint != SCOPE_BEGIN) end_implicit_task(task);
    else if ((task->pointer = parallel->pointer ? malloc(sizeof(struct member)) : NULL))
        member_begin(task->pointer, parallel->pointer, size, index);
}

/* A worker hears that its share has ended only when the next region starts, so the share is ended
 * at the closing barrier. Before OpenMP 5.1 that one is known by having no address of its own. */
static void sync_wait(int kind, int endpoint, ompt_data *parallel, ompt_data *task, const void *code) {
    (void)parallel;
    if (kind == SYNC_REDUCTION) return;
    if (endpoint != SCOPE_BEGIN) {
        pop();
    } else if (pascal_in_gomp) {
        push((struct span){0}, NULL);
    } else if (kind == SYNC_CLOSING || (kind == SYNC_IMPLICIT && (!code || (pascal_member && code == pascal_member->code)))) {
        end_implicit_task(task);
        push((struct span){0}, NULL);
    } else if (kind == SYNC_TASKWAIT || kind == SYNC_TASKGROUP) {
        push(hook_begin(TASK_WAIT, code, NULL), NULL);
    } else {
        push(barrier_begin(code || !pascal_member ? code : pascal_member->code, NULL), NULL);
    }
}

/* An explicit task's data is its address with the top bit set, which no member pointer has. */
#define EXPLICIT (1ull << 63)

static void task_create(ompt_data *parent, const void *frame, ompt_data *task, int flags, int depends,
                        const void *code) {
    (void)parent, (void)frame, (void)depends;
    if (flags & TASK_EXPLICIT) note_unmodelled();
    if (flags & TASK_EXPLICIT) task->value = pascal_in_gomp ? 0 : (uintptr_t)code | EXPLICIT;
}

static void task_schedule(ompt_data *prior, int status, ompt_data *next) {
    if (status == TASK_EARLY_FULFILL || status == TASK_LATE_FULFILL) return;
    if (status == TASK_COMPLETE || status == TASK_CANCEL || status == TASK_DETACH) {
        if (pascal_self && !_pascal_gate.open) pascal_settle(pascal_self, false);
        if (on_top(prior)) pop();
        if (prior && (prior->value & EXPLICIT)) progress_item(TASKS_FINISHED, 1, (const void *)(uintptr_t)(prior->value & ~EXPLICIT));
    } else if (next && (next->value & EXPLICIT)) {
        if (pascal_self) pascal_self->self_scheduled = true;
        push(hook_begin(TASK, (const void *)(uintptr_t)(next->value & ~EXPLICIT), NULL), next);
    } else if (on_top(prior)) { /* an untied task steps aside */
        pop();
    }
}

/* Lock routines are interposed in gomp.c, which sees their true caller. */
static bool is_ours(int mutex_kind) { return mutex_kind >= MUTEX_CRITICAL && !pascal_in_gomp; }

static const void *lock_of(int mutex_kind, uint64_t object) {
    return mutex_kind == MUTEX_ORDERED ? ORDERED_SECTION : (const void *)(uintptr_t)object;
}

static THREAD_LOCAL uint64_t waiting_since; /* in CPU time: this runtime polls for a lock */

static void mutex_acquire(int kind, unsigned hint, unsigned method, uint64_t object, const void *code) {
    (void)hint, (void)method;
    if (kind >= MUTEX_CRITICAL) waiting_since = waste_begin();
    if (is_ours(kind)) own_nesting()->mutex = hook_begin(LOCK_WAIT, code, lock_of(kind, object));
}

static void mutex_acquired(int kind, uint64_t object, const void *code) {
    if (kind >= MUTEX_CRITICAL) waste_end(waiting_since);
    if (is_ours(kind)) lock_acquired(&own_nesting()->mutex, code, lock_of(kind, object));
}

static void mutex_released(int kind, uint64_t object, const void *code) {
    (void)code;
    if (is_ours(kind)) lock_released(lock_of(kind, object));
}

static int initialise(ompt_function (*look_up)(const char *), int device, ompt_data *data) {
    (void)device, (void)data;
    uses_llvm_runtime = true;
    int (*set)(int, ompt_function) = (int (*)(int, ompt_function))look_up("ompt_set_callback");
    set(ON_PARALLEL_BEGIN, (ompt_function)parallel_begin);
    set(ON_PARALLEL_END, (ompt_function)parallel_end);
    set(ON_IMPLICIT_TASK, (ompt_function)implicit_task);
    set(ON_SYNC_WAIT, (ompt_function)sync_wait);
    if (pascal_records_calls) {
        set(ON_TASK_CREATE, (ompt_function)task_create);
        set(ON_TASK_SCHEDULE, (ompt_function)task_schedule);
        set(ON_MUTEX_ACQUIRE, (ompt_function)mutex_acquire);
        set(ON_MUTEX_ACQUIRED, (ompt_function)mutex_acquired);
        set(ON_MUTEX_RELEASED, (ompt_function)mutex_released);
    }
    max_threads = __extension__(int (*)(void)) find_beside(__extension__(const void *) look_up, "omp_get_max_threads");
    thread_limit = __extension__(int (*)(void)) find_beside(__extension__(const void *) look_up, "omp_get_thread_limit");
    return 1;
}

static void finalise(ompt_data *data) { (void)data; }

EXPORT void *ompt_start_tool(unsigned version, const char *runtime) {
    (void)version, (void)runtime;
    static struct {
        __typeof__(&initialise) initialise;
        __typeof__(&finalise) finalise;
        ompt_data data;
    } tool = {initialise, finalise, {0}};
    pascal_attach();
    return pascal_trace ? &tool : NULL;
}

/* OMPT in LLVM 14 reports no chunks, so the dispatcher is interposed. Loops reach it only when
 * they are self-scheduled, ordered or scheduled at run time. */

static bool is_dynamic(int schedule) {
    enum { DYNAMIC = 35, GUIDED = 36, RUNTIME = 37, AUTO = 38 };
    int kind = 0, chunk;
    schedule &= 0xFFFF;
    if (schedule == RUNTIME) QUERY(latest_binding, omp_get_schedule)(&kind, &chunk);
    return schedule == DYNAMIC || schedule == GUIDED || schedule == AUTO || (kind & 0xFF) > 1;
}

#define DISPATCHER(suffix, INDEX, STEP)                                                            \
    EXPORT void __kmpc_dispatch_init_##suffix(void *place, int thread, int schedule, INDEX first,  \
                                              INDEX last, STEP step, STEP chunk) {                 \
        BOUND(__kmpc_dispatch_init_##suffix, CALLER)(place, thread, schedule, first, last, step, chunk); \
        if (!pascal_member || pascal_in_gomp) return;                                              \
        pascal_member->in_dynamic_loop = is_dynamic(schedule);                                     \
        pascal_member->step = step;                                                                \
    }                                                                                              \
    EXPORT int __kmpc_dispatch_next_##suffix(void *place, int thread, int *is_last, INDEX *first,  \
                                             INDEX *last, STEP *step) {                            \
        struct member *member = pascal_member;                                                     \
        bool recorded = member && member->in_dynamic_loop && !pascal_in_gomp;                      \
        bool counted = recorded && counts_iterations();                                            \
        if (counted) iterations_finished();                                                        \
        if (recorded) chunk_ask();                                                                 \
        int more = BOUND(__kmpc_dispatch_next_##suffix, CALLER)(place, thread, is_last, first, last, step); \
        if (recorded) chunk_answer(more, more ? (int64_t)*first : 0);                              \
        if (counted && more) iterations_given((uint64_t)*first, (uint64_t)*last + (uint64_t)member->step, member->step); \
        if (counted && !more) iterations_end();                                                    \
        return more;                                                                               \
    }
DISPATCHER(4, int32_t, int32_t)
DISPATCHER(4u, uint32_t, int32_t)
DISPATCHER(8, int64_t, int64_t)
DISPATCHER(8u, uint64_t, int64_t)
