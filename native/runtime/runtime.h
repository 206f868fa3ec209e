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
#include "trace.h"

#define EXPORT __attribute__((visibility("default")))
#define THREAD_LOCAL __thread __attribute__((tls_model("initial-exec")))
#define CALLER __builtin_extract_return_addr(__builtin_return_address(0))
#define LOOK_SIGNAL (SIGRTMAX - 3)
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)

/* Whose code a site is in, where that changes what its calls mean. */
enum owner { USER, OPENMP_RUNTIME, INTERPRETER, BINDING };

/* A thread's private state for one site. */
struct probe {
    const void *place; /* file name, or code address */
    long id;
    uint32_t kind, parent, line, number; /* number counts from 1; 0 is "no site" */
    enum owner owner;
    struct site *site;
    uint64_t opened;
    struct probe *loop; /* of a PASS: the mark that stands for all with this id */
    struct event *pass; /* loops only, from here on */
    struct event unlogged_pass;
    long last, total;
    int direction;
    unsigned epoch;
};

/* Something that has begun and not ended. */
struct span {
    struct probe *probe;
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
    struct lane *lane;
    struct site *sites;
    struct chunk *chunk;
    uint64_t next_upkeep;
    unsigned depth;
    unsigned muted; /* inside a call that is recorded as a whole */
    unsigned epoch; /* changes wherever a loop cannot still be running */
    unsigned team;
    bool self_scheduled;
    uint64_t salt;       /* the same on all threads of a team; varies the sample between entries */
    struct probe *gated; /* the loop that the gate answers for */
    int schedstat;
    uint64_t stalled;
    struct frame frames[MAX_DEPTH];
    struct probe *index[2 * MAX_SITES];
    struct probe probes[MAX_SITES];
};

#pragma GCC visibility push(default)

extern struct trace *pascal_trace; /* NULL unless pytest-pascal started this process */
extern char pascal_folder[3900];   /* of the run's traces */
extern bool pascal_counts_cycles, pascal_takes_looks;
extern bool pascal_records_calls; /* false: hooks only count threads and ranks */
extern atomic_bool pascal_lockstep; /* threads meet at a barrier inside pascal_paramount's iterations */
extern THREAD_LOCAL struct thread *pascal_self;

int pascal_abi(void);
void pascal_attach(void);
struct thread *pascal_enrol(void);
void pascal_upkeep(struct thread *self, uint64_t now);
struct event *pascal_next_chunk(struct thread *self, bool essential, uint64_t now);
struct probe *pascal_new_probe(struct thread *self, struct probe **slot, enum kind kind, long id,
                               int line, const void *place, uint32_t parent);
enum owner pascal_owner(const void *address);
void pascal_fault(enum fault fault, long id, int line, const char *file);
void pascal_settle(struct thread *self, bool prompt);
void pascal_record_exit(void);
void pascal_program_begin(void);
void pascal_program_end(void);

#pragma GCC visibility pop

void pascal_clock_start(void);
void pascal_queueing_restart(void);
void pascal_queueing_leave(const struct lane *lane);
void pascal_queueing_end(void);
void pascal_plan_read(void);
void pascal_paramount_stopped(long id);
struct frame *pascal_push(struct thread *self, struct probe *probe, int line, const char *file);
struct probe *pascal_mark(struct thread *self, enum kind kind, long id, int line, const char *file);
struct probe *pascal_loop(struct thread *self, enum kind kind, long id, int line, const char *file);
void pascal_begin_pass(struct thread *self, struct probe *loop, long total);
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

static inline uint64_t pascal_nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000u + (uint64_t)now.tv_nsec;
}

static inline uint64_t pascal_ticks(void) {
#if defined(__x86_64__)
    if (__builtin_expect(pascal_counts_cycles, 1)) return __builtin_ia32_rdtsc();
#endif
    return pascal_nanoseconds();
}

static inline uint64_t pascal_now(struct thread *self) {
    uint64_t now = pascal_ticks();
    if (UNLIKELY(now >= self->next_upkeep)) pascal_upkeep(self, now);
    return now;
}

/* Whether this call changed the thread's signal mask. */
static inline bool pascal_mask_looks(int how) {
    sigset_t set, before;
    sigemptyset(&set);
    sigaddset(&set, LOOK_SIGNAL);
    pthread_sigmask(how, &set, &before);
    return sigismember(&before, LOOK_SIGNAL) != (how == SIG_BLOCK);
}

/* Round calls that a signal would interrupt (looks.c). */
static inline bool pascal_hold_looks(void) { return UNLIKELY(pascal_takes_looks) && pascal_mask_looks(SIG_BLOCK); }

static inline void pascal_release_looks(bool held) {
    if (UNLIKELY(held)) pascal_mask_looks(SIG_UNBLOCK);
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
static inline struct probe *pascal_probe(struct thread *self, enum kind kind, long id, int line,
                                         const void *place, uint32_t parent) {
    uint64_t key = (uintptr_t)place + (uint64_t)id * 977 + (uint64_t)line * 8191 + parent * 131071u + kind;
    for (size_t at = (key * 0x9E3779B97F4A7C15ull) >> 52;; at = (at + 1) % (2 * MAX_SITES)) {
        struct probe *probe = self->index[at];
        if (UNLIKELY(!probe)) return pascal_new_probe(self, &self->index[at], kind, id, line, place, parent);
        if (probe->place == place && probe->id == id && probe->line == (uint32_t)line &&
            probe->kind == (uint32_t)kind && probe->parent == parent)
            return probe;
    }
}

static inline uint32_t pascal_parent(const struct thread *self) {
    return self->depth ? self->frames[self->depth - 1].span.probe->number : 0;
}

/* A site's first events are always logged, so that a late outer region is never lost. */
static inline struct event *pascal_log(struct thread *self, struct probe *probe, uint64_t now) {
    struct chunk *chunk = self->chunk;
    bool essential = probe->opened++ < 4 || (probe->kind >= SAMPLE && probe->kind <= PROGRAM);
    if (UNLIKELY(self->lane->cut) && !essential) return NULL;
    struct event *event = chunk && chunk->used < CHUNK_EVENTS ? &chunk->events[chunk->used++]
                                                              : pascal_next_chunk(self, essential, now);
    if (event) {
        event->start = now;
        event->site = probe->number;
    }
    return event;
}

static inline struct span pascal_begin_at(struct thread *self, struct probe *probe, uint64_t now,
                                          int64_t a, uint64_t b) {
    if (!probe) return (struct span){0};
    struct span span = {probe, pascal_log(self, probe, now), now};
    if (span.event) {
        span.event->a = a;
        span.event->b = b;
    }
    return span;
}

static inline struct span pascal_begin(struct thread *self, enum kind kind, const void *address,
                                       int64_t a, uint64_t b) {
    struct probe *probe = pascal_probe(self, kind, 0, 0, address, 0);
    return pascal_begin_at(self, probe, pascal_now(self), a, b);
}

static inline void pascal_end_at(struct span *span, uint64_t now) {
    if (!span->probe) return;
    span->probe->site->count++;
    span->probe->site->last = now;
    span->probe->site->ticks += now - span->start;
    if (span->event) span->event->stop = now;
    span->probe = NULL;
}

static inline void pascal_end(struct thread *self, struct span *span) {
    if (span->probe) pascal_end_at(span, pascal_now(self));
}

#endif
