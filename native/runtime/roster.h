/* The file in which the threads of a replay run sign in, so that pascal-watch can follow them.
 * bound/roster.py reads the head of it. It is sparse, and all the run's processes map it. */
#ifndef PASCAL_ROSTER_H
#define PASCAL_ROSTER_H

#include <stdatomic.h>
#include <stdint.h>

#define ROSTER_FILE "roster"

enum {
    ROSTER_SIZE = 1 << 20,
    TURN_NS = 200000, /* a short turn. In a virtual machine, changing threads costs a sixth of this */
};

enum origin { FIRST_THREAD = 1, OPENMP_THREAD, OTHER_THREAD };

/* Times are in nanoseconds. */
struct roster_entry {
    _Atomic uint32_t origin; /* written last */
    int32_t pid, tid;
    atomic_bool ended;
    atomic_bool wasting; /* now, and `wasted` will say how much once it stops */
    _Atomic uint64_t wasted; /* CPU time that was no work: polling, spinning, starting and joining threads */
    uint64_t ran, queued;    /* in all, once it has ended */
};

struct roster {
    _Atomic uint64_t threads;
    _Atomic uint64_t unmodelled;   /* the program waited in a way that the event replay has no model of */
    _Atomic uint64_t short_turns;  /* have been asked for */
    _Atomic uint64_t spins;        /* times that a thread was found spinning */
    _Atomic uint64_t unsure;       /* CPU time just before those, of which an unknown part was spinning */
    _Atomic uint64_t worked;       /* CPU time of all threads so far, less the wasted */
    _Atomic uint64_t wasted;
    _Atomic uint64_t spinning; /* threads, now */
    atomic_uint starting, started, released; /* see start_gate.c */
    struct roster_entry entries[ROSTER_SIZE];
};

/* What pascal-watch writes each time that it finds a thread to have worked. */
struct turn {
    uint64_t since, seen; /* its look before this one, and this one */
    uint64_t ran, queued;
    uint64_t starts; /* times that it was given the CPU; 0 if it has only gone on with its last turn */
    uint64_t wasted; /* by all threads, so far */
    uint32_t thread, origin;
    int32_t pid, unused;
};

#endif
