/* Ticks: the cycle counter where the kernel itself trusts it, else the monotonic clock. */
#include "runtime.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

bool pascal_counts_cycles;
static bool records_stalls, counts_queueing;

/* Shorter than any time slice that a thread could lose. */
enum { STALL_CHECK_TICKS = 40000 };

/* The tightest of a few tries, since a thread can lose its CPU between two readings. */
static struct clock_pair read_pair(void) {
    struct clock_pair best = {0, 0};
    uint64_t tightest = UINT64_MAX;
    for (int attempt = 0; attempt < 3; attempt++) {
        uint64_t before = pascal_ticks(), nanoseconds = pascal_nanoseconds(), after = pascal_ticks();
        if (after - before >= tightest) continue;
        tightest = after - before;
        best = (struct clock_pair){before + tightest / 2, nanoseconds};
    }
    return best;
}

void pascal_clock_start(void) {
    pascal_counts_cycles = getenv("PASCAL_CYCLE_COUNTER") != NULL;
    records_stalls = getenv("PASCAL_STALLS") != NULL;
    counts_queueing = getenv("PASCAL_QUEUEING") != NULL;
    pascal_trace->header.born = read_pair();
}

/* Nanoseconds that a thread has waited for a CPU, from its schedstat file. */
static uint64_t read_queued(int file) {
    char text[96], *rest;
    long length = syscall(SYS_pread64, file, text, sizeof text - 1, 0);
    if (length <= 0) return 0;
    text[length] = 0;
    strtoull(text, &rest, 10);
    return strtoull(rest, NULL, 10);
}

static long long queued_in(const struct thread_record *record) {
    char path[64];
    int saved = errno;
    snprintf(path, sizeof path, "/proc/self/task/%d/schedstat", (int)record->tid);
    int file = open(path, O_RDONLY | O_CLOEXEC);
    uint64_t queued = read_queued(file);
    if (file >= 0) close(file);
    errno = saved;
    return (long long)queued;
}

static long long queued_in_all(void) {
    long long total = 0;
    for (unsigned number = 0; number < pascal_trace->header.threads; number++)
        if (pascal_trace->threads[number].busy) total += queued_in(&pascal_trace->threads[number]);
    return total;
}

/* Waiting for a CPU is how other processes disturb a run. It counts from the program's start to its end. */
void pascal_queueing_restart(void) {
    if (counts_queueing) pascal_trace->header.queued = -queued_in_all();
}

void pascal_queueing_leave(const struct thread_record *record) {
    if (counts_queueing) pascal_trace->header.queued += queued_in(record);
}

void pascal_queueing_end(void) {
    if (counts_queueing) pascal_trace->header.queued += queued_in_all();
    counts_queueing = false;
}

/* Logs how long the thread has waited for a CPU since the last check. Without those waits, many
 * threads on one CPU show what each would have cost on a CPU of its own. */
static void log_stall(struct thread *self, uint64_t now) {
    if (!self->schedstat) self->schedstat = open("/proc/thread-self/schedstat", O_RDONLY | O_CLOEXEC);
    uint64_t stalled = read_queued(self->schedstat);
    if (stalled <= self->stalled) return;
    struct span span = pascal_begin_at(self, pascal_site(self, STALL, 0, 0, NULL, 0), now, 0);
    if (span.event) span.event->stall.nanoseconds = (int64_t)(stalled - self->stalled);
    pascal_end_at(&span, now);
    self->stalled = stalled;
}

/* Runs each time the process's age doubles, so that ticks convert well however the run ends. */
void pascal_upkeep(struct thread *self, uint64_t now) {
    int saved = errno;
    struct clock_pair born = pascal_trace->header.born;
    if (!records_stalls || now - self->record->latest.ticks > (now - born.ticks) / 2)
        self->record->latest = read_pair();
    self->next_upkeep = now + (records_stalls ? STALL_CHECK_TICKS : now - born.ticks);
    if (records_stalls) log_stall(self, now);
    errno = saved;
}
