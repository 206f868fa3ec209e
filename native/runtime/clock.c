/* Ticks: the cycle counter where the kernel itself trusts it, else the monotonic clock. */
#include "runtime.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

bool pascal_counts_cycles, pascal_checks_spins;
static struct pauses no_pauses;
struct pauses *pascal_pauses = &no_pauses;
static bool records_stalls, counts_queueing;

enum {
    STALL_CHECK_TICKS = 40000, /* shorter than any time slice that a thread could lose */
    STALL_READ_ATTEMPTS = 3,
    LEAST_STOLEN_NS = 20000, /* less may be the gap between reading two clocks */
    SHORT_LIFE_NS = 3000000, /* reading a thread's schedstat as it ends takes about 1% of this */
};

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

/* A fork keeps its parent's, unless a Python server has made it for a run of its own. */
static void map_pauses(void) {
    static char mapped[sizeof pascal_folder + sizeof PAUSES_FILE];
    char path[sizeof mapped];
    snprintf(path, sizeof path, "%s/" PAUSES_FILE, pascal_folder);
    if (!strcmp(path, mapped)) return;
    struct pauses *pauses = pascal_map_file(strcpy(mapped, path), sizeof *pauses, false);
    pascal_pauses = pauses ? pauses : &no_pauses;
}

void pascal_clock_start(void) {
    map_pauses();
    pascal_counts_cycles = getenv("PASCAL_CYCLE_COUNTER") != NULL;
    records_stalls = getenv("PASCAL_STALLS") != NULL;
    counts_queueing = getenv("PASCAL_QUEUEING") != NULL;
    pascal_trace->header.born = read_pair();
}

/* Nanoseconds that a thread has waited for a CPU, or -1. The file is not kept open: descriptors are
 * the program's, and growing their table stops every thread for milliseconds. These are raw system
 * calls because the library's are points where a thread can be cancelled. */
static long long read_queued(const char *schedstat) {
    char text[96], *rest;
    long file = syscall(SYS_openat, AT_FDCWD, schedstat, O_RDONLY | O_CLOEXEC);
    if (file < 0) return -1;
    long length = syscall(SYS_pread64, file, text, sizeof text - 1, 0L);
    syscall(SYS_close, file);
    text[length > 0 ? length : 0] = 0;
    strtoull(text, &rest, 10);
    long long queued = strtoll(rest, &rest, 10), time_slices = strtoll(rest, NULL, 10);
    return time_slices ? queued : -1; /* a kernel that keeps no count writes zeros */
}

long long pascal_queued(void) { return read_queued("/proc/thread-self/schedstat"); }

static long long queued_in(const struct thread_record *record) {
    char path[64];
    int saved = errno;
    snprintf(path, sizeof path, "/proc/self/task/%d/schedstat", (int)record->tid);
    long long queued = read_queued(path);
    errno = saved;
    return queued > 0 ? queued : 0;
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

void pascal_queueing_leave(const struct thread *self) {
    if (!counts_queueing || pascal_nanoseconds() - self->created < SHORT_LIFE_NS) return;
    pascal_trace->header.queued += queued_in(self->record);
}

void pascal_queueing_end(void) {
    if (counts_queueing) pascal_trace->header.queued += queued_in_all();
    counts_queueing = false;
}

void pascal_stop_recording_stalls(void) { records_stalls = false; }

static uint64_t off_cpu_nanoseconds(void) {
    struct timespec cpu;
    pascal_read_clock(CLOCK_THREAD_CPUTIME_ID, &cpu);
    return pascal_nanoseconds() - (uint64_t)cpu.tv_sec * 1000000000u - (uint64_t)cpu.tv_nsec;
}

/* Logs how long the thread has waited for a CPU since the last check, and returns the time after it.
 * Without those waits, many threads on one CPU show what each would have cost on a CPU of its own.
 * Time that a hypervisor steals is in no queue. It shows as time off the CPU, unless the thread also slept. */
static uint64_t log_stall(struct thread *self, uint64_t now) {
    struct stall_check before = self->checked, *check = &self->checked;
    /* Only a context switch makes a thread queue. One during the reading leaves it out of date. */
    for (int attempt = 0; attempt < STALL_READ_ATTEMPTS; attempt++) {
        struct rusage usage = {0};
        check->off_cpu = off_cpu_nanoseconds();
        now = pascal_ticks();
        getrusage(RUSAGE_THREAD, &usage);
        if (check->switches == usage.ru_nvcsw + usage.ru_nivcsw + 1) break;
        check->sleeps = usage.ru_nvcsw;
        check->switches = usage.ru_nvcsw + usage.ru_nivcsw + 1;
        long long queued = pascal_queued();
        if (queued < 0) pascal_trace->header.flags |= NO_SCHEDSTAT;
        else check->queued = queued;
        check->off_cpu = off_cpu_nanoseconds();
        now = pascal_ticks();
    }
    long long stalled = check->queued - before.queued, absent = (long long)(check->off_cpu - before.off_cpu);
    if (before.switches && check->sleeps == before.sleeps && absent > stalled + LEAST_STOLEN_NS) stalled = absent;
    if (stalled <= 0) return now;
    struct span span = pascal_begin_at(self, pascal_site(self, STALL, 0, 0, NULL, 0), now, 0);
    if (span.event) span.event->stall.nanoseconds = stalled;
    pascal_end_at(&span, now);
    return now;
}

/* Runs each time the process's age doubles, so that ticks convert well however the run ends. Returns
 * the time to use in place of `now`. */
uint64_t pascal_upkeep(struct thread *self, uint64_t now) {
    int saved = errno;
    struct clock_pair born = pascal_trace->header.born;
    if (!records_stalls || now - self->record->latest.ticks > (now - born.ticks) / 2)
        self->record->latest = read_pair();
    if (records_stalls) now = log_stall(self, now);
    self->next_upkeep = now + (records_stalls ? STALL_CHECK_TICKS : now - born.ticks);
    errno = saved;
    return now;
}
