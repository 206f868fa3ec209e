/* The trace file that each measured process maps. run/tracefile.py reads the same layout.
 *
 *   header | threads | names | sites of each thread | chunks of events
 *
 * The file is sparse, and survives a crash or an early exit as far as it was written.
 */
#ifndef PASCAL_TRACE_H
#define PASCAL_TRACE_H

#include <stdatomic.h>
#include <stdint.h>

#define PASCAL_ABI 4
#define PASCAL_MAGIC 0x4543415254534150ull /* "PASTRACE" */

enum {
    MAX_THREADS = 1024, /* alive at once; a finished thread's record is reused */
    MAX_SITES = 2048, /* for each thread */
    MAX_DEPTH = 64,
    NAME_BYTES = 1 << 18,
    CHUNK_EVENTS = 409, /* fills 16 KiB */
    MAX_CHUNKS = 3200,
    LOGGED_ENTRIES = 1 << 14, /* of one region on one thread; later ones count in its totals alone */
    LOGGED_SHORT_ENTRIES = 1 << 10,
    SHORT_ENTRY_TICKS = 4000,
    DETAIL_CHUNKS = 2800, /* the rest is kept for marked loops, which estimates depend on */
};

/* What a site records, and the view of `struct event` that its events use. */
enum kind {
    REGION = 1,
    SAMPLE,      /* iterations */
    STEP,        /* iterations */
    PARAMOUNT,   /* iterations: one, numbered over all threads, of weight 0 if the runtime delayed it */
    PASS,        /* pass: a thread's way through a loop */
    PROGRAM,     /* what stands for the whole program: a Python call, MPI_Init to MPI_Finalize */
    STALL,       /* stall */
    PARALLEL,    /* team: fork to join */
    TEAM_WORK,   /* team: one thread's share */
    CHUNK,       /* chunks: self-scheduled work */
    TASK,
    THREAD,      /* thread: its whole life */
    BARRIER,     /* sync, with no object for the team's */
    TASK_WAIT,
    LOCK_WAIT,   /* sync */
    LOCK_HOLD,   /* sync */
    WAIT,        /* sync: for a SIGNAL */
    SIGNAL,      /* sync */
    JOIN,        /* sync: the object is a pthread_t */
    GIL_WAIT,
    SEND,        /* message */
    RECEIVE,     /* message */
    COLLECTIVE,  /* collective */
    SEND_POSTED, /* message: a non-blocking send */
    SEND_WAIT,   /* message: waiting for one to complete */
    MPI_OTHER,   /* MPI_Probe, or a wait whose request is unknown */
    CLOCK,       /* reading: the program asked the time */
    SLEEP,       /* stall: one that has just ended, or a wait that has run out of time */
};
#define PASS_DYNAMIC 0x80000000u

enum fault {
    STOP_WITHOUT_START = 1,
    ITERATION_NOT_STOPPED,
    TOO_DEEP,
    TOO_MANY_SITES,
    TOO_MANY_THREADS,
    BAD_COUNT,
    NEGATIVE_ID,
};

enum flag {
    ENDED_EARLY = 1,
    HOOKED = 2,
    ASKED_TRUNCATED = 4,
    SHELL = 8,
    NO_SCHEDSTAT = 16, /* the kernel did not say how long some thread waited for a CPU */
    HAS_REGIONS = 32,  /* the program was compiled with OpenMP, whether or not it enters a region */
    HAS_POOL = 64,     /* it links oneTBB, which starts threads only when it has work and CPUs for them */
};

/* Every view lays out the same three fields, which the reader calls a, b and c. `site` lies in their
 * padding, so assign a view's members, never a whole view. */
struct event {
    uint64_t start, stop; /* ticks; stop is 0 until the event ends */
    union {
        struct {
            int64_t first;
            unsigned long long count;
            float weight; /* iterations that each of them stands for */
        } iterations;
        struct {
            int64_t total;
            unsigned long long skipped;
            uint32_t team; /* its size, and PASS_DYNAMIC */
        } pass;
        struct {
            int64_t nanoseconds; /* that the thread waited for a CPU just before `start` */
        } stall;
        struct {
            int64_t nanoseconds; /* that it was told */
        } reading;
        struct {
            int64_t serial;
            uint64_t size;
            uint32_t member; /* thread number << 8 | nesting level */
        } team;
        struct {
            int64_t first;
            uint64_t count;
            uint32_t dispatch_ticks; /* of one request for work */
        } chunks;
        struct {
            int64_t token; /* the object of the SIGNAL that started it */
            uint64_t handle;
        } thread;
        struct {
            int64_t object;
        } sync;
        struct {
            int64_t peer_and_tag; /* peer << 32 | tag */
            uint64_t bytes;
            uint32_t communicator;
        } message;
        struct {
            int64_t root; /* or -1 */
            uint64_t bytes;
            uint32_t communicator;
        } collective;
        struct {
            int64_t subject; /* the first field of any view */
            uint32_t other_fields[3];
            uint32_t site;
        };
    };
};

/* A place in the program, with totals that keep counting after the event log is full. */
struct site {
    int64_t id;
    uint64_t address; /* within the object file `name`, where line is 0 */
    uint64_t count, ticks, last; /* last: when it last ended */
    double skipped_ticks; /* what skipped iterations would have taken, by a flat projection */
    uint32_t name, line, stop_line;
    uint16_t kind, parent;
};

struct clock_pair {
    uint64_t ticks, nanoseconds;
};

struct thread_record {
    _Alignas(64) atomic_uint busy;
    uint32_t sites;
    uint64_t cut;             /* when the log first refused an event */
    struct clock_pair latest; /* with the header's pair, converts ticks to time */
    int32_t tid;
};

struct chunk {
    _Alignas(64) uint32_t thread;
    uint32_t used;
    struct event events[CHUNK_EVENTS];
};

struct header {
    uint64_t magic;
    struct clock_pair born;
    uint64_t died;
    int64_t clock_offset; /* nanoseconds to add to reach rank 0's clock */
    int64_t fault_id;
    atomic_llong queued; /* nanoseconds that the program's threads waited for a CPU */
    uint32_t abi, pid;
    int32_t rank, world;
    atomic_uint flags, threads, chunks, name_bytes;
    atomic_uint largest_team, started_threads;
    atomic_uint fault;
    uint32_t fault_line, fault_name;
    uint32_t cpus;                  /* that a rank may run on */
    atomic_uint concurrent_threads; /* the most of started_threads at one time */
    atomic_uint offered_threads;    /* what a region that asked for one thread could have had */
    atomic_uint nested_threads;     /* the largest product of the sizes of nested teams; 0 without any */
};

struct trace {
    struct header header;
    _Alignas(256) struct thread_record threads[MAX_THREADS];
    char names[NAME_BYTES];
    struct site sites[MAX_THREADS][MAX_SITES];
    _Alignas(16384) struct chunk chunks[MAX_CHUNKS];
};

_Static_assert(sizeof(struct event) == 40 && sizeof(struct site) == 64, "layout is shared");
_Static_assert(sizeof(struct thread_record) == 64 && sizeof(struct chunk) == 16384, "layout is shared");

#endif
