#include "reported.h"

#include <mpi.h>

enum { CELLS = 36000, EDGE = 64, SWEEPS = 12 };
static double cells[CELLS];

static void relax(double *values, int count, double inflow) {
    for (int i = 0; i < count; i++) values[i] = compute(values[i] + inflow, 100);
}

static int neighbour(int rank, int ranks) { return rank >= 0 && rank < ranks ? rank : MPI_PROC_NULL; }

int main(int argc, char **argv) {
    int rank, ranks, faulty = FAULTY;
    MPI_Init(&argc, &argv);
    MPI_Comm world = MPI_COMM_WORLD;
    MPI_Comm_rank(world, &rank);
    MPI_Comm_size(world, &ranks);
    double start = MPI_Wtime();
    for (int sweep = 0; sweep < SWEEPS; sweep++) {
        int direction = sweep % 2 ? -1 : 1;
        int from = neighbour(rank - direction, ranks), to = neighbour(rank + direction, ranks);
        double halo[EDGE] = {0};
        MPI_Recv(halo, EDGE, MPI_DOUBLE, from, sweep, world, MPI_STATUS_IGNORE); // blame
        relax(cells, EDGE, halo[0]);
        /* The edge is ready now, and the next rank needs nothing else. */
        if (!faulty) MPI_Send(cells, EDGE, MPI_DOUBLE, to, sweep, world);
        relax(cells + EDGE, CELLS / ranks - EDGE, halo[0]);
        if (faulty) MPI_Send(cells, EDGE, MPI_DOUBLE, to, sweep, world); // blame
    }
    if (rank == 0) printf("%g in %f\n", cells[EDGE], MPI_Wtime() - start);
    MPI_Finalize();
}
