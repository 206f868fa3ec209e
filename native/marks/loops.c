/* pascal_sample and pascal_step, for the iterations that the gate does not answer. */
#include "runtime.h"

#include <limits.h>

static void set_gate(long id, long total, long i, long end, unsigned long long *count, int run) {
    _pascal_gate = (struct _pascal_gate){id, total, i + 1, end, count, run, run};
}

static int run_unrecorded(long id, long i, long total) {
    static THREAD_LOCAL unsigned long long ignored;
    if (i < LONG_MAX) set_gate(id, total, i, LONG_MAX, &ignored, 1);
    return 1;
}

/* A loop is known by its id alone: an optimiser may copy its mark to several addresses. */
struct cached_site *pascal_loop(struct thread *self, enum kind kind, long id, int line, const char *file) {
    if (id < 0) pascal_fault(NEGATIVE_ID, id, line, file);
    struct cached_site *pass = pascal_site(self, PASS, id, 0, NULL, 0);
    if (!pass) return NULL;
    if (!pass->loop || pass->loop->kind != (uint32_t)kind || pass->loop->parent != pascal_parent(self))
        pass->loop = pascal_mark(self, kind, id, line, file);
    return pass->loop;
}

void pascal_begin_pass(struct thread *self, struct cached_site *loop, long total) {
    struct cached_site *cached = pascal_site(self, PASS, loop->id, 0, NULL, 0);
    struct span span = pascal_begin_at(self, cached, pascal_now(self), total);
    loop->pass = span.event ? span.event : &loop->unlogged_pass;
    loop->pass->pass.team = self->team | (self->self_scheduled ? PASS_DYNAMIC : 0);
    loop->pass->stop = span.start;
    loop->total = total;
    loop->epoch = self->epoch;
    loop->direction = 0;
}

/* A thread has entered the loop anew when its indices turn round. */
static bool continues(const struct thread *self, const struct cached_site *loop, long i, long total) {
    if (!loop->pass || loop->total != total || i == loop->last) return false;
    if (loop->kind == STEP) return i > loop->last ? loop->direction >= 0 : loop->direction <= 0 && i == loop->last - 1;
    return loop->epoch == self->epoch && loop->direction != (i > loop->last ? -1 : 1);
}

static struct cached_site *enter(struct thread *self, enum kind kind, long id, long i, long total, int line,
                           const char *file) {
    const struct _pascal_gate *gate = &_pascal_gate;
    struct cached_site *gated = self->gated;
    if (gated && gate->next - 1 > gated->last) gated->direction = 1;
    pascal_settle(self, gated && gated->id == id && gate->total == total && i >= gate->next);
    for (unsigned depth = 0; depth < self->depth; depth++) {
        if (self->frames[depth].span.cached->id != id) continue;
        pascal_fault(ITERATION_NOT_STOPPED, id, line, file);
        return NULL;
    }
    struct cached_site *loop = pascal_loop(self, kind, id, line, file);
    if (!loop) return NULL;
    if (continues(self, loop, i, total)) loop->direction = i > loop->last ? 1 : -1;
    else pascal_begin_pass(self, loop, total), loop->first = i;
    loop->last = i;
    return loop;
}

static int skip(struct thread *self, struct cached_site *loop, long i, long end) {
    loop->pass->pass.skipped++;
    set_gate(loop->id, loop->total, i, end, &loop->pass->pass.skipped, 0);
    self->gated = loop;
    return 0;
}

static struct frame *run(struct thread *self, struct cached_site *loop, long i, float weight) {
    struct frame *frame = pascal_push(self, loop, (int)loop->line, loop->place);
    if (!frame) return NULL;
    frame->weight = weight;
    struct event *event = frame->span.event;
    if (event) {
        event->iterations.first = i;
        event->iterations.count = 1;
        event->iterations.weight = weight;
    }
    return frame;
}

/* A block's last iteration joins the open block, but stops it for real. */
static bool ends_open_block(struct thread *self, long id, long i, long total) {
    struct _pascal_gate *gate = &_pascal_gate;
    if (!self->gated || !gate->run || gate->open) return false;
    if (gate->id != id || gate->total != total || i != gate->end || i < gate->next) return false;
    ++*gate->count;
    gate->next = i + 1;
    gate->run = 0;
    return true;
}

int _pascal_sample(long id, long i, long total, int line, const char *file) {
    struct thread *self = pascal_thread();
    if (!self) return run_unrecorded(id, i, total);
    if (ends_open_block(self, id, i, total)) return 1;
    struct cached_site *loop = enter(self, SAMPLE, id, i, total, line, file);
    if (!loop) return 1;
    if (i < 0 || i >= total) { /* a wrong total: the reader reports it */
        run(self, loop, i, 1);
        return 1;
    }
    struct pick pick = pascal_pick(pascal_plan(id, total), i, total, self->salt);
    if (i < pick.start) return skip(self, loop, i, pick.start);
    struct frame *frame = run(self, loop, i, pick.weight);
    if (frame && i + 1 < pick.end) {
        struct event *event = frame->span.event;
        set_gate(id, total, i, pick.end - 1, event ? &event->iterations.count : &frame->unlogged_count, 1);
        self->gated = loop;
    }
    return 1;
}

int _pascal_step(long id, long i, long total, int line, const char *file) {
    struct thread *self = pascal_thread();
    if (!self) return run_unrecorded(id, i, total);
    struct cached_site *loop = enter(self, STEP, id, i, total, line, file);
    if (!loop) return 1;
    /* Steps count from the first that is met, as after a restart. Numbering them from 1 changes nothing. */
    bool down = loop->direction < 0;
    long origin = down || (loop->first > 1 && loop->first <= total) ? loop->first : 0;
    long step = down ? origin - i : i - origin, steps = down ? origin + (origin < total) : total - origin;
    long prefix = pascal_prefix(pascal_plan(id, total).rate, steps);
    loop->pass->pass.total = steps;
    /* Steps past the declared total run, or a loop that waits for convergence would never end. */
    if (step < prefix || step >= steps) {
        run(self, loop, step, step < prefix && prefix > 0 ? (float)steps / (float)prefix : 1);
        return 1;
    }
    /* The last step comes back here, which shows what the skipped ones cost. */
    loop->pass->stop = pascal_now(self);
    return skip(self, loop, i, down ? i : total - 1);
}
