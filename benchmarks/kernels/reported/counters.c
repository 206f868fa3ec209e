#include "reported.h"

static _Alignas(128) long counters[64 * 16];

static __attribute__((noinline)) void count(long *counter, long amount) {
    __atomic_fetch_add(counter, amount, __ATOMIC_RELAXED); // blame
}

int main(int argc, char **argv) {
    int stride = FAULTY ? 1 : 16;
#pragma omp parallel for
    for (long task = 0; task < 6000000; task++) count(&counters[omp_get_thread_num() * stride], compute(task, 2));
    printf("%ld\n", counters[0]);
}
