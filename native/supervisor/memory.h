/* The peak memory of all the supervisor's descendants together, without their traces. */
#ifndef PASCAL_MEMORY_H
#define PASCAL_MEMORY_H

#include <time.h>

static inline long long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000ll + time.tv_nsec;
}

/* Takes a sample if one is due, and gives the milliseconds until the next. `traces` is their folder. */
int sample_memory(const char *traces);

/* In bytes. `largest` is the kernel's own high-water mark of the largest process. */
long long peak_memory(const char *traces, long long largest);

#endif
