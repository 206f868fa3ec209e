#include "reported.h"

#include <mpi.h>

enum { ROWS = 1024, COLUMNS = 256, STEPS = 22 };
typedef double Row[COLUMNS];

// The reaction is stiff, so it takes several small steps for each diffusion step.
static double react(double u) {
    for (int substep = 0; substep < 8; substep++) u += 0.01 * (1 - u) / sqrt(1 + u * u);
    return u;
}

static void diffuse(Row *old, Row *new, int rows) {
    for (int i = 1; i <= rows; i++)
        for (int j = 1; j < COLUMNS - 1; j++) {
            double around = old[i - 1][j] + old[i + 1][j] + old[i][j - 1] + old[i][j + 1];
            new[i][j] = react(old[i][j] + 0.2 * (around - 4 * old[i][j]));
        }
}

int main(int argc, char **argv) {
    int rank, ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm world = MPI_COMM_WORLD;
    MPI_Comm_rank(world, &rank);
    MPI_Comm_size(world, &ranks);
    int faulty = FAULTY, rows = ROWS / ranks;
    int up = rank ? rank - 1 : MPI_PROC_NULL, down = rank + 1 < ranks ? rank + 1 : MPI_PROC_NULL;
    Row *old = calloc(rows + 2, sizeof(Row)), *new = calloc(rows + 2, sizeof(Row));
    double start = MPI_Wtime();
    for (int step = 0; step < STEPS; step++) {
        // The last row is ready now; sent after the update, it makes the ranks take turns.
        if (!faulty) MPI_Send(old[rows], COLUMNS, MPI_DOUBLE, down, 0, world);
        MPI_Recv(old[0], COLUMNS, MPI_DOUBLE, up, 0, world, MPI_STATUS_IGNORE); // blame
        diffuse(old, new, rows);
        if (faulty) MPI_Send(old[rows], COLUMNS, MPI_DOUBLE, down, 0, world); // blame
        MPI_Send(new[1], COLUMNS, MPI_DOUBLE, up, 1, world);
        MPI_Recv(new[rows + 1], COLUMNS, MPI_DOUBLE, down, 1, world, MPI_STATUS_IGNORE); // blame
        Row *swap = old;
        old = new, new = swap;
    }
    if (rank == 0) printf("%g after %.4f s\n", old[1][COLUMNS / 2], MPI_Wtime() - start);
    MPI_Finalize();
}
