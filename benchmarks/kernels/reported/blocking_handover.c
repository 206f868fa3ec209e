#include "reported.h"

#include <mpi.h>

/* A parcel is too large for MPI to buffer, so a send lasts until it is received. */
enum { PARTICLES = 48000, PARCEL = 8000 };
static double energy[PARTICLES], outgoing[PARCEL], from_left[PARCEL], from_right[PARCEL];

static void advance(int count) {
    for (int i = 0; i < count; i++)
        energy[i] = compute(energy[i] + from_left[i % PARCEL] + from_right[i % PARCEL], 40);
}

int main(int argc, char **argv) {
    int rank, ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm world = MPI_COMM_WORLD;
    MPI_Comm_rank(world, &rank);
    MPI_Comm_size(world, &ranks);
    int left = rank ? rank - 1 : MPI_PROC_NULL, right = rank + 1 < ranks ? rank + 1 : MPI_PROC_NULL;
    for (int step = 0; step < 24; step++) {
        MPI_Request sends[2] = {MPI_REQUEST_NULL, MPI_REQUEST_NULL};
        for (int i = 0; i < PARCEL; i++) outgoing[i] = energy[i] / 2;
        if (FAULTY)
            MPI_Send(outgoing, PARCEL, MPI_DOUBLE, right, 0, world); // blame
        else
            MPI_Isend(outgoing, PARCEL, MPI_DOUBLE, right, 0, world, &sends[0]);
        advance(PARTICLES / ranks);
        MPI_Recv(from_left, PARCEL, MPI_DOUBLE, left, 0, world, MPI_STATUS_IGNORE);
        if (FAULTY)
            MPI_Send(energy, PARCEL, MPI_DOUBLE, left, 1, world); // blame
        else
            MPI_Isend(energy, PARCEL, MPI_DOUBLE, left, 1, world, &sends[1]);
        MPI_Recv(from_right, PARCEL, MPI_DOUBLE, right, 1, world, MPI_STATUS_IGNORE);
        MPI_Waitall(2, sends, MPI_STATUSES_IGNORE);
    }
    if (!rank) printf("%g\n", energy[0]);
    MPI_Finalize();
}
