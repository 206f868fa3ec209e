#include "reported.h"

#include <mpi.h>

enum { CELLS = 2000 };
static double mesh[CELLS];

static __attribute__((noinline)) void build_mesh(int first, int last) {
    for (int cell = first; cell < last; cell++) mesh[cell] = compute(cell, 10000); // blame
}

int main(int argc, char **argv) {
    int rank, ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    int first = CELLS * rank / ranks, last = CELLS * (rank + 1) / ranks;
    build_mesh(FAULTY ? 0 : first, FAULTY ? CELLS : last); // blame
    double own = 0, all;
    for (int cell = first; cell < last; cell++) own += compute(mesh[cell], 5000);
    MPI_Allreduce(&own, &all, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    MPI_Finalize();
    return all < 0;
}
