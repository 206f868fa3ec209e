/* As faults.c, for MPI: mpi_faults NAME THREADS [SIZE]. The work sleeps, so ranks need no cores. */
#define SLEEP
#include <mpi.h>
#include <stdlib.h>
#include <string.h>

#include "burn.h"

enum { STEPS = 8, UNITS = 3000000, LARGE = 1 << 17 };
static double data[LARGE];

int main(int argc, char **argv) {
    int rank, ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    const char *name = argv[1];
    double size = argc > 3 ? atof(argv[3]) : 1, share = (double)UNITS / ranks;
    double tilt = ranks > 1 ? 0.8 * size * (1 - 2.0 * rank / (ranks - 1)) : 0; /* rank 0 gets most */
    for (int step = 0; step < STEPS; step++) {
        if (!strcmp(name, "late_sender")) {
            burn((long)(share * (1 + tilt)));
            if (rank == 0 && ranks > 1) MPI_Send(data, 1, MPI_DOUBLE, 1, 0, MPI_COMM_WORLD);
            if (rank == 1) MPI_Recv(data, 1, MPI_DOUBLE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE); /* late_sender */
        } else if (!strcmp(name, "late_wait")) {
            MPI_Request requests[2];
            MPI_Irecv(data, 1, MPI_DOUBLE, (rank + 1) % ranks, 0, MPI_COMM_WORLD, &requests[0]);
            burn((long)(share * (1 + tilt)));
            MPI_Isend(data + 1, 1, MPI_DOUBLE, (rank + ranks - 1) % ranks, 0, MPI_COMM_WORLD, &requests[1]);
            MPI_Waitall(2, requests, MPI_STATUSES_IGNORE); /* late_wait */
        } else if (!strcmp(name, "late_receiver")) {
            burn((long)(share * (1 + tilt)));
            if (rank == 1) MPI_Ssend(data, LARGE, MPI_DOUBLE, 0, 0, MPI_COMM_WORLD); /* late_receiver */
            if (rank == 0 && ranks > 1) MPI_Recv(data, LARGE, MPI_DOUBLE, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        } else if (!strcmp(name, "uneven_reduce")) {
            burn((long)(share * (1 + tilt)));
            MPI_Allreduce(MPI_IN_PLACE, data, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD); /* uneven_reduce */
        } else if (!strcmp(name, "farm")) { /* fixed, the master takes an equal share */
            if (rank == 0) burn((long)(size && ranks > 1 ? UNITS / 3 : share));
            for (int worker = 1; rank == 0 && worker < ranks; worker++)
                MPI_Send(data, 1, MPI_DOUBLE, worker, 0, MPI_COMM_WORLD); /* farm */
            for (int worker = 1; rank == 0 && worker < ranks; worker++)
                MPI_Recv(data, 1, MPI_DOUBLE, worker, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            if (rank == 0) continue;
            if (!size) burn((long)share);
            MPI_Recv(data, 1, MPI_DOUBLE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            if (size) burn(2 * UNITS / 3 / (ranks - 1));
            MPI_Send(data, 1, MPI_DOUBLE, 0, 0, MPI_COMM_WORLD);
        }
    }
    MPI_Finalize();
}
