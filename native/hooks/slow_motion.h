/* The hooks' part in a replay run whose threads pascal-watch follows. Elsewhere these do nothing. */
#ifndef PASCAL_SLOW_MOTION_H
#define PASCAL_SLOW_MOTION_H

#include "hooks.h"
#include "roster.h"
#include "scheduling.h"

#pragma GCC visibility push(hidden)

extern struct roster *roster;
extern THREAD_LOCAL struct roster_entry *own_entry;

void open_roster(void);
void sign_in(enum origin origin);
void sign_out(void);

/* The start of one thread or process. */
struct start {
    unsigned number; /* 0 outside a replay run */
    clockid_t clock; /* of its starter's CPU time */
    uint64_t cpu;
};

struct start start_begin(bool of_process);
void start_end(struct start start);
void start_wait(struct start start); /* in the new one */

/* The CPUs that the program is told it has; 0 where it sees the real ones. */
unsigned pretended_cpus(void);

void spin_checks_begin(void);
void spin_checks_end(void);
void spin_checks_stay_on_cpu(void);
void spin_checks_resume(void); /* after a wait, during which they pause */

static inline uint64_t cpu_time(void) { return read_nanoseconds(CLOCK_THREAD_CPUTIME_ID); }

static inline uint64_t waste_begin(void) {
    if (!own_entry) return 0;
    own_entry->wasting = true;
    return cpu_time();
}

static inline void waste_end(uint64_t since) {
    if (!own_entry) return;
    own_entry->wasted += cpu_time() - since;
    own_entry->wasting = false;
}

/* Not from the start, since they cost time, and plain OpenMP loops have no use for them. */
static inline void shorten_turns(void) {
    if (roster) roster->short_turns = 1;
}

/* For tasks, doacross loops and nested teams: the event replay does not know who waits for whom in them. */
static inline void note_unmodelled(void) {
    if (!UNLIKELY(roster) || roster->unmodelled) return;
    roster->unmodelled = 1;
    shorten_turns();
}

/* Only the event replay needs stalls, and reading them delays the next thread. It may still be wanted for a
 * program that sleeps, and such a one never works for this long. */
static inline void after_wait(void) {
    enum { COMPUTES_NS = 50000000 };
    if (!UNLIKELY(roster)) return;
    if (roster->unmodelled && roster->worked > COMPUTES_NS) pascal_stop_recording_stalls();
    spin_checks_resume();
}

#pragma GCC visibility pop

#endif
