/* Unwinds the stack in a signal handler, and survives code whose unwind tables are wrong. Hand-written
 * assembly, as in OpenBLAS, often moves the stack pointer without saying so. The unwinder then takes data
 * for a return address, and faults when it reads there. */
#undef _FORTIFY_SOURCE
#include "hooks.h"

#include <execinfo.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

static THREAD_LOCAL sigjmp_buf *volatile way_out;

/* The program's own handler is displaced only while some thread unwinds. */
static struct sigaction displaced;
static unsigned unwinding_threads;
static atomic_flag is_changing = ATOMIC_FLAG_INIT;

static void on_fault(int signal, siginfo_t *details, void *context) {
    if (way_out) siglongjmp(*way_out, 1);
    if (displaced.sa_flags & SA_SIGINFO) displaced.sa_sigaction(signal, details, context);
    else if (displaced.sa_handler != SIG_DFL && displaced.sa_handler != SIG_IGN) displaced.sa_handler(signal);
    else sigaction(signal, &displaced, NULL); /* the instruction runs again, and ends the program */
}

static void count_unwinding(int change) {
    struct sigaction ours = {.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO | SA_ONSTACK}, found;
    while (atomic_flag_test_and_set(&is_changing)) syscall(SYS_sched_yield);
    if (!unwinding_threads) {
        sigaction(SIGSEGV, &ours, &found);
        if (found.sa_sigaction != on_fault) displaced = found;
    }
    if (!(unwinding_threads += (unsigned)change)) {
        sigaction(SIGSEGV, &displaced, &found);
        if (found.sa_sigaction != on_fault) sigaction(SIGSEGV, &found, NULL); /* it has just set another */
    }
    atomic_flag_clear(&is_changing);
}

void unwinding_reset(void) {
    if (unwinding_threads) sigaction(SIGSEGV, &displaced, NULL);
    unwinding_threads = 0;
    atomic_flag_clear(&is_changing);
}

__attribute__((noinline)) unsigned unwind_stack(void **frames, volatile unsigned room) {
    sigjmp_buf here;
    sigset_t faults;
    sigemptyset(&faults);
    sigaddset(&faults, SIGSEGV);
    count_unwinding(1);
    syscall(SYS_rt_sigprocmask, SIG_UNBLOCK, &faults, NULL, _NSIG / 8); /* until the caller's handler returns */
    if (!sigsetjmp(here, 0)) {
        way_out = &here;
        backtrace(frames, (int)room);
    }
    way_out = NULL;
    count_unwinding(-1);
    unsigned depth = 0;
    while (depth < room && frames[depth]) depth++;
    return depth;
}
