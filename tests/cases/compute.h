/* Work that takes a known CPU time on any machine, and that no pause shortens. */
#include <time.h>

static inline double seconds_of(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

static inline void compute(double milliseconds) {
    for (double end = seconds_of(CLOCK_THREAD_CPUTIME_ID) + milliseconds / 1e3; seconds_of(CLOCK_THREAD_CPUTIME_ID) < end;) {}
}
