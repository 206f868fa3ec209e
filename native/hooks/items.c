/* Calls that show a program's progress where it has no steps: what it reads and writes through a stream, and how
 * often it asks the time. The calls that can block are counted where they are hooked for that. */
#undef _FORTIFY_SOURCE
#include "hooks.h"

#include <stdio.h>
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
COUNTS(int, clock_gettime, (clockid_t clock, struct timespec *time), (clock, time), CLOCK_READINGS, 1)

__attribute__((constructor(101))) static void spare_the_runtime(void) { pascal_read_clock = NEXT(clock_gettime); }
