/* What the parts of the runtime share. Not for programs: they include pascalops.h. */
#ifndef PASCAL_RUNTIME_H
#define PASCAL_RUNTIME_H

#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stddef.h>
#include <time.h>

#include "pascalops.h"
#include "pauses.h"
#include "trace.h"

#define EXPORT __attribute__((visibility("default")))
#define THREAD_LOCAL __thread __attribute__((tls_model("initial-exec")))
#define CALLER __builtin_extract_return_addr(__builtin_return_address(0))
#define STACK_SAMPLE_SIGNAL (SIGRTMAX - 3)
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)

/* Whose code a site is in, where that changes what its calls mean. */
enum owner { USER, OPENMP_RUNTIME, INTERPRETER, BINDING };

/* An entry of a thread's site cache: its private state for one site. */
struct cached_site {
    const void *place; /* file name, or code address */
    long id;
    uint32_t kind, parent, line, number; /* number counts from 1; 0 is "no site" */
    enum owner owner;
    struct site *site;
    uint64_t opened;
    struct cached_site *loop; /* of a PASS: the mark that stands for all with this id */
    struct event *pass; /* loops only, from here on */
    struct event unlogged_pass;
    long last, total;
    long first; /* a step loop's, in this pass */
    int direction;
    unsigned epoch;
};

/* Something that has begun and not ended. */
struct span {
    struct cached_site *cached;
    struct event *event; /* NULL where the log had no room */
    uint64_t start;
};

struct frame {
    struct span span;
    unsigned reentered;
    float weight;
    unsigned long long unlogged_count;
};

struct thread {
    struct thread_record *record;
    struct site *sites;
    struct chunk *chunk;
    uint64_t next_upkeep;
    unsigned depth;
    unsigned muted; /* inside a call that is recorded as a whole */
    unsigned epoch; /* changes wherever a loop cannot still be running */
    unsigned team;
    bool self_scheduled;
    uint64_t salt;       /* the same on all threads of a team; varies the sample between entries */
    struct cached_site *gated; /* the loop that the gate answers for */
    struct stall_check {
        long switches, sleeps; /* context switches, plus one; and those that it asked for */
        long long queued;      /* nanoseconds, as is the next */
        uint64_t off_cpu;
    } checked;
    struct frame frames[MAX_DEPTH];
    struct cached_site *site_index[2 * MAX_SITES];
    struct cached_site site_cache[MAX_SITES];
    uint64_t created; /* nanoseconds; 0 if that was not seen */
};

/* Progress points (progress.c). */
enum point_kind {
    REGION_ENTRY = 1,
    REGION_EXIT,
    TEAM_BARRIER,
    THREAD_BARRIER,
    MPI_MESSAGE,
    ITERATIONS,
    MPI_COLLECTIVE,
    TASKS_FINISHED, /* From here on they are items, which any thread counts at any place. */
    LOCKS_TAKEN,
    BYTES_READ,
    BYTES_WRITTEN,
    CLOCK_READINGS,
    POINT_KINDS,
};

/* Iterations of a self-scheduled loop that one thread has finished. */
struct batch {
    uint64_t iterations, chunk_ticks;
    bool shrinking;
};

/* The hooks and the MPI layer use these. */
#pragma GCC visibility push(default)

extern struct trace *pascal_trace; /* NULL unless pytest-pascal started this process */
extern char pascal_folder[3900];   /* of the run's traces */
extern struct pauses *pascal_pauses; /* never NULL */
extern bool pascal_counts_cycles;
extern bool pascal_takes_looks;   /* stack samples, in a profile run */
extern bool pascal_checks_spins;  /* in a replay run, with the same signal */
extern bool pascal_records_calls; /* false: hooks only count threads and ranks */
extern atomic_bool pascal_lockstep; /* threads meet at a barrier inside pascal_paramount's iterations */
extern THREAD_LOCAL struct thread *pascal_self;

int pascal_abi(void);
void pascal_attach(void);
void pascal_follow_environment(void);
struct thread *pascal_enrol(void);
uint64_t pascal_upkeep(struct thread *self, uint64_t now);
struct event *pascal_next_chunk(struct thread *self, bool essential, uint64_t now);
/* Adds a site to the thread's cache. */
struct cached_site *pascal_new_probe(struct thread *self, struct cached_site **slot, enum kind kind, long id,
                                     int line, const void *place, uint32_t parent);
enum owner pascal_owner(const void *address);
void pascal_fault(enum fault fault, long id, int line, const char *file);
void pascal_settle(struct thread *self, bool prompt);
long long pascal_queued(void); /* nanoseconds that this thread has waited for a CPU, or -1 */
void pascal_stop_recording_stalls(void);
void pascal_record_exit(void);
/* NULL on failure. A file that it creates is sparse, and must not exist yet. */
void *pascal_map_file(const char *path, size_t size, bool creates);
void pascal_announce(const char *name);
void pascal_program_begin(void);
void pascal_program_end(void);

extern bool pascal_counts_points, pascal_counts_items;
extern int (*pascal_read_clock)(clockid_t, struct timespec *); /* passes the hooks by */
extern void (*pascal_before_exit)(void); /* for hooks that have something to write */
/* Whether the run is to end here. */
bool pascal_pass_point(enum point_kind kind, const void *code, const struct batch *batch);
void pascal_count_items(enum point_kind kind, uint64_t amount, const void *code);
bool pascal_is_in_window(void);
void pascal_close_window(void);
_Noreturn void pascal_end_at_point(void);

#pragma GCC visibility pop

void pascal_clock_start(void);
void pascal_queueing_restart(void);
void pascal_queueing_leave(const struct thread *self);
void pascal_queueing_end(void);
void pascal_plan_read(void);
void pascal_progress_start(bool at_program);
void pascal_progress_stop(void);
uint64_t pascal_locate(const void *address, char *path, size_t size);
void pascal_paramount_stopped(long id);
struct frame *pascal_push(struct thread *self, struct cached_site *cached, int line, const char *file);
struct cached_site *pascal_mark(struct thread *self, enum kind kind, long id, int line, const char *file);
struct cached_site *pascal_loop(struct thread *self, enum kind kind, long id, int line, const char *file);
void pascal_begin_pass(struct thread *self, struct cached_site *loop, long total);
void pascal_end_early(void);

/* How much of a loop runs. A pure function of the environment and its arguments, so every thread
 * and rank gets the same answer without talking to the others. */
struct loop_plan {
    double rate;
    int shift; /* iterations are picked and timed in blocks of 2^shift */
};
struct pick {
    long start, end; /* the first run of picked iterations that ends after i */
    float weight;    /* iterations that each of them stands for */
};
struct loop_plan pascal_plan(long id, long total);
struct pick pascal_pick(struct loop_plan plan, long i, long total, uint64_t salt);
long pascal_prefix(double rate, long total);
long pascal_paramount_count(long id, long own, long total);

static inline uint64_t monotonic_nanoseconds(void) {
    struct timespec now;
    pascal_read_clock(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000u + (uint64_t)now.tv_nsec;
}

/* Both of the runtime's clocks stand still while the run is paused. */
static inline uint64_t pascal_nanoseconds(void) {
    return without_pauses(&pascal_pauses->nanoseconds, monotonic_nanoseconds);
}

#if defined(__x86_64__)
static inline uint64_t cycle_counter(void) { return __builtin_ia32_rdtsc(); }
#endif

static inline uint64_t pascal_ticks(void) {
#if defined(__x86_64__)
    if (__builtin_expect(pascal_counts_cycles, 1)) return without_pauses(&pascal_pauses->ticks, cycle_counter);
#endif
    return pascal_nanoseconds();
}

static inline uint64_t pascal_now(struct thread *self) {
    uint64_t now = pascal_ticks();
    return UNLIKELY(now >= self->next_upkeep) ? pascal_upkeep(self, now) : now;
}

static inline void progress_point(enum point_kind kind, const void *code) {
    if (UNLIKELY(pascal_counts_points) && pascal_pass_point(kind, code, NULL)) pascal_end_at_point();
}

static inline void progress_item(enum point_kind kind, uint64_t amount, const void *code) {
    if (UNLIKELY(pascal_counts_items)) pascal_count_items(kind, amount, code);
}

/* Whether this call changed the thread's signal mask. */
static inline bool pascal_mask_stack_samples(int how) {
    sigset_t set, before;
    sigemptyset(&set);
    sigaddset(&set, STACK_SAMPLE_SIGNAL);
    pthread_sigmask(how, &set, &before);
    return sigismember(&before, STACK_SAMPLE_SIGNAL) != (how == SIG_BLOCK);
}

/* Round calls that a signal would interrupt (hooks/blocking_calls.c). */
static inline bool pascal_hold_stack_samples(void) {
    return UNLIKELY(pascal_takes_looks || pascal_checks_spins) && pascal_mask_stack_samples(SIG_BLOCK);
}

static inline void pascal_release_stack_samples(bool held) {
    if (UNLIKELY(held)) pascal_mask_stack_samples(SIG_UNBLOCK);
}

static inline void pascal_raise(atomic_uint *maximum, unsigned value) {
    unsigned seen = atomic_load_explicit(maximum, memory_order_relaxed);
    while (seen < value && !atomic_compare_exchange_weak(maximum, &seen, value)) {}
}

/* The calling thread's state, or NULL where nothing is being recorded. */
static inline struct thread *pascal_thread(void) {
    struct thread *self = pascal_self;
    return self || !pascal_trace ? self : pascal_enrol();
}

/* The same for hooks, which stay out of each other's calls. */
static inline struct thread *pascal_hooked_thread(void) {
    struct thread *self = pascal_records_calls ? pascal_thread() : NULL;
    return self && !self->muted ? self : NULL;
}

/* `place` is a file name where `line` is set, and a code address where it is 0. */
static inline struct cached_site *pascal_site(struct thread *self, enum kind kind, long id, int line,
                                         const void *place, uint32_t parent) {
    uint64_t key = (uintptr_t)place + (uint64_t)id * 977 + (uint64_t)line * 8191 + parent * 131071u + kind;
    for (size_t at = (key * 0x9E3779B97F4A7C15ull) >> 52;; at = (at + 1) % (2 * MAX_SITES)) {
        struct cached_site *cached = self->site_index[at];
        if (UNLIKELY(!cached)) return pascal_new_probe(self, &self->site_index[at], kind, id, line, place, parent);
        if (cached->place == place && cached->id == id && cached->line == (uint32_t)line &&
            cached->kind == (uint32_t)kind && cached->parent == parent)
            return cached;
    }
}

static inline uint32_t pascal_parent(const struct thread *self) {
    return self->depth ? self->frames[self->depth - 1].span.cached->number : 0;
}

/* A site's first events are always logged, so that a late outer region is never lost. */
static inline struct event *pascal_log(struct thread *self, struct cached_site *cached, uint64_t now) {
    struct chunk *chunk = self->chunk;
    bool essential = cached->opened++ < 4 || (cached->kind >= SAMPLE && cached->kind <= PROGRAM);
    if (UNLIKELY(self->record->cut) && !essential) return NULL;
    struct event *event = chunk && chunk->used < CHUNK_EVENTS ? &chunk->events[chunk->used++]
                                                              : pascal_next_chunk(self, essential, now);
    if (event) {
        event->start = now;
        event->site = cached->number;
    }
    return event;
}

static inline struct span pascal_begin_at(struct thread *self, struct cached_site *cached, uint64_t now,
                                          int64_t subject) {
    if (!cached) return (struct span){0};
    struct span span = {cached, pascal_log(self, cached, now), now};
    if (span.event) span.event->subject = subject;
    return span;
}

static inline struct span pascal_begin(struct thread *self, enum kind kind, const void *address, int64_t subject) {
    struct cached_site *cached = pascal_site(self, kind, 0, 0, address, 0);
    return pascal_begin_at(self, cached, pascal_now(self), subject);
}

static inline void pascal_end_at(struct span *span, uint64_t now) {
    if (!span->cached) return;
    span->cached->site->count++;
    span->cached->site->last = now;
    span->cached->site->ticks += now - span->start;
    if (span->event) span->event->stop = now;
    span->cached = NULL;
}

static inline void pascal_end(struct thread *self, struct span *span) {
    if (span->cached) pascal_end_at(span, pascal_now(self));
}

#endif
