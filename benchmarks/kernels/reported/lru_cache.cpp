#include "reported.h"

#include <list>
#include <mutex>
#include <random>
#include <unordered_map>

class TileCache {
    using Entries = std::list<std::pair<int, double>>;
    Entries recent;
    std::unordered_map<int, Entries::iterator> index;
    std::mutex mutex;

  public:
    double get(int tile) {
        std::lock_guard<std::mutex> guard(mutex); // blame
        auto found = index.find(tile);
        if (found != index.end()) {
            recent.splice(recent.begin(), recent, found->second);
            return found->second->second;
        }
        if (recent.size() == 1000) {
            index.erase(recent.back().first);
            recent.pop_back();
        }
        recent.emplace_front(tile, compute(tile, 60));
        index[tile] = recent.begin();
        return recent.front().second;
    }
};

int main(int argc, char **argv) {
    bool faulty = FAULTY;
    TileCache shared;
    double total = 0;
#pragma omp parallel reduction(+ : total)
    {
        TileCache own;
        TileCache &cache = faulty ? shared : own;
        std::minstd_rand random(omp_get_thread_num() + 1);
#pragma omp for
        for (int sample = 0; sample < 2200000; sample++) {
            double texel = cache.get(random() % 1100); // blame
            total += compute(texel + sample % 7, 12);
        }
    }
    printf("%g\n", total);
}
