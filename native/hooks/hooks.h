/* What the preloaded hooks share: teams, locks and self-scheduled work, whatever the runtime. */
#ifndef PASCAL_HOOKS_H
#define PASCAL_HOOKS_H

#include "runtime.h"

#include <dlfcn.h>

/* The function that a hook stands in front of. */
#define NEXT(name)                                                                  \
    __extension__({                                                                 \
        static void *_Atomic found;                                                 \
        void *next = atomic_load_explicit(&found, memory_order_relaxed);            \
        if (UNLIKELY(!next)) found = next = dlsym(RTLD_NEXT, #name);                \
        (__typeof__(&name))next;                                                    \
    })

/* One entry into a parallel region, kept by the thread that forks. */
struct team {
    struct span span;
    const void *code;
    int64_t serial;
    uint64_t salt;
    unsigned level;
};

/* One thread's share of it. */
struct member {
    struct span work, chunk;
    struct member *outer;
    const void *code;
    uint64_t outer_salt;
    unsigned outer_team, level;
    unsigned chunks, stride;
    uint64_t asked;
    bool outer_self_scheduled;
};

extern THREAD_LOCAL struct member *pascal_member;

/* LLVM's runtime also serves libgomp's calls, and then reports them itself through OMPT. */
extern atomic_bool pascal_ompt_active;

void team_fork(struct team *team, const void *code);
void team_join(struct team *team);
void member_begin(struct member *member, struct team *team, unsigned size, unsigned number);
void member_end(struct member *member);
void chunk_ask(void);
void chunk_answer(bool got_one, int64_t first);
struct span barrier_begin(const void *code, const void *object);
struct span hook_begin(enum kind kind, const void *code, const void *object);
void hook_end(struct span *span);
void lock_acquired(struct span *wait, const void *code, const void *object);
bool lock_released(const void *object);
void stack_samples_attach(void);
void stack_samples_begin(void);
void stack_samples_end(void);

#endif
