/* The hooks' part in a replay run whose threads pascal-watch follows. Elsewhere these do nothing. */
#ifndef PASCAL_SLOW_MOTION_H
#define PASCAL_SLOW_MOTION_H

#include "hooks.h"
#include "roster.h"

#pragma GCC visibility push(hidden)

extern struct roster *roster;
extern THREAD_LOCAL struct roster_entry *own_entry;

void open_roster(void);
void sign_in(enum origin origin);
void sign_out(void);
void shorten_slices(void);

/* The CPUs that the program is told it has; 0 where it sees the real ones. */
unsigned pretended_cpus(void);

void spin_checks_begin(void);
void spin_checks_end(void);
void spin_checks_resume(void); /* after a wait, during which they pause */

static inline uint64_t cpu_time(void) {
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return (uint64_t)time.tv_sec * 1000000000u + (uint64_t)time.tv_nsec;
}

/* For tasks, ordered loops and nested teams: the event replay does not know who waits for whom in them. */
static inline void note_unmodelled(void) {
    if (!UNLIKELY(roster) || roster->unmodelled) return;
    roster->unmodelled = 1;
    shorten_slices();
}

#pragma GCC visibility pop

#endif
