#include "reported.h"

#include <mpi.h>

enum { ENERGIES = 1200, ANGLES = 700, NEUTRONS = 200000 };
static double cross_section[ENERGIES];

/* Shuffled, so that each share of the table costs the same. */
static double energy_of(int row) { return 0.1 * (row * 7 % 120) + row / 1200.0; }

static double integrate(double energy, double temperature) {
    double sum = 0;
    for (int angle = 0; angle < ANGLES; angle++) {              // blame
        double q = sqrt(energy) * sin(M_PI_2 * angle / ANGLES); // blame
        sum += exp(-q * q / temperature) * (1 + cos(3 * q));    // blame
    }
    return sum / ANGLES;
}

static double transmit(int neutrons, unsigned *seed) {
    double passed = 0;
    for (int i = 0; i < neutrons; i++) passed += exp(-cross_section[rand_r(seed) % ENERGIES]);
    return passed;
}

int main(int argc, char **argv) {
    int rank, ranks, faulty = FAULTY;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    unsigned seed = rank + 1;
    int share = ENERGIES / ranks, first = faulty ? 0 : rank * share, last = faulty ? ENERGIES : first + share;
    for (int temperature = 200; temperature <= 550; temperature += 50) {
        for (int e = first; e < last; e++)                      // blame
            cross_section[e] = integrate(energy_of(e), temperature); // blame
        if (!faulty)
            MPI_Allgather(MPI_IN_PLACE, 0, MPI_DOUBLE, cross_section, share, MPI_DOUBLE, MPI_COMM_WORLD);
        double passed = transmit(NEUTRONS / ranks, &seed), total;
        MPI_Reduce(&passed, &total, 1, MPI_DOUBLE, MPI_SUM, 0, MPI_COMM_WORLD);
        if (!rank) printf("%d %g\n", temperature, total / NEUTRONS);
    }
    MPI_Finalize();
}
