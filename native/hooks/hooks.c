#include "hooks.h"
#include "slow_motion.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAX_HELD = 8,
    SHORT_CHUNK_TICKS = 40000, /* shorter chunks are timed several at once */
    MAX_STRIDE = 1024,
    COUNTED_ENTRIES = 16, /* of a region, whose iterations are progress; beyond that, its entries are enough */
    FREE_LOCK_TICKS = 250, /* taking a lock is this quick only if no other thread has it */
};

THREAD_LOCAL struct member *pascal_member;
static THREAD_LOCAL struct hold {
    const void *object;
    struct span span;
} held[MAX_HELD];
THREAD_LOCAL unsigned held_count;
bool is_replay_run;

static void before_exit(void) { note_loaded_objects(); }

__attribute__((constructor)) static void attach_hooks(void) {
    pascal_attach();
    if (!pascal_trace) return;
    pascal_trace->header.flags |= HOOKED;
    static const char *const shells[] = {"sh", "bash", "dash", "zsh", "ksh", "env", "time", "timeout"};
    for (size_t i = 0; i < sizeof shells / sizeof *shells; i++)
        if (!strcmp(program_invocation_short_name, shells[i])) pascal_trace->header.flags |= SHELL;
    if (program_calls("GOMP_parallel") || program_calls("__kmpc_fork_call")) pascal_trace->header.flags |= HAS_REGIONS;
    if (dlsym(RTLD_DEFAULT, "TBB_runtime_interface_version")) pascal_trace->header.flags |= HAS_POOL;
    else dlerror();
    pascal_before_exit = before_exit;
    is_replay_run = getenv("PASCAL_STALLS") != NULL;
    pascal_records_calls = getenv("PASCAL_RECORD_CALLS") != NULL;
    if (!(pascal_trace->header.flags & SHELL)) stack_samples_attach();
}

struct span hook_begin(enum kind kind, const void *code, const void *object) {
    struct thread *self = pascal_hooked_thread();
    return self ? pascal_begin(self, kind, code, (intptr_t)object) : (struct span){0};
}

void hook_end(struct span *span) {
    if (span->cached && pascal_self) pascal_end(pascal_self, span);
    after_wait();
}

static bool inside(const struct thread *self, enum kind kind) {
    for (unsigned depth = 0; depth < self->depth; depth++)
        if (self->frames[depth].span.cached->kind == (uint32_t)kind) return true;
    return false;
}

/* A sampled loop does not run on across a barrier or the edge of a region, unless they are in its body. */
static void leave_loops(struct thread *self) {
    if (!_pascal_gate.open) pascal_settle(self, false);
    if (!inside(self, SAMPLE)) self->epoch++;
}

void team_fork(struct team *team, const void *code) {
    static atomic_llong serial;
    const struct member *outer = pascal_member;
    *team = (struct team){.code = code, .level = outer ? outer->level + 1 : 0, .outer_threads = outer ? outer->threads : 1};
    struct thread *self = pascal_thread();
    if (!self || self->muted) return;
    if (_pascal_gate.run && !_pascal_gate.open) pascal_settle(self, false);
    struct cached_site *cached = pascal_site(self, PARALLEL, 0, 0, code, pascal_parent(self));
    if (!team->level) progress_point(REGION_ENTRY, code);
    if (!team->level && !pascal_in_gomp) thinning_begin(NULL, NULL);
    team->counts_iterations = pascal_counts_points && !team->level && cached && cached->last++ < COUNTED_ENTRIES;
    if (!cached || !pascal_records_calls) return;
    /* Ranks may enter a region different numbers of times, yet must agree on the sample. */
    team->salt = team->level || pascal_trace->header.world > 1 ? self->salt : cached->opened;
    team->serial = atomic_fetch_add_explicit(&serial, 1, memory_order_relaxed) + 1;
    team->span = pascal_begin_at(self, cached, pascal_now(self), team->serial);
}

/* A region has asked for one thread, as it does where its `if` clause is false. */
void team_declined(int (*max_threads)(void), int (*thread_limit)(void)) {
    if (!pascal_trace || pascal_member || !max_threads || !thread_limit) return;
    int threads = max_threads(), limit = thread_limit();
    pascal_raise(&pascal_trace->header.offered_threads, (unsigned)(threads < limit ? threads : limit));
}

void team_join(struct team *team) {
    hook_end(&team->span);
    if (!team->level) progress_point(REGION_EXIT, team->code);
}

void member_begin(struct member *member, struct team *team, unsigned size, unsigned number) {
    *member = (struct member){.outer = pascal_member, .code = team->code, .level = team->level, .stride = 1};
    member->size = size;
    member->number = number;
    member->threads = team->outer_threads * size;
    member->sets_the_pace = !team->level && !number;
    member->iterations.counted = team->counts_iterations;
    member->step = team->step;
    pascal_member = member;
    after_wait();
    if (size > 1 && team->outer_threads > 1) note_unmodelled();
    struct thread *self = pascal_thread();
    if (!self) return;
    if (!number) pascal_raise(&pascal_trace->header.largest_team, size);
    if (!number && team->level) pascal_raise(&pascal_trace->header.nested_threads, member->threads);
    if (!number && team->span.event) team->span.event->team.size = size;
    member->outer_team = self->team;
    member->outer_salt = self->salt;
    member->outer_self_scheduled = self->self_scheduled;
    self->team = size;
    self->salt = team->salt;
    self->self_scheduled = false;
    if (!team->level) leave_loops(self);
    if (!team->serial || self->muted) return;
    member->work = pascal_begin(self, TEAM_WORK, team->code, team->serial);
    if (!member->work.event) return;
    member->work.event->team.size = size;
    member->work.event->team.member = number << 8 | (team->level & 0xFF);
}

static void end_chunk(struct member *member, uint64_t now) {
    if (member->chunk.event) member->chunk.event->chunks.count = member->chunks;
    pascal_end_at(&member->chunk, now);
    member->chunks = 0;
}

void member_end(struct member *member) {
    struct thread *self = pascal_self;
    if (self) {
        if (!member->level) leave_loops(self);
        uint64_t now = pascal_now(self);
        if (member->chunk.cached) end_chunk(member, now);
        pascal_end_at(&member->work, now);
        self->team = member->outer_team;
        self->salt = member->outer_salt;
        self->self_scheduled = member->outer_self_scheduled;
    }
    pascal_member = member->outer;
}

/* Called on either side of a request for more work. */
void chunk_ask(void) {
    struct member *member = pascal_member;
    if (!member || !member->work.cached) return;
    if (member->chunk.cached && member->chunks < member->stride) return;
    member->asked = pascal_now(pascal_self);
    if (!member->chunk.cached) return;
    uint64_t length = member->asked - member->chunk.start;
    if (length < SHORT_CHUNK_TICKS && member->stride < MAX_STRIDE) member->stride *= 2;
    else if (length > 4 * SHORT_CHUNK_TICKS) member->stride = 1;
    end_chunk(member, member->asked);
}

void chunk_answer(bool got_one, int64_t first) {
    struct member *member = pascal_member;
    struct thread *self = pascal_self;
    if (!member || !self) return;
    self->self_scheduled = got_one;
    if (!member->work.cached) return;
    if (!got_one) {
        if (member->chunk.cached) end_chunk(member, pascal_now(self));
        member->stride = 1;
        return;
    }
    if (member->chunks++) return;
    uint64_t dispatch = pascal_now(self) - member->asked;
    member->chunk = pascal_begin_at(self, pascal_site(self, CHUNK, 0, 0, member->code, 0),
                                    member->asked + dispatch, first);
    if (!member->chunk.event) return;
    member->chunk.event->chunks.count = 1;
    member->chunk.event->chunks.dispatch_ticks = dispatch > UINT32_MAX ? UINT32_MAX : (uint32_t)dispatch;
}

struct span barrier_begin(const void *code, const void *object) {
    struct thread *self = pascal_self;
    if (!object && pascal_member && pascal_member->sets_the_pace) progress_point(TEAM_BARRIER, code);
    if (self) leave_loops(self);
    if (self && !pascal_lockstep && inside(self, PARAMOUNT)) pascal_lockstep = true;
    return hook_begin(BARRIER, code, object);
}

/* Takes the thread's latest event out of the log again. It still counts in its site's totals. */
static void unlog(struct thread *self, struct event *event) {
    if (!event || event != &self->chunk->events[self->chunk->used - 1]) return;
    *event = (struct event){0};
    self->chunk->used--;
}

void lock_acquired(struct span *wait, const void *code, const void *object) {
    struct thread *self = pascal_hooked_thread();
    if (!self) return;
    struct cached_site *hold = pascal_site(self, LOCK_HOLD, 0, 0, code, 0);
    if (self->record->cut && !wait->cached) { /* past the log's end, only waits are worth timing */
        if (hold) hold->site->count++;
        return;
    }
    bool routine = is_routine_hold(hold);
    if (routine && !wait->cached) return;
    uint64_t now = pascal_now(self);
    bool was_free = wait->cached && now - wait->start < FREE_LOCK_TICKS;
    pascal_end_at(wait, now);
    if (routine && was_free) unlog(self, wait->event);
    if (routine || held_count == MAX_HELD) return;
    held[held_count++] = (struct hold){object, pascal_begin_at(self, hold, now, (intptr_t)object)};
}

bool end_hold(const void *object) {
    for (unsigned at = held_count; at-- > 0;) {
        if (held[at].object != object) continue;
        hook_end(&held[at].span);
        held[at] = held[--held_count];
        return true;
    }
    return false;
}
