/* Plays a script through. Each thread has its own clock, and runs on until it has to wait for another. */
#include "replay.h"

#include <stdlib.h>

/* How far a thread has come with its current step. */
enum phase { FRESH, HAS_TURN, WOKEN };

/* A place in a list of steps: the thread's own, or that of an item which it took from a pool. */
struct frame {
    int32_t step, parts, part;
    struct frame *outer;
};

struct thread {
    double clock, step_began;
    enum phase phase;
    struct frame frame;
    struct thread *next_waiter;
};

/* A key is posted and awaited, or a lock; a barrier's is a pool too. All zero is its first state. */
struct key {
    double posted;
    struct thread *first_waiter, *last_waiter, *holder;
    int32_t missing_posts, lock_depth;
    int32_t items_left, next_item, next_part;
};

struct simulation {
    const struct script *script;
    const double *work;
    struct thread *threads;
    struct key *keys;
    struct thread **ready; /* a heap, earliest first */
    int32_t ready_count;
    struct piece *pieces;
    int64_t piece_count;
    bool failed;
};

static double later(double one, double other) { return one > other ? one : other; }

static bool precedes(const struct thread *one, const struct thread *other) {
    return one->clock < other->clock || (one->clock == other->clock && one < other);
}

static void wake(struct simulation *self, struct thread *thread, double time) {
    thread->clock = later(thread->clock, time);
    int32_t at = self->ready_count++;
    for (; at && precedes(thread, self->ready[(at - 1) / 2]); at = (at - 1) / 2)
        self->ready[at] = self->ready[(at - 1) / 2];
    self->ready[at] = thread;
}

static struct thread *take_earliest(struct simulation *self) {
    struct thread *earliest = self->ready[0], *last = self->ready[--self->ready_count];
    int32_t at = 0;
    for (int32_t child; (child = 2 * at + 1) < self->ready_count; at = child) {
        if (child + 1 < self->ready_count && precedes(self->ready[child + 1], self->ready[child])) child++;
        if (!precedes(self->ready[child], last)) break;
        self->ready[at] = self->ready[child];
    }
    self->ready[at] = last;
    return earliest;
}

/* Locks and pools serve whoever comes first, so threads that are behind catch up before one is used. */
static bool gives_way(struct simulation *self, struct thread *thread) {
    if (thread->phase != FRESH || !self->ready_count || self->ready[0]->clock >= thread->clock) return false;
    thread->phase = HAS_TURN;
    wake(self, thread, 0);
    return true;
}

static void enqueue(struct key *key, struct thread *thread) {
    thread->phase = WOKEN; /* by the time that it runs again */
    thread->next_waiter = NULL;
    if (key->first_waiter) key->last_waiter->next_waiter = thread;
    else key->first_waiter = thread;
    key->last_waiter = thread;
}

static struct thread *dequeue(struct key *key) {
    struct thread *thread = key->first_waiter;
    if (thread) key->first_waiter = thread->next_waiter;
    return thread;
}

static void post(struct simulation *self, struct key *key, double time) {
    key->posted = later(key->posted, time);
    if (--key->missing_posts) return;
    for (struct thread *thread; (thread = dequeue(key));) wake(self, thread, key->posted);
}

static bool lock(struct key *key, struct thread *thread) {
    if (key->holder && key->holder != thread) {
        enqueue(key, thread);
        return false;
    }
    key->holder = thread;
    key->lock_depth++;
    return true;
}

static void unlock(struct simulation *self, struct key *key, const struct thread *thread) {
    if (key->holder != thread || --key->lock_depth) return;
    if (!(key->holder = dequeue(key))) return;
    key->lock_depth = 1;
    wake(self, key->holder, thread->clock);
}

/* Enters the next part of a pool's next item. The thread comes back to the same step afterwards. */
static void take_item(struct simulation *self, struct key *pool, struct thread *thread) {
    struct frame *outer = malloc(sizeof *outer);
    if (!outer) {
        self->failed = true;
        return;
    }
    const struct item *item = &self->script->items[pool->next_item];
    *outer = thread->frame;
    thread->frame = (struct frame){item->first_step, item->parts, pool->next_part, outer};
    thread->phase = FRESH;
    if (++pool->next_part < item->parts) return;
    pool->next_part = 0;
    pool->next_item++;
    pool->items_left--;
}

static void leave_item(struct thread *thread) {
    struct frame *outer = thread->frame.outer;
    thread->frame = *outer;
    free(outer);
}

/* False if the thread has to wait, and comes back to this step. */
static bool perform(struct simulation *self, struct thread *thread, const struct step *step) {
    struct key *key = step->key == NONE ? NULL : &self->keys[step->key];
    if (thread->phase == FRESH) thread->step_began = thread->clock;
    switch (step->operation) {
    case WORK:
        thread->clock += self->work[step->row] / thread->frame.parts;
        break;
    case POST:
        if (!thread->frame.part) post(self, key, thread->clock);
        break;
    case AWAIT:
        if (key->missing_posts > 0) {
            enqueue(key, thread);
            return false;
        }
        thread->clock = later(thread->clock, key->posted);
        break;
    case LOCK:
        if (thread->phase != WOKEN && (gives_way(self, thread) || !lock(key, thread))) return false;
        break;
    case UNLOCK:
        if (gives_way(self, thread)) return false;
        unlock(self, key, thread);
        break;
    case DRAIN:
        if (!key->items_left) break;
        if (gives_way(self, thread)) return false;
        take_item(self, key, thread);
        return !self->failed;
    }
    if (step->row != NONE && thread->clock > thread->step_began) {
        if (self->pieces)
            self->pieces[self->piece_count] = (struct piece){
                thread->step_began, thread->clock, step->row, (int32_t)(thread - self->threads), step->operation == LOCK};
        self->piece_count++;
    }
    thread->phase = FRESH;
    thread->frame.step = step->next;
    return true;
}

/* Whether the thread reached its end. */
static bool resume(struct simulation *self, struct thread *thread) {
    for (;;) {
        if (thread->frame.step != NONE) {
            if (!perform(self, thread, &self->script->steps[thread->frame.step])) return false;
        } else if (thread->frame.outer) {
            leave_item(thread);
        } else {
            return true;
        }
    }
}

static int64_t simulate(struct simulation *self, double *span) {
    const struct script *script = self->script;
    for (const struct step *step = script->steps; step < script->steps + script->step_count; step++)
        if (step->operation == POST) self->keys[step->key].missing_posts++;
    for (int32_t item = 0; item < script->item_count; item++) {
        struct key *pool = &self->keys[script->items[item].pool];
        if (!pool->items_left++) pool->next_item = item;
    }
    for (int32_t number = 0; number < script->threads; number++) {
        self->threads[number].frame = (struct frame){.step = script->first_step[number], .parts = 1};
        wake(self, &self->threads[number], 0);
    }
    int32_t unfinished = script->threads;
    while (self->ready_count && !self->failed) unfinished -= resume(self, take_earliest(self));
    *span = 0;
    for (struct thread *thread = self->threads; thread < self->threads + script->threads; thread++) {
        *span = later(*span, thread->clock);
        while (thread->frame.outer) leave_item(thread);
    }
    return self->failed ? NO_MEMORY : unfinished ? BLOCKED : self->piece_count;
}

int64_t pascal_replay(const struct script *script, const double *work, struct piece *pieces, double *span) {
    struct simulation self = {.script = script, .work = work, .pieces = pieces};
    self.threads = calloc((size_t)script->threads + 1, sizeof *self.threads);
    self.ready = calloc((size_t)script->threads + 1, sizeof *self.ready);
    self.keys = calloc((size_t)script->keys + 1, sizeof *self.keys);
    int64_t result = self.threads && self.ready && self.keys ? simulate(&self, span) : NO_MEMORY;
    free(self.threads);
    free(self.ready);
    free(self.keys);
    return result;
}
