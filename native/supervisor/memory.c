/* The kernel keeps the peak of one process exactly, but not that of several together, so they are sampled.
 *
 * Resident sizes are cheap to read, but their sum counts a page once for each process that shares it, as
 * forked workers do. Proportional sizes count it once, but the kernel walks every page to find them. So
 * they are read seldom, and in between the sum follows the processes' anonymous memory.
 */
#define _GNU_SOURCE
#include "memory.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "processes.h"

enum {
    SHORTEST_PAUSE_MS = 10,
    /* Pauses, in multiples of the CPU time that the reading took. Each costs a CPU the inverse share. */
    SAMPLE_PAUSE = 200,
    WALK_PAUSE = 200,
    WALK_PAUSE_AFTER_CHANGE = 20, /* until then, nothing is known of the new set of processes */
    STEADY_WITHIN = 100,          /* one part in this many */
    BLOCK_BYTES = 512,
};

static struct processes seen, walked;
static long long peak, next_sample, last_walk, walk_cost;
static bool repeats_walk;
static long long beyond_anonymous; /* the proportional sum less the anonymous one, at the last walk */

static long long cpu_time(void) {
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return time.tv_sec * 1000000000ll + time.tv_nsec;
}

static int by_number(const void *first, const void *second) { return *(const int *)first - *(const int *)second; }

/* Those that the last sample saw too. A child of vfork has its parent's memory until it calls exec. */
static void find_settled(struct processes *settled) {
    static struct processes found;
    settled->count = 0;
    find_descendants(&found);
    qsort(found.pids, (size_t)found.count, sizeof(int), by_number);
    for (int i = 0; i < found.count; i++)
        if (bsearch(&found.pids[i], seen.pids, (size_t)seen.count, sizeof(int), by_number))
            settled->pids[settled->count++] = found.pids[i];
    memcpy(seen.pids, found.pids, sizeof(int) * (size_t)(seen.count = found.count));
}

static long long resident_bytes(int pid, bool only_anonymous) {
    long long resident = 0, shared = 0;
    FILE *file = open_proc(pid, "statm");
    if (!file) return 0;
    if (fscanf(file, "%*d %lld %lld", &resident, &shared) != 2) resident = shared = 0;
    fclose(file);
    return (resident - (only_anonymous ? shared : 0)) * getpagesize();
}

static long long proportional_bytes(int pid) {
    long long kibibytes = 0;
    char line[256];
    FILE *file = open_proc(pid, "smaps_rollup");
    while (file && fgets(line, sizeof line, file) && sscanf(line, "Pss: %lld", &kibibytes) != 1) {}
    if (file) fclose(file);
    return kibibytes * 1024;
}

/* A trace is mapped, so its written pages count as its process's. Each exec starts another (runtime/trace.c). */
static long long trace_bytes(const char *traces, int pid) {
    char path[PATH_MAX];
    struct stat file;
    long long bytes = 0;
    for (int attempt = 0;; attempt++) {
        snprintf(path, sizeof path, "%s/%d-%d.trace", traces, pid, attempt);
        if (stat(path, &file) != 0) return bytes;
        bytes = (long long)file.st_blocks * BLOCK_BYTES;
    }
}

static long long anonymous_sum(const struct processes *processes) {
    long long sum = 0;
    for (int i = 0; i < processes->count; i++) sum += resident_bytes(processes->pids[i], true);
    return sum;
}

static long long walk(const char *traces, const struct processes *processes) {
    long long begun = cpu_time(), sum = 0, before = anonymous_sum(processes), anonymous = 0;
    for (int i = 0; i < processes->count; i++) {
        long long own = proportional_bytes(processes->pids[i]);
        if (!own) continue; /* it has ended */
        sum += own - trace_bytes(traces, processes->pids[i]);
        anonymous += resident_bytes(processes->pids[i], true);
    }
    beyond_anonymous = sum - anonymous;
    walked = *processes;
    /* What was allocated during the walk may be in one sum and not in the other. It is tried once more. */
    repeats_walk = !repeats_walk && llabs(anonymous - before) > sum / STEADY_WITHIN;
    walk_cost = cpu_time() - begun;
    last_walk = now();
    return sum;
}

static bool were_walked(const struct processes *processes) {
    return processes->count == walked.count &&
           !memcmp(processes->pids, walked.pids, sizeof(int) * (size_t)walked.count);
}

int sample_memory(const char *traces) {
    static struct processes settled;
    if (!next_sample) next_sample = now() + SHORTEST_PAUSE_MS * 1000000ll;
    if (now() >= next_sample) {
        long long begun = cpu_time(), bytes = 0;
        find_settled(&settled);
        bool known = were_walked(&settled);
        if (settled.count == 1)
            bytes = resident_bytes(settled.pids[0], false) - trace_bytes(traces, settled.pids[0]);
        else if (known)
            bytes = anonymous_sum(&settled) + beyond_anonymous;
        long long pause = SAMPLE_PAUSE * (cpu_time() - begun);
        if (settled.count > 1 && now() - last_walk >= walk_cost * (known && !repeats_walk ? WALK_PAUSE : WALK_PAUSE_AFTER_CHANGE))
            bytes = walk(traces, &settled);
        if (bytes > peak) peak = bytes;
        next_sample = now() + (pause > SHORTEST_PAUSE_MS * 1000000ll ? pause : SHORTEST_PAUSE_MS * 1000000ll);
    }
    long long left = next_sample - now();
    return left > 0 ? (int)(left / 1000000) + 1 : 0;
}

long long peak_memory(const char *traces, long long largest) {
    long long longest_trace = 0;
    struct stat file;
    DIR *folder = opendir(traces);
    for (struct dirent *entry; folder && (entry = readdir(folder));) {
        const char *suffix = strrchr(entry->d_name, '.');
        if (!suffix || strcmp(suffix, ".trace") || fstatat(dirfd(folder), entry->d_name, &file, 0)) continue;
        if (file.st_blocks * BLOCK_BYTES > longest_trace) longest_trace = file.st_blocks * BLOCK_BYTES;
    }
    if (folder) closedir(folder);
    return largest - longest_trace > peak ? largest - longest_trace : peak;
}
