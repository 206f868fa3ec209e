#include "reported.h"

#include <future>
#include <numeric>
#include <vector>

static double channel_energy(int channel) {
    double low = 0, band = 0, energy = 0;
    for (int i = 0; i < 1000000; i++) {
        double sample = std::sin(0.001 * (channel + 1) * i);
        low += 0.1 * band;
        band += 0.1 * (sample - low - 0.5 * band);
        energy += low * low;
    }
    return energy;
}

int main(int argc, char **argv) {
    bool faulty = FAULTY;
    int threads = omp_get_max_threads();
    std::vector<double> energies(16);
    auto filter = [&](int first) {
        for (size_t channel = first; channel < energies.size(); channel += threads)
            energies[channel] = channel_energy(channel);
    };
    std::vector<std::future<void>> running;
    for (int id = 0; id < threads; id++) {
        if (faulty) {
            // The future's destructor waits, so the next job starts only when this one is done.
            auto job = std::async(std::launch::async, filter, id); // blame
        } // blame
        else
            running.push_back(std::async(std::launch::async, filter, id));
    }
    for (auto &job : running) job.get();
    printf("%g\n", std::accumulate(energies.begin(), energies.end(), 0.0));
}
