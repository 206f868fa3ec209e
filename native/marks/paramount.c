/* pascal_paramount: time the first iterations over all threads, then end the program. */
#include "runtime.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { MAX_LOOPS = 64, NAP_NS = 50000, FIRST_PATIENCE_NS = 100000000 };

/* Iterations begun and iterations in flight share one word, so that they change together. */
#define IN_FLIGHT 0xFFFull
#define BEGUN_SHIFT 12
#define CLOSED (1ull << 63)

atomic_bool pascal_lockstep;

static struct loop {
    _Alignas(64) atomic_long key; /* id + 1 */
    atomic_long limit;            /* iterations to time; 0 for all of them */
    atomic_long threads;
    atomic_ullong state;
    atomic_ullong patience;
} loops[MAX_LOOPS];

static void tell_supervisor(const char *what) {
    char name[32];
    snprintf(name, sizeof name, "%d.%s", pascal_trace->header.rank, what);
    if (pascal_trace->header.rank >= 0) pascal_announce(name);
}

static struct loop *find_loop(long id) {
    for (struct loop *loop = loops; loop < loops + MAX_LOOPS; loop++) {
        long key = atomic_load(&loop->key);
        if (!key && atomic_compare_exchange_strong(&loop->key, &key, id + 1)) {
            tell_supervisor("began");
            return loop;
        }
        if (key == id + 1) return loop;
    }
    return NULL;
}

static bool past_limit(const struct loop *loop, unsigned long long state) {
    long limit = atomic_load(&loop->limit), together = pascal_lockstep ? atomic_load(&loop->threads) : 1;
    limit = (limit + together - 1) / together * together;
    return limit && (long)((state & ~CLOSED) >> BEGUN_SHIFT) >= limit;
}

/* Returns this iteration's number. A thread that finds the count used up waits for the program to
 * end, but not for ever: an iteration in flight may need it, at a barrier or a lock. A rank never
 * waits, since other ranks may need its messages to reach their own count. */
static long take_ticket(struct loop *loop, bool *delayed) {
    uint64_t waiting_since = 0;
    for (;;) {
        unsigned long long state = atomic_load(&loop->state);
        bool may_run = pascal_trace->header.rank >= 0 || !past_limit(loop, state);
        if (!may_run && !(state & CLOSED)) {
            if (!waiting_since) waiting_since = pascal_nanoseconds();
            uint64_t patience = FIRST_PATIENCE_NS + atomic_load(&loop->patience);
            may_run = *delayed = pascal_nanoseconds() - waiting_since > patience;
            if (may_run) atomic_store(&loop->patience, 2 * patience);
        }
        if (!may_run) nanosleep(&(struct timespec){0, NAP_NS}, NULL);
        else if (atomic_compare_exchange_weak(&loop->state, &state, state + (1ull << BEGUN_SHIFT) + 1))
            return (long)((state & ~CLOSED) >> BEGUN_SHIFT);
    }
}

void _pascal_paramount(long id, long paramount, long total, int line, const char *file) {
    struct thread *self = pascal_thread();
    if (!self) return;
    pascal_settle(self, false);
    if (self->depth && self->frames[self->depth - 1].span.cached->id == id) {
        pascal_fault(ITERATION_NOT_STOPPED, id, line, file);
        return;
    }
    struct cached_site *cached = pascal_loop(self, PARAMOUNT, id, line, file);
    struct loop *loop = cached ? find_loop(id) : NULL;
    if (!loop) {
        pascal_fault(TOO_MANY_SITES, id, line, file);
        return;
    }
    if (!cached->pass || cached->total != total) {
        long count = pascal_paramount_count(id, paramount, total);
        if (paramount < 1 || total < 1) pascal_fault(BAD_COUNT, id, line, file);
        atomic_store(&loop->limit, count > 0 && count < total ? count : 0);
        if (!cached->pass) loop->threads++;
        pascal_begin_pass(self, cached, total);
    }
    bool delayed = false;
    long ticket = take_ticket(loop, &delayed);
    struct frame *frame = pascal_push(self, cached, line, file);
    if (!frame) {
        atomic_fetch_sub(&loop->state, 1);
    } else if (frame->span.event) {
        frame->span.event->iterations.first = ticket;
        frame->span.event->iterations.count = 1;
        frame->span.event->iterations.weight = delayed ? 0 : 1;
    }
}

void pascal_paramount_stopped(long id) {
    struct loop *loop = find_loop(id);
    unsigned long long state = atomic_fetch_sub(&loop->state, 1) - 1;
    bool others_finished = !(state & IN_FLIGHT) || pascal_trace->header.rank >= 0;
    if ((state & CLOSED) || !others_finished || !past_limit(loop, state)) return;
    if (!atomic_compare_exchange_strong(&loop->state, &state, state | CLOSED)) return;
    pascal_end_early();
    tell_supervisor("done");
}
