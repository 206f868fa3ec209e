#include "reported.h"

#include <mpi.h>

enum { CELLS = 20000 };

int main(int argc, char **argv) {
    int rank, ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    FILE *output = fopen("/dev/null", "w");
    int written = FAULTY ? CELLS * (rank == 0) : CELLS / ranks;
    for (int step = 0; step < 12; step++) {
        double state = compute(step, 1200000 / ranks);
        for (int cell = 0; cell < written; cell++) fprintf(output, "%.4f\n", compute(state + cell, 50));
        MPI_Barrier(MPI_COMM_WORLD); // blame
    }
    MPI_Finalize();
}
