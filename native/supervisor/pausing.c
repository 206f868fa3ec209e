#define _GNU_SOURCE
#include "pausing.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/futex.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>

#include "pauses.h"
#include "processes.h"
#include "scheduling.h"

enum {
    SETTLING_US = 100,            /* in which a thread on a CPU stops, and one that sleeps wakes to do so */
    LONGEST_DISK_WAIT_NS = 2000000, /* The parent of a vfork waits in the same state, and for ever. */
    LONGEST_SETTLING_NS = 1000000000,
};

static struct pauses *pauses;
static struct processes stopped;
static pid_t spared;

static uint64_t ticks(void) {
#if defined(__x86_64__)
    return __builtin_ia32_rdtsc();
#else
    return 0; /* The runtime counts nanoseconds here. */
#endif
}

static void freeze(void) {
    pauses->ticks.frozen = ticks();
    pauses->nanoseconds.frozen = read_nanoseconds(CLOCK_MONOTONIC);
}

int pausing_begin(const char *traces) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/" PAUSES_FILE, traces);
    int file = open(path, O_RDWR | O_CLOEXEC);
    void *memory = file < 0 ? MAP_FAILED : mmap(NULL, sizeof *pauses, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (memory == MAP_FAILED) return errno;
    close(file);
    pauses = memory;
    freeze();
    pauses->is_paused = 1;
    return 0;
}

void spare(pid_t process) { spared = process; }

static bool is_busy(int pid, int thread, void *states) {
    char name[48], text[128] = "";
    snprintf(name, sizeof name, "task/%d/stat", thread);
    FILE *file = open_proc(pid, name);
    if (!file) return false;
    const char *after_name = fread(text, 1, sizeof text - 1, file) ? strrchr(text, ')') : NULL;
    fclose(file);
    return after_name && after_name[1] && after_name[2] && strchr(states, after_name[2]);
}

static void signal_all(int number) {
    for (int i = 0; i < stopped.count; i++)
        if (stopped.pids[i] != spared) kill(stopped.pids[i], number);
}

/* A thread goes on working while it is in a long system call, and a process may have started another.
 * So the turn lasts for as long as any is seen to run. */
void pause_run(void) {
    find_descendants(&stopped); /* A number from the last turn could be someone else's by now. */
    signal_all(SIGSTOP);
    freeze();
    for (uint64_t begun = pauses->nanoseconds.frozen, waited = 0; waited < LONGEST_SETTLING_NS;) {
        usleep(SETTLING_US);
        int known = stopped.count;
        find_descendants(&stopped);
        signal_all(SIGSTOP);
        bool runs = stopped.count != known;
        for (int i = 0; i < stopped.count && !runs; i++)
            runs = stopped.pids[i] != spared && any_thread(stopped.pids[i], is_busy, waited < LONGEST_DISK_WAIT_NS ? "RD" : "R");
        if (!runs) break;
        freeze();
        waited = pauses->nanoseconds.frozen - begun;
    }
    pauses->is_paused = 1;
}

static bool move_thread(int pid, int thread, void *cpus) {
    (void)pid;
    sched_setaffinity(thread, sizeof(cpu_set_t), cpus);
    return false;
}

static void thaw(struct paused_clock *clock, uint64_t time) {
    clock->total += time - clock->frozen;
    clock->frozen = 0;
}

void resume_run(int cpu) {
    if (!is_paused()) return;
    find_descendants(&stopped);
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    if (cpu >= 0) CPU_SET(cpu, &cpus);
    for (int i = 0; cpu >= 0 && i < stopped.count; i++) any_thread(stopped.pids[i], move_thread, &cpus);
    pauses->is_paused = 0;
    syscall(SYS_futex, &pauses->is_paused, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
    thaw(&pauses->ticks, ticks());
    thaw(&pauses->nanoseconds, read_nanoseconds(CLOCK_MONOTONIC));
    signal_all(SIGCONT);
}

bool is_paused(void) { return pauses && pauses->is_paused; }

long long paused_nanoseconds(void) { return pauses ? (long long)pauses->nanoseconds.total : 0; }
