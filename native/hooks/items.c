/* Calls that show a program's progress where it has no steps: what it reads and writes through a stream, and how
 * often it asks the time. The calls that can block are counted where they are hooked for that. */
#undef _FORTIFY_SOURCE
#include "caller.h"
#include "hooks.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>

#define COUNTS(RESULT, name, parameters, arguments, kind, amount) \
    RESULT name parameters;                                       \
    EXPORT RESULT name parameters {                               \
        RESULT result = NEXT(name) arguments;                     \
        if (UNLIKELY(pascal_counts_items)) pascal_count_items(kind, amount, CALLER); \
        return result;                                            \
    }
COUNTS(size_t, fread, (void *to, size_t size, size_t count, FILE *file), (to, size, count, file), BYTES_READ, result * size)
COUNTS(size_t, __fread_chk, (void *to, size_t room, size_t size, size_t count, FILE *file),
       (to, room, size, count, file), BYTES_READ, result * size)
COUNTS(char *, fgets, (char *to, int size, FILE *file), (to, size, file), BYTES_READ, result ? strlen(result) : 0)
COUNTS(size_t, fwrite, (const void *from, size_t size, size_t count, FILE *file), (from, size, count, file),
       BYTES_WRITTEN, result * size)

/* Where a program's own figure is judged, its readings show which part of the run that figure is of. */
static bool logs_readings;

static void note_reading(const void *caller, int64_t nanoseconds) {
    enum { MOST_READINGS = 2000 }; /* of a thread, as in reported/locating.py */
    static THREAD_LOCAL unsigned readings;
    struct thread *self = pascal_thread();
    if (!self || self->muted || readings++ >= MOST_READINGS) return;
    struct span span = pascal_begin(self, CLOCK, user_caller(self, caller), nanoseconds);
    pascal_end_at(&span, span.start);
}

EXPORT int clock_gettime(clockid_t clock, struct timespec *time) {
    int result = NEXT(clock_gettime)(clock, time);
    progress_item(CLOCK_READINGS, 1, CALLER);
    bool is_wall = clock >= 0 && clock != CLOCK_PROCESS_CPUTIME_ID && clock != CLOCK_THREAD_CPUTIME_ID;
    if (UNLIKELY(logs_readings) && is_wall && !result && !in_hooks(CALLER))
        note_reading(CALLER, (int64_t)time->tv_sec * 1000000000 + time->tv_nsec);
    return result;
}

EXPORT int hook_gettimeofday(struct timeval *, void *) __asm__("gettimeofday");
int hook_gettimeofday(struct timeval *time, void *zone) {
    int result = NEXT(gettimeofday)(time, zone);
    if (UNLIKELY(logs_readings) && time && !result)
        note_reading(CALLER, (int64_t)time->tv_sec * 1000000000 + (int64_t)time->tv_usec * 1000);
    return result;
}

__attribute__((constructor(101))) static void spare_the_runtime(void) {
    pascal_read_clock = NEXT(clock_gettime);
    logs_readings = getenv("PASCAL_READINGS") != NULL;
}
