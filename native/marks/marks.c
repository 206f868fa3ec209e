/* Regions: pascal_start, pascal_stop, and each thread's stack of open ones. */
#include "runtime.h"

#include <string.h>

struct cached_site *pascal_mark(struct thread *self, enum kind kind, long id, int line, const char *file) {
    return pascal_site(self, kind, id, line, file, pascal_parent(self));
}

struct frame *pascal_push(struct thread *self, struct cached_site *cached, int line, const char *file) {
    if (UNLIKELY(self->depth == MAX_DEPTH)) {
        pascal_fault(TOO_DEEP, cached->id, line, file);
        return NULL;
    }
    struct frame *frame = &self->frames[self->depth++];
    frame->reentered = 0;
    frame->weight = 1;
    frame->span.cached = cached;
    frame->span.start = pascal_now(self);
    /* Logging an entry costs more than timing it, which a very short region would feel. */
    if (UNLIKELY(cached->opened == LOGGED_SHORT_ENTRIES) && cached->kind == REGION &&
        cached->site->ticks < LOGGED_SHORT_ENTRIES * SHORT_ENTRY_TICKS)
        cached->opened = LOGGED_ENTRIES;
    bool enough = cached->kind == REGION && cached->opened >= LOGGED_ENTRIES;
    frame->span.event = enough ? NULL : pascal_log(self, cached, frame->span.start);
    return frame;
}

static inline struct frame *find_open(struct thread *self, long id) {
    for (unsigned depth = self->depth; depth-- > 0;)
        if (self->frames[depth].span.cached->id == id) return &self->frames[depth];
    return NULL;
}

static inline void pop(struct thread *self, struct frame *frame) {
    struct frame *top = &self->frames[--self->depth];
    if (UNLIKELY(frame != top)) memmove(frame, frame + 1, (size_t)(top - frame) * sizeof *frame);
}

static inline void end_frame(struct frame *frame, uint64_t now) {
    if (frame->weight > 1)
        frame->span.cached->site->skipped_ticks += (double)(now - frame->span.start) * (frame->weight - 1);
    pascal_end_at(&frame->span, now);
}

/* Takes the gate back from its loop. A block of tiny iterations stays open between them, and ends
 * here. Unless the thread comes straight from it (`prompt`), its end is left for the reader to infer. */
void pascal_settle(struct thread *self, bool prompt) {
    struct _pascal_gate *gate = &_pascal_gate;
    struct cached_site *loop = self->gated;
    if (!loop) return;
    loop->last = gate->next - 1;
    struct frame *frame = gate->run && !gate->open ? find_open(self, loop->id) : NULL;
    if (frame) {
        if (prompt) end_frame(frame, pascal_now(self));
        pop(self, frame);
    }
    self->gated = NULL;
    gate->end = gate->next = 0;
    gate->run = gate->open = 0;
}

void _pascal_start(long id, int line, const char *file) {
    struct thread *self = pascal_thread();
    if (!self) return;
    if (UNLIKELY(_pascal_gate.run && !_pascal_gate.open)) pascal_settle(self, false);
    struct frame *open = find_open(self, id);
    if (UNLIKELY(open)) { /* recursion: the outermost entry covers it */
        open->reentered++;
        return;
    }
    struct cached_site *cached = pascal_mark(self, REGION, id, line, file);
    if (cached) pascal_push(self, cached, line, file);
}

void _pascal_stop(long id, int line, const char *file) {
    struct thread *self = pascal_thread();
    if (!self) return;
    if (UNLIKELY(_pascal_gate.run)) {
        if (_pascal_gate.open && _pascal_gate.id == id) { /* a caller without the inline mark */
            _pascal_gate.open = 0;
            return;
        }
        if (!_pascal_gate.open) pascal_settle(self, false);
    }
    struct frame *frame = find_open(self, id);
    if (UNLIKELY(!frame)) {
        pascal_fault(STOP_WITHOUT_START, id, line, file);
        return;
    }
    if (UNLIKELY(frame->reentered)) {
        frame->reentered--;
        return;
    }
    struct cached_site *cached = frame->span.cached;
    cached->site->stop_line = (uint32_t)line;
    end_frame(frame, pascal_now(self));
    pop(self, frame);
    if (UNLIKELY(cached->kind == PARAMOUNT)) pascal_paramount_stopped(id);
}

static struct span program;

/* A Python kernel under MPI begins twice, and the later one counts. */
void pascal_program_begin(void) {
    pascal_pauses->sleep_at_risk = 0; /* What came before is not timed. */
    pascal_pauses->interruptible = 0;
    struct thread *self = pascal_thread();
    if (self) pascal_queueing_restart();
    if (self && program.cached && program.event) program.event->start = program.start = pascal_now(self);
    else if (self) program = pascal_begin(self, PROGRAM, NULL, 0);
    if (self) pascal_progress_start(true);
}

void pascal_program_end(void) {
    struct thread *self = pascal_thread();
    if (!self) return;
    pascal_progress_stop();
    self->next_upkeep = 0;
    pascal_end(self, &program);
    pascal_queueing_end();
}
