/* Keeps our timers' signal away from calls that it would cut short: those that signal(7) lists as never
 * restarted, and transfers, which would return a part. A sample that falls due in one is taken as it ends.
 *
 * Linux has a signal that is raised only between calls, that of a timer of CPU time. But it comes only with
 * the kernel's tick, 100 to 1000 times a second, and shows no thread that sleeps. So it is kept for
 * programs that can be interrupted where no hook is. pthreads.c has the calls whose waits are recorded. */
#include "caller.h"
#include "slow_motion.h"

#include <errno.h>
#include <linux/futex.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { NO_MASK = -1, WATCHER = 4 /* It sleeps over this many times as long as it computes. */ };

/* All of these take and return only words, so their types need not be known. */
typedef long (*call)(long, long, long, long, long, long);

atomic_bool signals_only_on_cpu;

static bool has_timers(void) { return UNLIKELY(pascal_takes_looks || pascal_checks_spins); }

/* The kernel reads only the first _NSIG bits, and a caller of `syscall` may have no more. */
static long changed_set(long given, sigset_t *copy, int (*change)(sigset_t *, int)) {
    if (!given) return given;
    sigemptyset(copy);
    __builtin_memcpy(copy, (const void *)given, _NSIG / 8);
    change(copy, STACK_SAMPLE_SIGNAL);
    return (long)copy;
}

/* `set` is the position of a set of signals among the words, which `change` is applied to. */
static long undisturbed(call next, long *words, int set, int (*change)(sigset_t *, int)) {
    if (!next) return errno = ENOSYS, -1;
    sigset_t copy;
    if (set != NO_MASK && has_timers()) words[set] = changed_set(words[set], &copy, change);
    bool held = pascal_hold_stack_samples();
    long result = next(words[0], words[1], words[2], words[3], words[4], words[5]);
    pascal_release_stack_samples(held);
    return result;
}

static const void *sleeping_caller(struct thread *self) {
    void *frames[10];
    self->muted++; /* the unwinder takes locks */
    int depth = backtrace(frames, 10), at = 1;
    self->muted--;
    while (at < depth - 1 && (in_hooks(frames[at]) || owner_at(self, frames[at]) == BINDING)) at++;
    return at < depth ? frames[at] : NULL;
}

/* Its start is known only in nanoseconds, so the event holds its length. */
static void log_sleep(uint64_t nanoseconds) {
    struct thread *self = pascal_hooked_thread();
    if (!self || self->record->cut || is_replay_run) return;
    struct span span = pascal_begin(self, SLEEP, sleeping_caller(self), (int64_t)nanoseconds);
    pascal_end_at(&span, span.start);
}

/* A sleep loses to a pause what is left of it, which on average grows with the square of its length. Those of
 * a thread that only keeps watch, and so hardly computes, hold nothing up. */
void note_sleep(uint64_t begun) {
    static THREAD_LOCAL uint64_t slept_in_all;
    if (!pascal_self || pascal_self->muted) return;
    int saved = errno;
    uint64_t slept = pascal_nanoseconds() - begun, whole = 2 * SHORTEST_TURN_NS;
    slept_in_all += slept;
    log_sleep(slept);
    if (pascal_member || pascal_self->record == pascal_trace->threads || WATCHER * cpu_time() > slept_in_all)
        pascal_pauses->sleep_at_risk += slept < whole ? slept * slept / whole : slept;
    errno = saved;
}

static long sleeps(call next, long *words, int set, int (*change)(sigset_t *, int)) {
    uint64_t begun = pascal_nanoseconds();
    long result = undisturbed(next, words, set, change);
    note_sleep(begun);
    return result;
}

/* A wait for descriptors that runs out of time was a sleep. */
static long may_expire(call next, long *words, int set, int (*change)(sigset_t *, int)) {
    uint64_t begun = pascal_nanoseconds();
    long result = undisturbed(next, words, set, change);
    if (!(int)result) note_sleep(begun);
    return result;
}

/* These fail with EINTR after a stop, even without a handler. So a program that makes one is never paused. */
static long minds_pauses(call next, long *words, int set, int (*change)(sigset_t *, int)) {
    note_interruptible_wait();
    return undisturbed(next, words, set, change);
}

static long writes(call next, long *words, int set, int (*change)(sigset_t *, int)) {
    long bytes = undisturbed(next, words, set, change);
    if (bytes > 0) progress_item(BYTES_WRITTEN, (uint64_t)bytes, CALLER);
    return bytes;
}

#define HOOK(name, way, set, change)                                                         \
    EXPORT long hook_##name(long, long, long, long, long, long) __asm__(#name);              \
    long hook_##name(long a, long b, long c, long d, long e, long f) {                       \
        return way(__extension__(call) NEXT_ADDRESS(#name, NULL), (long[]){a, b, c, d, e, f}, set, change); \
    }
#define BLOCKS(name) HOOK(name, undisturbed, NO_MASK, NULL)
#define SLEEPS(name) HOOK(name, sleeps, NO_MASK, NULL)
#define BLOCKS_UNDER_MASK(name, position) HOOK(name, undisturbed, position, sigaddset)
#define TAKES_SIGNALS(name, position) HOOK(name, undisturbed, position, sigdelset)

SLEEPS(sleep) SLEEPS(usleep) SLEEPS(nanosleep) SLEEPS(clock_nanosleep) SLEEPS(thrd_sleep) BLOCKS(pause)
HOOK(select, may_expire, NO_MASK, NULL) HOOK(__poll_chk, may_expire, NO_MASK, NULL)
BLOCKS(aio_suspend) BLOCKS(aio_suspend64) BLOCKS(gai_suspend)
BLOCKS(msgrcv) BLOCKS(msgsnd) HOOK(semop, minds_pauses, NO_MASK, NULL) HOOK(semtimedop, minds_pauses, NO_MASK, NULL)
BLOCKS(accept) BLOCKS(accept4) BLOCKS(connect)
BLOCKS(recv) BLOCKS(recvfrom) BLOCKS(recvmsg) BLOCKS(recvmmsg) BLOCKS(__recv_chk) BLOCKS(__recvfrom_chk)
BLOCKS(send) BLOCKS(sendto) BLOCKS(sendmsg) BLOCKS(sendmmsg) BLOCKS(sendfile) BLOCKS(sendfile64)
BLOCKS(__read_chk) BLOCKS(readv) HOOK(write, writes, NO_MASK, NULL) HOOK(writev, writes, NO_MASK, NULL) BLOCKS(getrandom)
BLOCKS(pread) BLOCKS(pread64) BLOCKS(__pread_chk) BLOCKS(__pread64_chk)
BLOCKS(splice) BLOCKS(vmsplice) BLOCKS(tee) BLOCKS(copy_file_range) BLOCKS(tcdrain) BLOCKS(ioctl)
BLOCKS(fallocate) BLOCKS(fallocate64) BLOCKS(posix_fallocate) BLOCKS(posix_fallocate64) BLOCKS(__xpg_sigpause)
HOOK(ppoll, may_expire, 3, sigaddset) HOOK(__ppoll_chk, may_expire, 3, sigaddset) HOOK(pselect, may_expire, 5, sigaddset)
HOOK(epoll_pwait, minds_pauses, 4, sigaddset) HOOK(epoll_pwait2, minds_pauses, 4, sigaddset) BLOCKS_UNDER_MASK(sigsuspend, 0)
TAKES_SIGNALS(sigwait, 0) TAKES_SIGNALS(signalfd, 1)
HOOK(sigwaitinfo, minds_pauses, 0, sigdelset) HOOK(sigtimedwait, minds_pauses, 0, sigdelset)

/* No call on a socket that has a time limit is restarted, and the C library reads a stream past the hooks. */
EXPORT int setsockopt(int socket, int level, int option, const void *value, socklen_t size) {
    bool is_sampled = has_timers() && !(pascal_self && pascal_self->muted); /* MPI's own calls are not */
    bool sets_a_limit = level == SOL_SOCKET && (option == SO_RCVTIMEO || option == SO_SNDTIMEO);
    if (sets_a_limit) note_interruptible_wait();
    if (is_sampled && sets_a_limit) {
        signals_only_on_cpu = true;
        stack_samples_restart();
        spin_checks_stay_on_cpu();
    }
    return NEXT(setsockopt)(socket, level, option, value, size);
}

/* Any raw call may be cut short, but for these. */
static bool may_be_cut_short(long number, const long *words) {
    switch (number) {
    case SYS_futex: return (words[1] & FUTEX_CMD_MASK) != FUTEX_WAKE && words[3]; /* with a time limit */
    case SYS_rt_sigprocmask: /* these act on the mask, or pass it on */
    case SYS_rt_sigreturn:
    case SYS_execve:
    case SYS_execveat:
    case SYS_clone:
#ifdef SYS_clone3
    case SYS_clone3:
#endif
#ifdef SYS_fork
    case SYS_fork:
#endif
    case SYS_gettid: /* the runtime makes these often, and they are restarted or never wait */
    case SYS_sched_yield:
    case SYS_timer_settime:
    case SYS_openat:
    case SYS_pread64:
    case SYS_close: return false;
    default: return true;
    }
}

long undisturbed_syscall(long number, long *words) {
    sigset_t copy;
    long mask_and_size[2];
    bool holds = has_timers() && may_be_cut_short(number, words);
    switch (holds ? number : -1) {
    case SYS_rt_sigtimedwait: words[0] = changed_set(words[0], &copy, sigdelset); break;
    case SYS_signalfd4: words[1] = changed_set(words[1], &copy, sigdelset); break;
    case SYS_rt_sigsuspend: words[0] = changed_set(words[0], &copy, sigaddset); break;
    case SYS_ppoll: words[3] = changed_set(words[3], &copy, sigaddset); break;
#ifdef SYS_epoll_pwait2
    case SYS_epoll_pwait2:
#endif
    case SYS_epoll_pwait: words[4] = changed_set(words[4], &copy, sigaddset); break;
#ifdef SYS_io_pgetevents
    case SYS_io_pgetevents:
#endif
    case SYS_pselect6:
        if (!words[5]) break;
        mask_and_size[0] = changed_set(((const long *)words[5])[0], &copy, sigaddset);
        mask_and_size[1] = ((const long *)words[5])[1];
        words[5] = (long)mask_and_size;
    }
    bool held = holds && pascal_hold_stack_samples();
    long result = NEXT(syscall)(number, words[0], words[1], words[2], words[3], words[4], words[5]);
    pascal_release_stack_samples(held);
    return result;
}
