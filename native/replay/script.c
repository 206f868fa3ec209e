/* Turns each thread's rows into a list of steps. Chunks and tasks get lists of their own, in pools. */
#include "replay.h"

#include <math.h>
#include <stdlib.h>

enum {
    STEPS_PER_ROW = 7, /* at most: a wait, three for a barrier, a post, another wait, and work */
    FIRST_SLOTS = 1024,
};

/* What a key stands for, within a scope: a process, or for a round, its team or barrier. */
enum space { TEAM = 1, OWN_BARRIER, ROUND, MUTEX, LOOSE_WORK };

struct name {
    int64_t value;
    int32_t scope;
    enum space space;
    int32_t thread, passed; /* of a team or a barrier: how often the thread being walked has passed it */
};

struct list {
    int32_t first, last;
};

struct builder {
    const struct recording *recording;
    struct script *script;
    struct name *names; /* a name's key is its position, after the recording's own keys */
    int32_t name_count;
    int32_t *slots; /* a hash table of positions in `names`, plus one */
    size_t slot_count;
    int32_t *opening_row; /* of each event */
    struct list *outer_lists;
    int32_t *outer_teams;
    bool failed;
};

/* One thread's progress through its rows. */
struct walk {
    int32_t thread, process;
    int32_t team; /* that it is in, or last was: tasks also run while a team closes */
    struct list list;
    int32_t list_depth, team_depth;
};

static int32_t *slot_of(const struct builder *self, enum space space, int32_t scope, int64_t value) {
    const uint64_t golden = 0x9E3779B97F4A7C15u; /* Fibonacci hashing */
    uint64_t hash = ((uint64_t)value * golden + ((uint64_t)scope << 3 | space)) * golden;
    for (size_t at = hash >> 32;; at++) {
        int32_t *slot = &self->slots[at & (self->slot_count - 1)];
        if (!*slot) return slot;
        const struct name *name = &self->names[*slot - 1];
        if (name->space == space && name->scope == scope && name->value == value) return slot;
    }
}

/* Keeps the table at most half full. */
static bool grow_names(struct builder *self) {
    size_t count = self->slot_count ? 4 * self->slot_count : FIRST_SLOTS;
    struct name *names = realloc(self->names, count / 2 * sizeof *names);
    if (!names) return false;
    self->names = names;
    int32_t *slots = calloc(count, sizeof *slots);
    if (!slots) return false;
    free(self->slots);
    self->slots = slots;
    self->slot_count = count;
    for (int32_t n = 0; n < self->name_count; n++)
        *slot_of(self, names[n].space, names[n].scope, names[n].value) = n + 1;
    return true;
}

static int32_t name_of(struct builder *self, enum space space, int32_t scope, int64_t value) {
    if ((size_t)self->name_count == self->slot_count / 2 && !grow_names(self)) {
        self->failed = true;
        return 0;
    }
    int32_t *slot = slot_of(self, space, scope, value);
    if (!*slot) {
        self->names[self->name_count] = (struct name){value, scope, space, NONE, 0};
        *slot = ++self->name_count;
    }
    return *slot - 1;
}

static int32_t key_of(struct builder *self, enum space space, int32_t scope, int64_t value) {
    return self->recording->keys + name_of(self, space, scope, value);
}

/* The key of the thread's next passing of a barrier, which is also the pool of the work before it. */
static int32_t next_round(struct builder *self, const struct walk *walk, int32_t barrier) {
    struct name *name = &self->names[barrier];
    if (name->thread != walk->thread) name->passed = 0;
    name->thread = walk->thread;
    return name->passed ? key_of(self, ROUND, barrier, name->passed) : self->recording->keys + barrier;
}

static int32_t new_step(struct script *script, enum operation operation, int32_t key, int32_t row, int32_t next) {
    script->steps[script->step_count] = (struct step){operation, key, row, next};
    return script->step_count++;
}

static void add(struct builder *self, struct walk *walk, enum operation operation, int32_t key, int32_t row) {
    int32_t step = new_step(self->script, operation, key, row, NONE);
    if (walk->list.last == NONE) walk->list.first = step;
    else self->script->steps[walk->list.last].next = step;
    walk->list.last = step;
}

static void begin_item(struct builder *self, struct walk *walk) {
    self->outer_lists[walk->list_depth++] = walk->list;
    walk->list = (struct list){NONE, NONE};
}

static void end_item(struct builder *self, struct walk *walk, int32_t event) {
    struct script *script = self->script;
    if (!walk->list_depth) return;
    bool loose = walk->team == NONE;
    int32_t pool = loose ? key_of(self, LOOSE_WORK, walk->process, 0) : next_round(self, walk, walk->team);
    int32_t number = script->item_count++;
    script->items[number] = (struct item){self->recording->start[event], pool, walk->list.first,
                                          self->recording->parts[event], number};
    walk->list = self->outer_lists[--walk->list_depth];
    bool draining = walk->list.last != NONE && script->steps[walk->list.last].operation == DRAIN;
    if (loose && !walk->list_depth && !draining) add(self, walk, DRAIN, pool, NONE);
}

static void join_team(struct builder *self, struct walk *walk, int64_t serial, bool nested) {
    self->outer_teams[walk->team_depth++] = nested ? walk->team : NONE;
    walk->team = name_of(self, TEAM, walk->process, serial);
}

static void leave_team(struct builder *self, struct walk *walk) {
    if (!walk->team_depth) return;
    add(self, walk, DRAIN, next_round(self, walk, walk->team), NONE);
    int32_t outer = self->outer_teams[--walk->team_depth];
    if (outer != NONE) walk->team = outer;
}

static void pass_barrier(struct builder *self, struct walk *walk, int64_t object, int32_t row) {
    int32_t barrier = object ? name_of(self, OWN_BARRIER, walk->process, object) : walk->team;
    if (barrier == NONE) return;
    int32_t key = next_round(self, walk, barrier);
    add(self, walk, DRAIN, key, NONE);
    add(self, walk, POST, key, NONE);
    add(self, walk, AWAIT, key, row);
    self->names[barrier].passed++;
}

static void add_edge(struct builder *self, struct walk *walk, int32_t row, int32_t event) {
    const struct recording *in = self->recording;
    bool opens = in->opens[row];
    if (opens) self->opening_row[event] = row;
    if (opens && in->wait_at_start[event] != NONE) add(self, walk, AWAIT, in->wait_at_start[event], NONE);
    switch (in->role[event]) {
    case POOLED:
        if (opens) begin_item(self, walk);
        else end_item(self, walk, event);
        break;
    case MEMBER:
    case NESTED_MEMBER:
        if (opens) join_team(self, walk, in->object[event], in->role[event] == NESTED_MEMBER);
        else leave_team(self, walk);
        break;
    case PLAIN_THREAD:
        if (!opens) add(self, walk, DRAIN, key_of(self, LOOSE_WORK, walk->process, 0), NONE);
        break;
    case BARRIER:
        if (!opens) pass_barrier(self, walk, in->object[event], self->opening_row[event]);
        break;
    case LOCK_HOLD:
        add(self, walk, opens ? LOCK : UNLOCK, key_of(self, MUTEX, walk->process, in->object[event]), row);
        break;
    }
    int32_t post = (opens ? in->post_at_start : in->post_at_stop)[event];
    if (post != NONE) add(self, walk, POST, post, NONE);
    if (!opens && in->wait_at_stop[event] != NONE)
        add(self, walk, AWAIT, in->wait_at_stop[event], self->opening_row[event]);
}

static void walk_thread(struct builder *self, int32_t thread) {
    const struct recording *in = self->recording;
    struct walk walk = {.thread = thread, .process = in->process[thread], .team = NONE, .list = {NONE, NONE}};
    for (int32_t row = in->first_row[thread]; row < in->first_row[thread + 1]; row++) {
        if (in->event[row] != NONE) add_edge(self, &walk, row, in->event[row]);
        if (in->busy[row]) add(self, &walk, WORK, NONE, row);
    }
    self->script->first_step[thread] = (walk.list_depth ? self->outer_lists[0] : walk.list).first;
}

/* A forked process starts when the first thread has done what came before the fork. */
static void start_process(struct script *script, const struct recording *in, int32_t thread) {
    int32_t key = script->keys++, *link = &script->first_step[0];
    for (int32_t at = *link; at != NONE; at = script->steps[at].next) {
        struct step *step = &script->steps[at];
        if (step->operation != WORK) continue;
        if (in->until[step->row] > in->forked_at[thread]) break;
        link = &step->next;
    }
    *link = new_step(script, POST, key, NONE, *link);
    script->first_step[thread] = new_step(script, AWAIT, key, NONE, script->first_step[thread]);
}

static int by_pool_and_start(const void *left, const void *right) {
    const struct item *one = left, *other = right;
    if (one->pool != other->pool) return one->pool - other->pool;
    if (one->start != other->start) return one->start < other->start ? -1 : 1;
    return one->number - other->number;
}

struct script *pascal_script_new(const struct recording *in) {
    struct script *script = calloc(1, sizeof *script);
    if (!script) return NULL;
    /* Room for the worst case, of which only the pages in use are ever touched. */
    size_t rows = (size_t)in->first_row[in->threads] + 1, threads = (size_t)in->threads + 1;
    script->threads = in->threads;
    script->first_step = calloc(threads, sizeof *script->first_step);
    script->steps = calloc(STEPS_PER_ROW * rows + 2 * threads, sizeof *script->steps);
    script->items = calloc(rows, sizeof *script->items);
    struct builder self = {.recording = in, .script = script};
    self.opening_row = calloc((size_t)in->events + 1, sizeof *self.opening_row);
    self.outer_lists = calloc(rows, sizeof *self.outer_lists);
    self.outer_teams = calloc(rows, sizeof *self.outer_teams);
    self.failed = !script->first_step || !script->steps || !script->items || !self.opening_row ||
                  !self.outer_lists || !self.outer_teams || !grow_names(&self);
    for (int32_t thread = 0; thread < in->threads && !self.failed; thread++) walk_thread(&self, thread);
    free(self.names);
    free(self.slots);
    free(self.opening_row);
    free(self.outer_lists);
    free(self.outer_teams);
    if (self.failed) {
        pascal_script_free(script);
        return NULL;
    }
    script->keys = in->keys + self.name_count;
    for (int32_t thread = 0; thread < in->threads; thread++)
        if (!isnan(in->forked_at[thread])) start_process(script, in, thread);
    qsort(script->items, (size_t)script->item_count, sizeof *script->items, by_pool_and_start);
    return script;
}

void pascal_script_free(struct script *script) {
    free(script->first_step);
    free(script->steps);
    free(script->items);
    free(script);
}

int64_t pascal_script_pieces(const struct script *script) {
    int64_t count = 0;
    for (int32_t at = 0; at < script->step_count; at++) count += script->steps[at].row != NONE;
    for (const struct item *item = script->items; item < script->items + script->item_count; item++)
        for (int32_t at = item->first_step; item->parts > 1 && at != NONE; at = script->steps[at].next)
            if (script->steps[at].row != NONE) count += item->parts - 1;
    return count;
}
