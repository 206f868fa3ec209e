/* In a replay run, threads and processes that are started in a row begin together.
 *
 * Starting one takes far longer under the hooks than it does by itself. Otherwise the first would be well
 * into their work when the last began, as they never are on a machine with a CPU for each. */
#include "slow_motion.h"

#include <errno.h>
#include <limits.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    IN_A_ROW_NS = 200000,     /* of the starter's CPU time between two starts */
    LONGEST_WAIT_NS = 500000000, /* in case the last one never comes to open the gate */
    QUIET_LOOKS = 3,          /* at a starter that does not run, which is then taken to be waiting */
};

struct start start_begin(bool of_process) {
    struct start start = {0};
    if (!own_entry) return start;
    start.cpu = waste_begin();
    if (of_process) clock_getcpuclockid(getpid(), &start.clock);
    else pthread_getcpuclockid(pthread_self(), &start.clock);
    roster->starting++;
    start.number = ++roster->started;
    return start;
}

void start_end(struct start start) {
    if (!start.number) return;
    waste_end(start.cpu);
    roster->starting--;
}

static uint64_t read_clock(clockid_t clock) {
    struct timespec time = {0};
    pascal_read_clock(clock, &time);
    return (uint64_t)time.tv_sec * 1000000000u + (uint64_t)time.tv_nsec;
}

/* The hook of syscall would record these as the program's waits. */
static void futex(int operation, uint32_t value, const struct timespec *timeout) {
    NEXT(syscall)(SYS_futex, &roster->released, operation, value, timeout);
}

/* The newest keeps an eye on its starter, and lets all go once that has turned to something else. */
void start_wait(struct start start) {
    if (!own_entry) return;
    int saved = errno;
    uint64_t deadline = pascal_nanoseconds() + LONGEST_WAIT_NS, latest = 0, since = 0;
    for (unsigned quiet = 0, released; (released = roster->released) < start.number;) {
        bool late = pascal_nanoseconds() > deadline;
        if (roster->started != start.number && !late) {
            futex(FUTEX_WAIT, released, &(struct timespec){0, LONGEST_WAIT_NS});
            continue;
        }
        uint64_t cpu = read_clock(start.clock);
        if (roster->starting || !since) since = cpu;
        quiet = cpu == latest && !roster->starting ? quiet + 1 : 0;
        latest = cpu;
        if (late || quiet == QUIET_LOOKS || cpu - since > IN_A_ROW_NS) {
            pascal_raise(&roster->released, start.number);
            futex(FUTEX_WAKE, INT_MAX, NULL);
        } else {
            NEXT(syscall)(SYS_sched_yield);
        }
    }
    waste_end(0);
    errno = saved;
}
