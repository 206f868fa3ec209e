/* Follows the threads of a replay run as they take turns on one CPU, by the kernel's own accounts.
 *
 *   pascal-watch FOLDER CPU PROGRAM-CPU
 *
 * Writes one byte when it is ready, and a `struct turn` to FOLDER/turns for each turn that it sees.
 * It ends when its input is closed.
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

#include "roster.h"
#include "slices.h"

enum {
    PAUSE_NS = 30000,        /* between looks, from a CPU of its own: well under a time slice */
    SHARED_PAUSE_NS = 400000, /* on the program's CPU, where looking takes time from it */
    TICKERS = 4, /* each gets one thread's share of the CPU, which alone is too little beside a hundred */
};

struct followed {
    uint32_t number;
    int file;
    uint64_t worked, queued, wasted; /* as of its last turn */
};

static struct roster *roster;
static struct followed followed[ROSTER_SIZE];
static size_t following, signed_in;
static FILE *turns;

static uint64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (uint64_t)time.tv_sec * 1000000000u + (uint64_t)time.tv_nsec;
}

static void pin(int cpu) {
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    CPU_SET(cpu, &cpus);
    sched_setaffinity(0, sizeof cpus, &cpus);
}

static void admit(void) {
    for (; signed_in < ROSTER_SIZE && roster->entries[signed_in].origin; signed_in++) {
        const struct roster_entry *entry = &roster->entries[signed_in];
        char path[64];
        snprintf(path, sizeof path, "/proc/%d/task/%d/schedstat", entry->pid, entry->tid);
        followed[following++] = (struct followed){.number = (uint32_t)signed_in, .file = open(path, O_RDONLY)};
    }
}

/* Whether the thread is still there. */
static bool look_at(struct followed *thread, uint64_t since, uint64_t seen) {
    const struct roster_entry *entry = &roster->entries[thread->number];
    char text[96], *rest;
    ssize_t length = pread(thread->file, text, sizeof text - 1, 0);
    text[length > 0 ? length : 0] = 0;
    uint64_t ran = strtoull(text, &rest, 10), queued = strtoull(rest, NULL, 10), wasted = entry->wasted;
    bool ended = entry->ended;
    if (ended) ran = entry->ran, queued = entry->queued;
    uint64_t work = ran > wasted + thread->worked ? ran - wasted - thread->worked : 0;
    bool polled = wasted - thread->wasted > work; /* then it was not queueing for work either */
    if (queued < thread->queued) queued = thread->queued;
    if (work) {
        struct turn turn = {since, seen, work, polled ? 0 : queued - thread->queued, thread->number, entry->origin};
        fwrite(&turn, sizeof turn, 1, turns);
        roster->worked += work;
        thread->worked += work;
    }
    if (work || polled) {
        roster->wasted += wasted - thread->wasted;
        thread->queued = queued, thread->wasted = wasted;
    }
    return length > 0 && !ended;
}

static void look(void) {
    static uint64_t since;
    uint64_t seen = now();
    admit();
    for (size_t i = 0; i < following;) {
        if (look_at(&followed[i], since ? since : seen, seen)) {
            i++;
            continue;
        }
        close(followed[i].file);
        followed[i] = followed[--following];
    }
    since = seen;
}

/* Where the kernel gives no short slices, waking up on the program's CPU makes it choose again. */
static void *tick(void *cpu) {
    pin((int)(intptr_t)cpu);
    for (;;) nanosleep(&(struct timespec){0, roster->short_slices ? TICKERS * SLICE_NS : 10 * SLICE_NS}, NULL);
    return NULL;
}

int main(int argc, char **argv) {
    if (argc != 4 || chdir(argv[1]) != 0) return 2;
    int cpu = atoi(argv[2]), program_cpu = atoi(argv[3]), file = open(ROSTER_FILE, O_RDWR | O_CREAT, 0600);
    if (file < 0 || ftruncate(file, sizeof *roster) != 0 || !(turns = fopen("turns", "w"))) return 1;
    roster = mmap(NULL, sizeof *roster, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (roster == MAP_FAILED) return 1;
    madvise(roster, sizeof *roster, MADV_RANDOM);

    struct rlimit files;
    getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
    close(fcntl(file, F_DUPFD, 1023)); /* grows the table of descriptors now: with threads, that takes milliseconds */
    prctl(PR_SET_TIMERSLACK, 1);
    pin(cpu);
    bool has_slices = ask_for_short_slices(0, SCHED_OTHER);
    pthread_t ticker;
    for (int i = 0; i < TICKERS && !has_slices; i++) pthread_create(&ticker, NULL, tick, (void *)(intptr_t)program_cpu);

    if (write(STDOUT_FILENO, "\n", 1) != 1) return 1;
    struct timespec pause = {0, cpu == program_cpu ? SHARED_PAUSE_NS : PAUSE_NS};
    do look();
    while (ppoll(&(struct pollfd){STDIN_FILENO, POLLIN, 0}, 1, &pause, NULL) <= 0);
    look();
    return fclose(turns) != 0;
}
