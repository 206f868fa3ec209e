/* The file in which the threads of a replay run sign in, so that pascal-watch can follow them.
 * trace/turns.py reads the head of it. It is sparse, and all the run's processes map it. */
#ifndef PASCAL_ROSTER_H
#define PASCAL_ROSTER_H

#include <stdatomic.h>
#include <stdint.h>

#define ROSTER_FILE "roster"

enum { ROSTER_SIZE = 1 << 20 };

enum origin { FIRST_THREAD = 1, OPENMP_THREAD, OTHER_THREAD };

/* Times are in nanoseconds. */
struct roster_entry {
    _Atomic uint32_t origin; /* written last */
    int32_t pid, tid;
    _Atomic uint32_t ended;
    _Atomic uint64_t wasted; /* CPU time that was no work: polling, spinning and starting threads */
    uint64_t ran, queued;    /* in all, once it has ended */
};

struct roster {
    _Atomic uint64_t threads;
    _Atomic uint64_t unmodelled;   /* the program waited in a way that the event replay has no model of */
    _Atomic uint64_t short_slices; /* have been asked for */
    _Atomic uint64_t spins;        /* times that a thread was found spinning */
    _Atomic uint64_t unsure;       /* CPU time just before those, of which an unknown part was spinning */
    _Atomic uint64_t worked;       /* CPU time of all threads so far, less the wasted */
    _Atomic uint64_t wasted;
    struct roster_entry entries[ROSTER_SIZE];
};

/* What pascal-watch writes each time that it finds a thread to have worked. */
struct turn {
    uint64_t since, seen; /* its look before this one, and this one */
    uint64_t ran, queued;
    uint32_t thread, origin;
};

#endif
