/* Work of a chosen length. A chain of square roots is latency-bound, and repeats well on a shared
 * machine. With THROUGHPUT it fills the execution units instead, and feels every neighbour. */
#include <math.h>
#include <time.h>

static volatile double burn_sink = 2;

/* One unit is very roughly ten nanoseconds. */
static inline void burn(long units) {
#if defined(SLEEP)
    nanosleep(&(struct timespec){units / 100000000, units % 100000000 * 10}, NULL);
#elif defined(THROUGHPUT)
    unsigned long x[8] = {1, 2, 3, 4, 5, 6, 7, (unsigned long)burn_sink};
    for (long i = 0; i < 6 * units; i++) {
#pragma GCC unroll 8
        for (int lane = 0; lane < 8; lane++) {
            x[lane] = (x[lane] ^ i) + lane;
            __asm__ volatile("" : "+r"(x[lane]));
        }
    }
#else
    double x = burn_sink;
    for (long i = 0; i < units; i++) x = sqrt(x + 2);
    if (x < 0) burn_sink = x;
#endif
}
