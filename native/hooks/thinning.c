/* Runs a sample of one static loop that has no mark, and then ends the run.
 *
 * gcc's code for such a loop asks for the team's size and for its thread's number, and runs that share. Told of
 * a far larger team, it runs one small part. So each thread calls the loop once for each part that it picks.
 *
 *   PASCAL_THINNING  parts:picks:seed. With no parts, the iterations are counted instead.
 *
 * A program that indexes by its thread's number may crash, so only a private run is thinned. */
#include "hooks.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    HUGE_TEAM = 1 << 30,  /* in which each member has one iteration, or none */
    MOST_COUNTED = 20000, /* as in shorten/thinning.py */
    SHORTEST_ITERATION_NS = 1000,
    LONGEST_EMPTY_NS = 1000000,
};

static struct {
    unsigned parts, picks, seed;
} plan;

/* The answers to the loop's first two questions. Later ones get the truth. */
static THREAD_LOCAL struct {
    int size, number;
    bool has_size, has_number;
} pretended;

EXPORT int pascal_team_size(void) {
    if (!pretended.has_size) return pascal_member ? (int)pascal_member->size : 1;
    pretended.has_size = false;
    return pretended.size;
}

EXPORT int pascal_team_member(void) {
    if (!pretended.has_number) return pascal_member ? (int)pascal_member->number : 0;
    pretended.has_number = false;
    return pretended.number;
}

static void run_part(void (*loop)(void *), void *data, unsigned part, unsigned parts) {
    pretended.size = (int)parts;
    pretended.number = (int)part;
    pretended.has_size = pretended.has_number = true;
    loop(data);
}

/* The shorter of two tries, since a thread can be held up in one. */
static uint64_t time_iteration(void (*loop)(void *), void *data, unsigned number, int tries) {
    uint64_t shortest = UINT64_MAX;
    while (tries--) {
        uint64_t begun = pascal_nanoseconds();
        run_part(loop, data, number, HUGE_TEAM);
        uint64_t length = pascal_nanoseconds() - begun;
        if (length < shortest) shortest = length;
    }
    return shortest;
}

/* Bisects for the first iteration that takes no time. It writes nothing if the function is no such loop. */
static void count_iterations(void (*loop)(void *), void *data) {
    uint64_t first_call = time_iteration(loop, data, HUGE_TEAM - 1, 1), longest = 0;
    if (pretended.has_size || pretended.has_number || first_call > 20 * LONGEST_EMPTY_NS) return;
    uint64_t empty = time_iteration(loop, data, HUGE_TEAM - 1, 3);
    unsigned known = 0, beyond = MOST_COUNTED;
    while (empty < LONGEST_EMPTY_NS && known < beyond) {
        unsigned middle = known + (beyond - known) / 2;
        uint64_t length = time_iteration(loop, data, middle, 2);
        if (length > longest) longest = length;
        if (length > SHORTEST_ITERATION_NS + 4 * empty) known = middle + 1;
        else beyond = middle;
    }
    char path[4096];
    snprintf(path, sizeof path, "%s/iterations", pascal_folder);
    int file = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    dprintf(file, "%u %llu %llu", known, (unsigned long long)longest, (unsigned long long)empty);
    close(file);
}

bool thinning_begin(void (*loop)(void *), void *data) {
    const char *text = pascal_is_in_window() ? getenv("PASCAL_THINNING") : NULL;
    if (!text || sscanf(text, "%u:%u:%u", &plan.parts, &plan.picks, &plan.seed) != 3) return false;
    if (loop && plan.parts) return true;
    if (loop) count_iterations(loop, data);
    pascal_end_at_point();
}

/* One part from each stratum of the thread's share, at a place that differs from stratum to stratum. */
void run_thinned(void (*loop)(void *), void *data) {
    unsigned size = pascal_member->size, number = pascal_member->number;
    unsigned rest = plan.parts % size, length = plan.parts / size + (number < rest);
    unsigned first = number * (plan.parts / size) + (number < rest ? number : rest);
    for (unsigned stratum = 0; stratum < plan.picks && length; stratum++) {
        unsigned begin = (unsigned)((uint64_t)stratum * length / plan.picks);
        unsigned width = (unsigned)((uint64_t)(stratum + 1) * length / plan.picks) - begin;
        unsigned place = ((first + begin) * 2654435761u >> 16) + plan.seed;
        run_part(loop, data, first + begin + (width ? place % width : 0), plan.parts);
    }
}
