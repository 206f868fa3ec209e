/* The file through which a run's clocks leave out the time in which other runs had their turns.
 *
 * The supervisor writes the times, and only while every thread is stopped. All processes of the run map it.
 * run/turns.py makes it, and reads what the hooks have noted in it. */
#ifndef PASCAL_PAUSES_H
#define PASCAL_PAUSES_H

#include <stdatomic.h>
#include <stdint.h>

#define PAUSES_FILE "pauses"

enum { SHORTEST_TURN_NS = 10000000 };

struct paused_clock {
    _Atomic uint64_t total;  /* of all pauses that have ended */
    _Atomic uint64_t frozen; /* when the present one began, or 0 */
};

struct pauses {
    struct paused_clock ticks, nanoseconds;
    _Atomic uint64_t sleep_at_risk; /* nanoseconds of the program's sleeps that pauses could swallow */
    _Atomic uint32_t interruptible; /* It waits in a call that a pause would end with EINTR. */
    _Atomic uint32_t is_paused;     /* a futex, for the watcher of a replay */
};

/* A thread can be stopped between any two of these readings. */
static inline uint64_t without_pauses(struct paused_clock *clock, uint64_t (*read)(void)) {
    for (;;) {
        uint64_t total = atomic_load_explicit(&clock->total, memory_order_acquire), time = read();
        uint64_t frozen = atomic_load_explicit(&clock->frozen, memory_order_acquire);
        if (__builtin_expect(total == atomic_load_explicit(&clock->total, memory_order_relaxed), 1))
            return (frozen && frozen < time ? frozen : time) - total;
    }
}

#endif
