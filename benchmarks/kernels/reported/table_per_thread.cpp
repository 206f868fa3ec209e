#include "reported.h"

#include <algorithm>
#include <vector>

constexpr int NODES = 2048, SLICES = 7000, LOOKUPS = 12000000;

static double integrate(double energy) {
    double sum = 0;
    for (int slice = 0; slice < SLICES; slice++) { // blame
        double angle = (slice + 0.5) * M_PI / SLICES; // blame
        sum += std::exp(-energy * angle) * std::sin(angle); // blame
    }
    return sum * M_PI / SLICES;
}

static std::vector<double> build_table() {
    std::vector<double> table(NODES);
    for (int node = 0; node < NODES; node++) table[node] = integrate(4.0 * node / NODES); // blame
    return table;
}

static double interpolate(const std::vector<double> &table, double fraction) {
    double position = fraction * (NODES - 1);
    int node = std::min(int(position), NODES - 2);
    return table[node] + (position - node) * (table[node + 1] - table[node]);
}

int main(int argc, char **argv) {
    bool faulty = FAULTY;
    std::vector<double> shared(NODES);
    double total = 0;
#pragma omp parallel reduction(+ : total)
    {
        std::vector<double> own;
        if (faulty) {
            own = build_table(); // blame
        } else { // the table is only read afterwards, so one is enough
#pragma omp for schedule(dynamic, 16)
            for (int node = 0; node < NODES; node++) shared[node] = integrate(4.0 * node / NODES);
        }
        const auto &table = faulty ? own : shared;
#pragma omp for
        for (int i = 0; i < LOOKUPS; i++) total += interpolate(table, i * 2654435761u * 0x1p-32);
    }
    printf("%g\n", total);
}
