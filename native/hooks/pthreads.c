/* Thread lifetimes, and waits at mutexes, condition variables, barriers, semaphores and joins. */
#undef _FORTIFY_SOURCE /* it would define read and poll inline */
#include "caller.h"
#include "slow_motion.h"

#include <errno.h>
#include <linux/futex.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <threads.h>
#include <unistd.h>

/* Whose call this is. An OpenMP runtime's own calls are part of what its hooks record. */
static enum owner calling(const void *caller) {
    struct thread *self = pascal_hooked_thread();
    return self ? owner_at(self, caller) : OPENMP_RUNTIME;
}

static struct span wait_begin(enum kind kind, const void *caller, const void *object) {
    if (calling(caller) == OPENMP_RUNTIME) return (struct span){0};
    return hook_begin(kind, user_caller(pascal_self, caller), object);
}

static void signal_event(const void *caller, const void *object) {
    struct span span = hook_begin(SIGNAL, caller, object);
    if (span.cached) pascal_end_at(&span, span.start);
}

/* Threads */

enum {
    /* Placing a thread takes up to 0.1 ms, so this keeps it under 1% of a program that starts many. */
    PLACING_PERIOD_NS = 10000000,
    PLACED_AT_ONCE = 2, /* for each CPU, before that limit applies */
};

struct launch {
    void *(*function)(void *);
    void *argument;
    const void *code;
    uintptr_t token;
    uint64_t created;
    bool muted, counted;
    atomic_bool being_placed;
    struct start start;
    struct span life;
};

/* Of the threads that the program started itself. */
static atomic_uint alive, started_since_join;

static void forget_threads(void) { alive = started_since_join = 0; }

/* A short thread may end before the last of its batch has started, and still counts with them. */
static void count_thread(bool detached) {
    unsigned now_alive = ++alive, batch = detached ? 0 : ++started_since_join;
    pascal_trace->header.started_threads++;
    pascal_raise(&pascal_trace->header.concurrent_threads, now_alive > batch ? now_alive : batch);
}

static void end_thread(void *argument) {
    struct launch *launch = argument;
    sign_out();
    stack_samples_end();
    hook_end(&launch->life);
    if (launch->counted && alive) alive--;
    free(launch);
}

static void *run_thread(void *argument) {
    struct launch *launch = argument;
    while (launch->being_placed) sched_yield(); /* or it would see, and pass on, a mask of one CPU */
    sign_in(launch->counted ? OTHER_THREAD : OPENMP_THREAD);
    struct thread *self = pascal_thread();
    void *result;
    if (self) self->muted = launch->muted;
    if (self) self->created = launch->created;
    if (self && launch->token) pascal_site(self, THREAD, 0, 0, launch->code, 0); /* slow, so before the gate */
    start_wait(launch->start);
    if (self && launch->token) launch->life = pascal_begin(self, THREAD, launch->code, (int64_t)launch->token);
    if (launch->life.event) launch->life.event->thread.handle = (uint64_t)pthread_self();
    if (!launch->muted) stack_samples_begin();
    pthread_cleanup_push(end_thread, launch);
    result = launch->function(launch->argument);
    pthread_cleanup_pop(1);
    return result;
}

static unsigned usable_cpus;
static THREAD_LOCAL unsigned placed_since_join;

static bool may_place(uint64_t now) {
    static _Atomic uint64_t paid_until;
    uint64_t paid = paid_until;
    if (usable_cpus < 2 || paid >= now + (uint64_t)usable_cpus * PLACED_AT_ONCE * PLACING_PERIOD_NS) return false;
    paid_until = (paid > now ? paid : now) + PLACING_PERIOD_NS;
    return true;
}

/* Linux may leave a new thread behind a busy one for several time slices, which would swamp a short
 * run. So new threads are dealt out over the CPUs, their creator's last, and then set free again. */
static void place(pthread_t thread) {
    cpu_set_t allowed, chosen;
    int saved = errno, cpu = sched_getcpu();
    if (cpu >= 0 && pthread_getaffinity_np(thread, sizeof allowed, &allowed) == 0 && CPU_COUNT(&allowed) > 1) {
        for (unsigned steps = 1 + placed_since_join++ % (unsigned)CPU_COUNT(&allowed); steps;) {
            cpu = (cpu + 1) % CPU_SETSIZE;
            if (CPU_ISSET(cpu, &allowed)) steps--;
        }
        CPU_ZERO(&chosen);
        CPU_SET(cpu, &chosen);
        pthread_setaffinity_np(thread, sizeof chosen, &chosen);
        pthread_setaffinity_np(thread, sizeof allowed, &allowed);
    }
    errno = saved;
}

static bool is_detached(const pthread_attr_t *attributes) {
    int state = PTHREAD_CREATE_JOINABLE;
    if (attributes) pthread_attr_getdetachstate(attributes, &state);
    return state == PTHREAD_CREATE_DETACHED;
}

EXPORT int pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*function)(void *),
                          void *argument) {
    static atomic_uintptr_t tokens;
    struct thread *self = pascal_thread();
    struct launch *launch = self ? malloc(sizeof *launch) : NULL;
    if (!launch) return NEXT(pthread_create)(thread, attributes, function, argument);
    open_roster();
    uint64_t now = pascal_nanoseconds();
    struct start start = start_begin(false);
    bool counted = !self->muted && owner_at(self, CALLER) != OPENMP_RUNTIME, placed = may_place(now);
    *launch = (struct launch){.function = function, .argument = argument, .created = now,
                              .muted = self->muted, .counted = counted, .being_placed = placed, .start = start};
    if (counted) count_thread(is_detached(attributes));
    if (counted) shorten_turns();
    if (counted && pascal_records_calls) {
        launch->code = user_caller(self, CALLER);
        launch->token = 2 * atomic_fetch_add(&tokens, 1) + 1; /* odd, so never an object's address */
        signal_event(launch->code, (void *)launch->token);
    }
    int error = NEXT(pthread_create)(thread, attributes, run_thread, launch);
    if (error) {
        if (counted) alive--;
        free(launch);
    } else if (placed) {
        place(*thread);
        launch->being_placed = false;
    }
    start_end(start);
    return error;
}

EXPORT int pthread_join(pthread_t thread, void **result) {
    placed_since_join = 0;
    atomic_store_explicit(&started_since_join, 0, memory_order_relaxed);
    uint64_t cpu = waste_begin();
    struct span span = wait_begin(JOIN, CALLER, (void *)thread);
    int error = NEXT(pthread_join)(thread, result);
    hook_end(&span);
    waste_end(cpu);
    return error;
}

EXPORT int pthread_detach(pthread_t thread) {
    atomic_store_explicit(&started_since_join, 0, memory_order_relaxed);
    return NEXT(pthread_detach)(thread);
}

__attribute__((constructor)) static void prepare_for_threads(void) {
    cpu_set_t cpus;
    if (!pretended_cpus() && sched_getaffinity(0, sizeof cpus, &cpus) == 0) usable_cpus = (unsigned)CPU_COUNT(&cpus);
    pthread_atfork(NULL, NULL, forget_threads);
}

/* glibc's C11 threads do not pass through the functions above. */

struct c11_start {
    thrd_start_t function;
    void *argument;
};

static void *run_c11_thread(void *argument) {
    struct c11_start start = *(struct c11_start *)argument;
    free(argument);
    return (void *)(intptr_t)start.function(start.argument);
}

EXPORT int thrd_create(thrd_t *thread, thrd_start_t function, void *argument) {
    struct c11_start *start = malloc(sizeof *start);
    if (!start) return thrd_nomem;
    *start = (struct c11_start){function, argument};
    if (pthread_create(thread, NULL, run_c11_thread, start) == 0) return thrd_success;
    free(start);
    return thrd_error;
}

EXPORT int thrd_join(thrd_t thread, int *result) {
    void *returned;
    if (pthread_join(thread, &returned) != 0) return thrd_error;
    if (result) *result = (int)(intptr_t)returned;
    return thrd_success;
}

EXPORT int thrd_detach(thrd_t thread) { return pthread_detach(thread) == 0 ? thrd_success : thrd_error; }

/* Forked workers leave this way, past the destructor that notes the time. */
EXPORT void _exit(int status) {
    pascal_record_exit();
    sign_out();
    for (;;) syscall(SYS_exit_group, status);
}

EXPORT int pthread_barrier_wait(pthread_barrier_t *barrier) {
    struct span span = barrier_begin(CALLER, barrier);
    int result = NEXT(pthread_barrier_wait)(barrier);
    hook_end(&span);
    if (result == PTHREAD_BARRIER_SERIAL_THREAD) progress_point(THREAD_BARRIER, CALLER);
    return result;
}

/* Locks. The interpreter's mutexes only guard its GIL, whose waits are recorded below. */

#define LOCK(name, try, TYPE, exclusive)                                  \
    EXPORT int name(TYPE *lock) {                                         \
        struct thread *self = pascal_hooked_thread();                     \
        const struct cached_site *hold = self ? pascal_site(self, LOCK_HOLD, 0, 0, CALLER, 0) : NULL; \
        if (!hold || hold->owner == OPENMP_RUNTIME || hold->owner == INTERPRETER) return NEXT(name)(lock); \
        progress_item(LOCKS_TAKEN, 1, CALLER);                            \
        int error = NEXT(try)(lock);                                      \
        if (!error && is_routine_hold(hold)) return 0;                    \
        struct span wait = {0};                                           \
        if (error == EBUSY) {                                             \
            wait = hook_begin(LOCK_WAIT, CALLER, (const void *)lock);     \
            error = NEXT(name)(lock);                                     \
        }                                                                 \
        if (!error && exclusive) lock_acquired(&wait, CALLER, (const void *)lock); \
        hook_end(&wait);                                                  \
        return error;                                                     \
    }
#define UNLOCK(name, TYPE)                  \
    EXPORT int name(TYPE *lock) {           \
        lock_released((const void *)lock);  \
        return NEXT(name)(lock);            \
    }
LOCK(pthread_mutex_lock, pthread_mutex_trylock, pthread_mutex_t, true)
LOCK(pthread_spin_lock, pthread_spin_trylock, pthread_spinlock_t, true)
LOCK(pthread_rwlock_wrlock, pthread_rwlock_trywrlock, pthread_rwlock_t, true)
LOCK(pthread_rwlock_rdlock, pthread_rwlock_tryrdlock, pthread_rwlock_t, false)
UNLOCK(pthread_mutex_unlock, pthread_mutex_t)
UNLOCK(pthread_spin_unlock, pthread_spinlock_t)
UNLOCK(pthread_rwlock_unlock, pthread_rwlock_t)

/* Condition variables. Where glibc also keeps an older kind, of another layout, the hooks carry the
 * version of the current one. The loader then sends old programs past them, to what they asked for. */

#if defined(__x86_64__) || defined(__i386__)
#define CONDITION_VERSION "GLIBC_2.3.2"
__asm__(".symver pthread_cond_wait, pthread_cond_wait@@@" CONDITION_VERSION);
__asm__(".symver pthread_cond_timedwait, pthread_cond_timedwait@@@" CONDITION_VERSION);
__asm__(".symver pthread_cond_signal, pthread_cond_signal@@@" CONDITION_VERSION);
__asm__(".symver pthread_cond_broadcast, pthread_cond_broadcast@@@" CONDITION_VERSION);
#else
#define CONDITION_VERSION NULL
#endif

#define UNPACK(...) __VA_ARGS__
#define HAS(...) (sizeof #__VA_ARGS__ > 1) /* a time limit */
#define CONDITION_WAIT(name, version, parameters, arguments)              \
    EXPORT int name(pthread_cond_t *condition, pthread_mutex_t *mutex UNPACK parameters) { \
        bool held = lock_released(mutex);                                 \
        struct span span = wait_begin(calling(CALLER) == INTERPRETER ? GIL_WAIT : WAIT, CALLER, condition); \
        const void *code = span.cached ? span.cached->place : CALLER;       \
        uint64_t begun = HAS arguments ? pascal_nanoseconds() : 0;        \
        int error = NEXT_OF_VERSION(name, version)(condition, mutex UNPACK arguments); \
        if (error == ETIMEDOUT && calling(CALLER) != INTERPRETER) note_sleep(begun); /* Python's is the GIL. */ \
        hook_end(&span);                                                  \
        if (held) lock_acquired(&span, code, mutex);                      \
        return error;                                                     \
    }
#define CONDITION_SIGNAL(name)                                            \
    EXPORT int name(pthread_cond_t *condition) {                          \
        enum owner owner = calling(CALLER);                               \
        if (owner == USER || owner == BINDING) signal_event(CALLER, condition); \
        return NEXT_OF_VERSION(name, CONDITION_VERSION)(condition);       \
    }
CONDITION_WAIT(pthread_cond_wait, CONDITION_VERSION, (), ())
CONDITION_WAIT(pthread_cond_timedwait, CONDITION_VERSION, (, const struct timespec *until), (, until))
CONDITION_SIGNAL(pthread_cond_signal)
CONDITION_SIGNAL(pthread_cond_broadcast)

/* Semaphores, which are also Python's locks. One that the program starts at 1 counts as a lock, until a
 * thread posts it that did not take it. */

enum { BINARY_SLOTS = 61 };
static const sem_t *_Atomic binary[BINARY_SLOTS];
static THREAD_LOCAL const sem_t *taken; /* last, which is known also where its hold is not timed */

static const sem_t *_Atomic *binary_slot(const sem_t *semaphore) {
    return &binary[(uintptr_t)semaphore % BINARY_SLOTS];
}

EXPORT int sem_init(sem_t *semaphore, int shared, unsigned value) {
    if (value == 1 && !shared && calling(CALLER) == USER) *binary_slot(semaphore) = semaphore;
    else if (*binary_slot(semaphore) == semaphore) *binary_slot(semaphore) = NULL;
    return NEXT(sem_init)(semaphore, shared, value);
}

#define SEMAPHORE_WAIT(name, parameters, arguments)                       \
    EXPORT int name(sem_t *semaphore UNPACK parameters) {                 \
        bool is_lock = *binary_slot(semaphore) == semaphore;              \
        struct span span = wait_begin(is_lock ? LOCK_WAIT : WAIT, CALLER, semaphore); \
        bool held = pascal_hold_stack_samples();                                  \
        uint64_t begun = HAS arguments ? pascal_nanoseconds() : 0;        \
        int result = NEXT(name)(semaphore UNPACK arguments);              \
        if (result && errno == ETIMEDOUT) note_sleep(begun);              \
        pascal_release_stack_samples(held);                                       \
        if (is_lock && !result) taken = semaphore;                        \
        if (is_lock && !result) lock_acquired(&span, CALLER, semaphore);  \
        hook_end(&span);                                                  \
        return result;                                                    \
    }
SEMAPHORE_WAIT(sem_wait, (), ())
SEMAPHORE_WAIT(sem_timedwait, (, const struct timespec *until), (, until))

#if __GLIBC_PREREQ(2, 30)
CONDITION_WAIT(pthread_cond_clockwait, NULL, (, clockid_t clock, const struct timespec *until), (, clock, until))
SEMAPHORE_WAIT(sem_clockwait, (, clockid_t clock, const struct timespec *until), (, clock, until))
#endif

EXPORT int sem_post(sem_t *semaphore) {
    bool was_taken = taken == semaphore;
    if (was_taken) taken = NULL;
    if (!lock_released(semaphore) && !was_taken) {
        if (*binary_slot(semaphore) == semaphore) *binary_slot(semaphore) = NULL;
        if (calling(CALLER) != OPENMP_RUNTIME) signal_event(CALLER, semaphore);
    }
    return NEXT(sem_post)(semaphore);
}

/* C++20's barriers, latches and futures wait on a futex themselves. */
EXPORT long syscall(long number, ...) {
    long arguments[6];
    va_list list;
    va_start(list, number);
    for (int i = 0; i < 6; i++) arguments[i] = va_arg(list, long);
    va_end(list);
    int operation = number == SYS_futex ? (int)arguments[1] & FUTEX_CMD_MASK : -1;
    struct span span = {0};
    if (operation == FUTEX_WAIT || operation == FUTEX_WAIT_BITSET) span = wait_begin(WAIT, CALLER, (void *)arguments[0]);
    else if (operation == FUTEX_WAKE && calling(CALLER) != OPENMP_RUNTIME) signal_event(CALLER, (void *)arguments[0]);
    long result = undisturbed_syscall(number, arguments);
    hook_end(&span);
    return result;
}

static bool in_python;

__attribute__((constructor)) static void look_for_python(void) {
    in_python = dlsym(RTLD_DEFAULT, "Py_GetVersion") != NULL;
    dlerror();
}

/* A Python process pool waits on pipes and children, which must not count as work. */
#define BLOCKS(RESULT, name, parameters, call)                            \
    EXPORT RESULT name parameters {                                       \
        bool waits = in_python && calling(CALLER) == INTERPRETER, held = pascal_hold_stack_samples(); \
        struct span span = waits ? hook_begin(WAIT, CALLER, NULL) : (struct span){0}; \
        RESULT result = call;                                             \
        pascal_release_stack_samples(held);                                       \
        hook_end(&span);                                                  \
        return result;                                                    \
    }
static inline ssize_t counted(ssize_t bytes, const void *code) {
    if (bytes > 0) progress_item(BYTES_READ, (uint64_t)bytes, code);
    return bytes;
}
BLOCKS(ssize_t, read, (int file, void *buffer, size_t size), counted(NEXT(read)(file, buffer, size), CALLER))

static int poll_or_sleep(struct pollfd *files, nfds_t count, int timeout) {
    uint64_t begun = timeout > 0 ? pascal_nanoseconds() : 0;
    int result = NEXT(poll)(files, count, timeout);
    if (!result && timeout > 0) note_sleep(begun);
    return result;
}
BLOCKS(int, poll, (struct pollfd *files, nfds_t count, int timeout), poll_or_sleep(files, count, timeout))
BLOCKS(int, epoll_wait, (int set, struct epoll_event *events, int room, int timeout), 
       (note_interruptible_wait(), NEXT(epoll_wait)(set, events, room, timeout)))

/* So does any parent that waits for its children. */
#define REAPS(RESULT, name, parameters, arguments)                        \
    EXPORT RESULT name parameters {                                       \
        bool held = pascal_hold_stack_samples(), is_shell = pascal_trace && pascal_trace->header.flags & SHELL; \
        struct span span = is_shell ? (struct span){0} : wait_begin(WAIT, CALLER, NULL); \
        RESULT result = NEXT(name) arguments;                             \
        pascal_release_stack_samples(held);                               \
        hook_end(&span);                                                  \
        return result;                                                    \
    }
REAPS(pid_t, wait, (int *status), (status))
REAPS(pid_t, waitpid, (pid_t child, int *status, int options), (child, status, options))
REAPS(int, waitid, (idtype_t type, id_t id, siginfo_t *info, int options), (type, id, info, options))
