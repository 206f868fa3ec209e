/* The trace file that each measured process maps. measure/tracefile.py reads the same layout.
 *
 *   header | lanes | names | sites of each lane | chunks of events
 *
 * The file is sparse, and survives a crash or an early exit as far as it was written.
 */
#ifndef PASCAL_TRACE_H
#define PASCAL_TRACE_H

#include <stdatomic.h>
#include <stdint.h>

#define PASCAL_ABI 1
#define PASCAL_MAGIC 0x4543415254534150ull /* "PASTRACE" */

enum {
    MAX_LANES = 1024, /* threads alive at once; a finished thread's lane is reused */
    MAX_SITES = 2048, /* for each lane */
    MAX_DEPTH = 64,
    NAME_BYTES = 1 << 18,
    CHUNK_EVENTS = 409, /* fills 16 KiB */
    MAX_CHUNKS = 3200,
    LOGGED_ENTRIES = 1 << 14, /* of one region on one thread; later ones count in its totals alone */
    LOGGED_SHORT_ENTRIES = 1 << 10,
    SHORT_ENTRY_TICKS = 4000,
    DETAIL_CHUNKS = 2800, /* the rest is kept for marked loops, which estimates depend on */
};

/* What a site records, and what its events carry. */
enum kind {
    REGION = 1,
    SAMPLE,       /* a: first index, b: iterations timed, c: weight (float) */
    STEP,         /* the same */
    PARAMOUNT,    /* a: ticket, b: 1, c: 1.0, or 0.0 if the runtime delayed it */
    PASS,         /* a thread's way through a loop. a: total, b: skipped, c: team and PASS_DYNAMIC */
    PROGRAM,      /* what stands for the whole program: a Python call, MPI_Init to MPI_Finalize */
    STALL,        /* a: nanoseconds that the thread waited for a CPU just before `start` */
    PARALLEL,     /* fork to join. a: serial number, b: team size */
    TEAM_WORK,    /* one thread's share. a: serial number, b: team size, c: thread number << 8 | nesting level */
    CHUNK,        /* self-scheduled work. a: first index, b: chunks, c: ticks of one dispatch */
    TASK,
    THREAD,       /* a: token of its SIGNAL, b: pthread_t */
    BARRIER,      /* a: object, or 0 for the team's */
    TASK_WAIT,
    LOCK_WAIT,    /* a: object */
    LOCK_HOLD,    /* a: object */
    WAIT,         /* for a SIGNAL. a: object */
    SIGNAL,       /* a: object */
    JOIN,         /* a: pthread_t */
    GIL_WAIT,
    SEND,         /* a: peer and tag, b: bytes, c: communicator */
    RECEIVE,      /* the same */
    COLLECTIVE,   /* a: root, or -1, b: bytes, c: communicator */
    SEND_POSTED,  /* a non-blocking send, as SEND */
    SEND_WAIT,    /* waiting for one to complete, as SEND */
    MPI_OTHER,    /* a probe, or a wait whose request is unknown */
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

enum flag { ENDED_EARLY = 1, HOOKED = 2, ASKED_TRUNCATED = 4, SHELL = 8 };

struct event {
    uint64_t start, stop; /* ticks; stop is 0 until the event ends */
    int64_t a;
    unsigned long long b;
    uint32_t c, site;
};

/* A place in the program, with totals that keep counting after the event log is full. */
struct site {
    int64_t id;
    uint64_t address; /* within the object file `name`, where line is 0 */
    uint64_t count, ticks, last; /* last: when it last ended */
    double owed; /* ticks that skipped iterations would have taken, by a flat projection */
    uint32_t name, line, stop_line;
    uint16_t kind, parent;
};

struct clock_pair {
    uint64_t ticks, nanoseconds;
};

struct lane {
    _Alignas(64) atomic_uint busy;
    uint32_t sites;
    uint64_t cut;             /* when the log first refused an event */
    struct clock_pair latest; /* with the header's pair, converts ticks to time */
    int32_t tid;
};

struct chunk {
    _Alignas(64) uint32_t lane;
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
    atomic_uint flags, lanes, chunks, name_bytes;
    atomic_uint largest_team, started_threads;
    atomic_uint fault;
    uint32_t fault_line, fault_name;
    uint32_t cpus; /* that a rank may run on */
};

struct trace {
    struct header header;
    _Alignas(256) struct lane lanes[MAX_LANES];
    char names[NAME_BYTES];
    struct site sites[MAX_LANES][MAX_SITES];
    _Alignas(16384) struct chunk chunks[MAX_CHUNKS];
};

_Static_assert(sizeof(struct event) == 40 && sizeof(struct site) == 64, "layout is shared");
_Static_assert(sizeof(struct lane) == 64 && sizeof(struct chunk) == 16384, "layout is shared");

#endif
