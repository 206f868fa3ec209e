#include "reported.h"

#include <map>
#include <memory>
#include <mutex>
#include <numeric>
#include <thread>
#include <vector>

using Cluster = std::shared_ptr<const std::vector<unsigned char>>;

static Cluster unpack(int number) {
    std::vector<unsigned char> bytes(48000);
    unsigned long state = number + 1;
    for (auto &byte : bytes) byte = (state = state * 48271 % 2147483647) >> 8;
    return std::make_shared<const std::vector<unsigned char>>(std::move(bytes));
}

class Archive {
    std::mutex mutex;
    std::map<int, Cluster> cache;

  public:
    Cluster get(int number, bool faulty) {
        std::unique_lock<std::mutex> lock(mutex); // blame
        if (auto found = cache.find(number); found != cache.end()) return found->second;
        // Other clusters can be served while this one is unpacked.
        if (!faulty) lock.unlock();
        Cluster cluster = unpack(number); // blame
        if (!faulty) lock.lock();
        if (cache.size() == 16) cache.erase(cache.begin());
        return cache[number] = cluster;
    }
};

int main(int argc, char **argv) {
    bool faulty = FAULTY;
    int threads = omp_get_max_threads();
    Archive archive;
    std::vector<long> sums(threads);
    std::vector<std::thread> readers;
    for (int id = 0; id < threads; id++)
        readers.emplace_back([&, id] {
            long sum = 0;
            for (int article = id; article < 1300; article += threads) {
                Cluster cluster = archive.get(article * 7919 % 5000, faulty); // blame
                sum += std::accumulate(cluster->begin(), cluster->begin() + 8000, 0L);
            }
            sums[id] = sum;
        });
    for (auto &reader : readers) reader.join();
    printf("%ld\n", std::accumulate(sums.begin(), sums.end(), 0L));
}
