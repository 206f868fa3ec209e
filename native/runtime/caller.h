/* Finds the user's own call behind a language binding, such as std::thread or MPI's Fortran layer. */
#ifndef PASCAL_CALLER_H
#define PASCAL_CALLER_H

#include "runtime.h"

#include <execinfo.h>

static inline enum owner owner_at(struct thread *self, const void *code) {
    /* A site that never logs serves as this thread's memory of the address. */
    const struct cached_site *cached = pascal_site(self, SIGNAL, 0, 0, code, 0);
    return cached ? cached->owner : USER;
}

static inline const void *user_caller(struct thread *self, const void *caller) {
    if (owner_at(self, caller) != BINDING) return caller;
    void *frames[10];
    self->muted++; /* the unwinder takes locks */
    int depth = backtrace(frames, 10);
    self->muted--;
    for (int i = 1; i < depth; i++)
        if (owner_at(self, frames[i]) != BINDING) return frames[i];
    return caller;
}

#endif
