#include <omp.h>

#include "work.h"

static void tree(int depth) {
    if (!depth) return work(1);
#pragma omp task
    tree(depth - 1);
#pragma omp task
    tree(depth - 1);
#pragma omp taskwait
}

int main(int argc, char **argv) {
    if (argc < 3) return 2;
    int threads = atoi(argv[2]);
    static char token[8];
    static _Atomic int go;
    omp_set_max_active_levels(2);
    pascal_start(1);
    if (IS("perfect")) {
#pragma omp parallel for
        for (int i = 0; i < 512; i++) work(1);
    } else if (IS("steps")) {
        for (int step = 0; step < 512; step++) {
#pragma omp parallel
            work(1.0 / threads);
        }
    } else if (IS("amdahl")) {
        work(10);
#pragma omp parallel for
        for (int i = 0; i < 512; i++) work(1);
    } else if (IS("ramp")) {
#pragma omp parallel for
        for (int i = 0; i < 1024; i++) work((i + 0.5) / 1024);
    } else if (IS("critical")) {
#pragma omp parallel for
        for (int i = 0; i < 512; i++) {
            work(0.9);
#pragma omp critical
            work(0.1);
        }
    } else if (IS("chains")) {
#pragma omp parallel
#pragma omp single
        for (int i = 0; i < 256; i++) {
#pragma omp task depend(inout : token[i % 8])
            work(2);
        }
    } else if (IS("taskwait")) {
#pragma omp parallel
#pragma omp single
        for (int step = 0; step < 16; step++) {
            for (int i = 0; i < 12; i++) {
#pragma omp task
                work(3);
            }
#pragma omp taskwait
        }
    } else if (IS("taskloop")) {
#pragma omp parallel
#pragma omp single
#pragma omp taskloop num_tasks(256)
        for (int i = 0; i < 256; i++) work(2);
    } else if (IS("tree")) {
#pragma omp parallel
#pragma omp single
        tree(9);
    } else if (IS("ordered")) {
#pragma omp parallel for ordered schedule(static, 1)
        for (int i = 0; i < 256; i++) {
            work(1.9);
#pragma omp ordered
            work(0.1);
        }
    } else if (IS("doacross")) {
#pragma omp parallel for ordered(2) schedule(static, 1)
        for (int i = 0; i < 16; i++)
            for (int j = 0; j < 16; j++) {
#pragma omp ordered depend(sink : i - 1, j)
                work(2);
#pragma omp ordered depend(source)
            }
    } else if (IS("nested")) {
        int outer = threads < 4 ? 1 : 4;
#pragma omp parallel for num_threads(outer)
        for (int i = 0; i < 4; i++) {
#pragma omp parallel for num_threads(threads / outer)
            for (int j = 0; j < 128; j++) work(1);
        }
    } else if (IS("spin")) {
#pragma omp parallel
        {
            if (omp_get_thread_num() == 0) work(16), go = 1;
            while (!go) {}
            work(512.0 / threads);
        }
    } else if (IS("repeated")) {
#pragma omp parallel
        work(8 + 384.0 / threads);
    }
    pascal_stop(1);
}
