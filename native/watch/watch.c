/* Follows the threads of a replay run as they take turns on one CPU, by the kernel's own accounts.
 *
 *   pascal-watch FOLDER CPU PROGRAM-CPU
 *
 * Writes one byte when it is ready, and a `struct turn` to FOLDER/turns for each turn that it sees.
 * It ends when its input is closed.
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/futex.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

#include "pauses.h"
#include "roster.h"
#include "scheduling.h"

enum {
    PAUSE_NS = 30000,        /* between looks, from a CPU of its own: well under a time slice */
    LONG_PAUSE_NS = 300000,  /* while turns are long, or where looking takes the program's CPU */
    LONG_SLICE_NS = 3 * TURN_NS, /* a longer one lets threads drift apart */
    REST_NS = 100000000,
    TICKERS = 12, /* each gets one thread's share of the CPU, which alone is too little beside a hundred */
};

struct followed {
    uint32_t number;
    int file, state_file;
    uint64_t slice;
    uint64_t worked, queued, wasted, starts; /* as of its last turn */
};

static struct roster *roster;
static struct followed followed[ROSTER_SIZE];
static size_t following, signed_in;
static FILE *turns;
static int program_cpu;
static sem_t ticking;

static struct pauses *pauses;

static uint64_t monotonic(void) { return read_nanoseconds(CLOCK_MONOTONIC); }
static uint64_t now(void) { return without_pauses(&pauses->nanoseconds, monotonic); }

/* Another run has its turn, and must have the CPUs to itself. */
static void rest_while_paused(void) {
    if (pauses->is_paused) syscall(SYS_futex, &pauses->is_paused, FUTEX_WAIT, 1, &(struct timespec){0, REST_NS}, NULL, 0);
}

static int open_about(const struct roster_entry *entry, const char *name) {
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/task/%d/%s", entry->pid, entry->tid, name);
    return open(path, O_RDONLY);
}

/* A thread that wakes must run next, as it would on a CPU of its own. If it waited for all the others,
 * so would each thread that it wakes in turn, as in the queue for a lock. The kernel prefers the shortest
 * slice, so sleeping threads get that. A batch thread lets its waker finish its turn. */
static void rank(struct followed *thread) {
    const struct roster_entry *entry = &roster->entries[thread->number];
    char text[64] = "";
    if (!thread->slice) thread->state_file = open_about(entry, "stat");
    if (pread(thread->state_file, text, sizeof text - 1, 0) <= 0) text[0] = 0;
    const char *after_name = strrchr(text, ')');
    uint64_t slice = after_name && after_name[2] == 'R' && !entry->wasting ? LONG_SLICE_NS : SHORT_SLICE_NS;
    if (slice != thread->slice && after_name) set_slice(entry->tid, SCHED_BATCH, slice);
    thread->slice = slice;
}

static void admit(void) {
    for (; signed_in < ROSTER_SIZE && roster->entries[signed_in].origin; signed_in++) {
        int file = open_about(&roster->entries[signed_in], "schedstat");
        followed[following++] = (struct followed){.number = (uint32_t)signed_in, .file = file, .state_file = -1};
    }
}

/* Whether the thread is still there. */
static bool look_at(struct followed *thread, uint64_t since, uint64_t seen) {
    const struct roster_entry *entry = &roster->entries[thread->number];
    char text[96], *rest;
    bool wasting = entry->wasting;
    ssize_t length = pread(thread->file, text, sizeof text - 1, 0);
    text[length > 0 ? length : 0] = 0;
    uint64_t ran = strtoull(text, &rest, 10), queued = strtoull(rest, &rest, 10), starts = strtoull(rest, NULL, 10);
    uint64_t wasted = entry->wasted;
    bool ended = entry->ended;
    if (ended) ran = entry->ran, queued = entry->queued, starts = thread->starts + (queued != thread->queued || !thread->starts);
    else if (wasting && ran > wasted + thread->worked) wasted = ran - thread->worked;
    if (wasted < thread->wasted) wasted = thread->wasted;
    uint64_t work = ran > wasted + thread->worked ? ran - wasted - thread->worked : 0;
    bool polled = wasted - thread->wasted > work; /* then it was not queueing for work either */
    if (queued < thread->queued) queued = thread->queued;
    if (work) {
        struct turn turn = {since, seen, work, polled ? 0 : queued - thread->queued,
                            polled ? 1 : starts - thread->starts, roster->wasted, thread->number, entry->origin,
                            entry->pid, 0};
        fwrite(&turn, sizeof turn, 1, turns);
        roster->worked += work;
        thread->worked += work;
        thread->starts = starts;
    }
    if (roster->short_turns && !ended && (work || polled || !thread->slice)) rank(thread);
    if (work || polled) {
        roster->wasted += wasted - thread->wasted;
        thread->queued = queued, thread->wasted = wasted;
    }
    return length > 0 && !ended;
}

static void look(void) {
    static uint64_t since, length;
    uint64_t begun = now(), seen = begun + length / 2;
    admit();
    for (size_t i = 0; i < following;) {
        if (look_at(&followed[i], since ? since : seen, seen)) {
            i++;
            continue;
        }
        close(followed[i].file);
        close(followed[i].state_file);
        followed[i] = followed[--following];
    }
    since = seen;
    length = now() - begun < 2 * length + PAUSE_NS ? now() - begun : length; /* unless it lost its CPU */
}

/* The kernel ends a time slice only at its own tick, milliseconds apart, or when a thread wakes on that
 * CPU. So these wake there, one after another, and go back to sleep. */
static void *tick(void *number) {
    const uint64_t period = TICKERS * TURN_NS;
    pin(program_cpu);
    while (sem_wait(&ticking) != 0) {}
    for (;;) {
        uint64_t offset = (uintptr_t)number * TURN_NS;
        rest_while_paused();
        sleep_until(((monotonic() - offset) / period + 1) * period + offset);
    }
    return NULL;
}

static void start_ticking_if_asked(void) {
    static int started;
    for (; roster->short_turns && started < TICKERS; started++) sem_post(&ticking);
}

int main(int argc, char **argv) {
    if (argc != 4 || chdir(argv[1]) != 0) return 2;
    int cpu = atoi(argv[2]), file = open(ROSTER_FILE, O_RDWR | O_CREAT, 0600);
    program_cpu = atoi(argv[3]);
    if (file < 0 || ftruncate(file, sizeof *roster) != 0 || !(turns = fopen("turns", "w"))) return 1;
    roster = mmap(NULL, sizeof *roster, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (roster == MAP_FAILED) return 1;
    pauses = mmap(NULL, sizeof *pauses, PROT_READ | PROT_WRITE, MAP_SHARED, open(PAUSES_FILE, O_RDWR), 0);
    if (pauses == MAP_FAILED) return 1;
    madvise(roster, sizeof *roster, MADV_RANDOM);

    struct rlimit files;
    getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
    close(fcntl(file, F_DUPFD, 1023)); /* grows the table of descriptors now: with threads, that takes milliseconds */
    prctl(PR_SET_TIMERSLACK, 1);
    pin(cpu);
    set_slice(0, SCHED_OTHER, SHORT_SLICE_NS); /* so that it, and the tickers, push others aside */
    sem_init(&ticking, 0, 0);
    pthread_t ticker;
    for (uintptr_t number = 0; number < TICKERS; number++) pthread_create(&ticker, NULL, tick, (void *)number);

    if (write(STDOUT_FILENO, "\n", 1) != 1) return 1;
    struct timespec pause = {0};
    do {
        start_ticking_if_asked();
        look();
        rest_while_paused();
        pause.tv_nsec = cpu != program_cpu && roster->short_turns ? PAUSE_NS : LONG_PAUSE_NS;
    } while (ppoll(&(struct pollfd){STDIN_FILENO, POLLIN, 0}, 1, &pause, NULL) <= 0);
    look();
    return fclose(turns) != 0;
}
