/* Replays a run with a CPU for every thread. pytest_pascal/bound/simulation.py mirrors the public part.
 *
 * script.c turns the recorded edges into each thread's steps, and simulate.c plays them through.
 * Both run in pytest's process, never in the measured program.
 */
#ifndef PASCAL_REPLAY_H
#define PASCAL_REPLAY_H

#include <stdbool.h>
#include <stdint.h>

enum { NONE = -1 };

enum role { NO_ROLE, POOLED, MEMBER, NESTED_MEMBER, PLAIN_THREAD, BARRIER, LOCK_HOLD };

struct recording {
    int32_t threads, events, keys;
    /* For each thread. */
    const int32_t *first_row; /* and then the number of rows */
    const int32_t *process;
    const double *forked_at; /* NaN unless it is the first of a forked process */
    /* For each row, which begins at an edge of an event. */
    const int32_t *event;
    const bool *opens, *busy;
    const double *until;
    /* For each event. */
    const int8_t *role;
    const int64_t *object; /* its team, barrier or lock */
    const double *start;
    const int32_t *parts; /* of pooled work */
    const int32_t *post_at_start, *post_at_stop, *wait_at_start, *wait_at_stop; /* a key, or NONE */
};

struct piece {
    double start, stop;
    int32_t row, thread;
    bool at_lock;
};

enum { BLOCKED = -1, NO_MEMORY = -2 };

struct script;

#pragma GCC visibility push(default)

/* NULL without memory. The recording is not needed afterwards. */
struct script *pascal_script_new(const struct recording *recording);
void pascal_script_free(struct script *script);
/* The most pieces that a replay can have. */
int64_t pascal_script_pieces(const struct script *script);
/* `work` has seconds for each row. Returns the number of pieces, BLOCKED or NO_MEMORY. `pieces` may be NULL. */
int64_t pascal_replay(const struct script *script, const double *work, struct piece *pieces, double *span);

#pragma GCC visibility pop

/* The rest is between script.c and simulate.c. */

enum operation { WORK, POST, AWAIT, LOCK, UNLOCK, DRAIN };

struct step {
    enum operation operation;
    int32_t key, row; /* row: what its time is shown as, or NONE */
    int32_t next;
};

/* A chunk or a task, for whichever thread drains its pool first. */
struct item {
    double start;
    int32_t pool, first_step, parts;
    int32_t number; /* breaks ties in start */
};

struct script {
    int32_t threads, keys, step_count, item_count;
    int32_t *first_step; /* of each thread */
    struct step *steps;
    struct item *items; /* in order of pool and start */
};

#endif
