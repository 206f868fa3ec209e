/* What the preloaded hooks share: teams, locks and self-scheduled work, whatever the runtime. */
#ifndef PASCAL_HOOKS_H
#define PASCAL_HOOKS_H

#include "binding.h"

#pragma GCC visibility push(hidden)

/* The lock of every ordered section. bound/dependencies.py knows it by this address. */
#define ORDERED_SECTION ((const void *)1)

/* One entry into a parallel region, kept by the thread that forks. */
struct team {
    struct span span;
    const void *code;
    int64_t serial;
    uint64_t salt;
    unsigned level, outer_threads;
    bool counts_iterations;
    int64_t step; /* of a loop that is combined with the region */
};

/* A thread's way through a self-scheduled loop (iterations.c). */
struct iterations {
    bool counted;
    uint64_t size, running;       /* of the latest chunk, and how many of those are still to be counted */
    uint64_t done, chunks, since; /* the batch that is not yet reported */
    uint64_t batch_chunks, shrinks;
};

/* One thread's share of it. */
struct member {
    struct span work, chunk;
    struct member *outer;
    const void *code;
    uint64_t outer_salt;
    unsigned outer_team, level, size, number;
    unsigned threads; /* the size of its team, times those of the teams around it */
    unsigned chunks, stride;
    uint64_t asked;
    bool outer_self_scheduled;
    bool sets_the_pace; /* the first thread of an outermost team */
    bool in_dynamic_loop; /* of those that LLVM's runtime dispatches */
    int64_t step;
    struct iterations iterations;
};

extern THREAD_LOCAL struct member *pascal_member;

/* LLVM's runtime also serves libgomp's calls, and reports them through OMPT with a hook's address.
 * So gomp.c records those calls, and ompt.c passes over what it is told during one. */
extern THREAD_LOCAL bool pascal_in_gomp;

extern THREAD_LOCAL unsigned held_count; /* of locks whose holds are being timed */
extern bool is_replay_run, uses_llvm_runtime;
extern atomic_bool signals_only_on_cpu; /* see blocking_calls.c */

void team_fork(struct team *team, const void *code);
void team_declined(int (*max_threads)(void), int (*thread_limit)(void));
void team_join(struct team *team);
void member_begin(struct member *member, struct team *team, unsigned size, unsigned number);
void member_end(struct member *member);
void chunk_ask(void);
void chunk_answer(bool got_one, int64_t first);
struct span barrier_begin(const void *code, const void *object);
struct span hook_begin(enum kind kind, const void *code, const void *object);
void hook_end(struct span *span);
void lock_acquired(struct span *wait, const void *code, const void *object);
bool end_hold(const void *object);
void iterations_given(uint64_t first, uint64_t end, int64_t step);
void iterations_finished(void); /* those that were given last */
void iterations_end(void);
/* Says whether the region that was just entered is to be thinned. `loop` is NULL where it cannot be. */
bool thinning_begin(void (*loop)(void *), void *data);
void run_thinned(void (*loop)(void *), void *data);
void note_loaded_objects(void);
void note_sleep(uint64_t begun); /* which is ending now */
void stack_samples_attach(void);
void stack_samples_begin(void);
void stack_samples_end(void);
void stack_samples_restart(void);
long undisturbed_syscall(long number, long *words);
unsigned unwind_stack(void **zeroed_frames, unsigned room);
void unwinding_reset(void); /* in a forked child, whose other threads are gone */

static inline void note_interruptible_wait(void) {
    if (!pascal_pauses->interruptible) pascal_pauses->interruptible = 1;
}

static inline bool counts_iterations(void) { return pascal_member && UNLIKELY(pascal_member->iterations.counted); }

/* Whether the thread was holding it. */
static inline bool lock_released(const void *object) { return held_count && end_hold(object); }

/* A replay needs every hold. Other runs only draw them, so once a site's have proved many and short,
 * they are left out: timing one costs several times as much as a free lock does. */
static inline bool is_routine_hold(const struct cached_site *hold) {
    return hold && hold->opened >= LOGGED_SHORT_ENTRIES && !is_replay_run &&
           hold->site->ticks < hold->opened * SHORT_ENTRY_TICKS;
}

#pragma GCC visibility pop

#endif
