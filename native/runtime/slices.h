/* Short time slices, which let threads on one CPU share out work as they would on many. */
#ifndef PASCAL_SLICES_H
#define PASCAL_SLICES_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { SLICE_NS = 100000 }; /* the shortest that Linux grants */

/* Whether the kernel took the request, as it does from 6.12 on. Threads that this one starts inherit it. */
static inline bool ask_for_short_slices(int thread, uint32_t policy) {
    struct {
        uint32_t size, policy;
        uint64_t flags;
        int32_t nice;
        uint32_t priority;
        uint64_t runtime, deadline, period;
    } attributes = {0};
    if (syscall(SYS_sched_getattr, thread, &attributes, sizeof attributes, 0) != 0) return false;
    attributes.policy = policy;
    attributes.runtime = SLICE_NS;
    return syscall(SYS_sched_setattr, thread, &attributes, 0) == 0 &&
           syscall(SYS_sched_getattr, thread, &attributes, sizeof attributes, 0) == 0 && attributes.runtime == SLICE_NS;
}

#endif
