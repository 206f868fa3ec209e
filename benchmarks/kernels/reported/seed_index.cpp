#include "reported.h"

#include <algorithm>
#include <cstdint>
#include <vector>

constexpr int BUCKETS = 256, SEEDS_PER_BUCKET = 12000;

static uint64_t mix(uint64_t x) {
    for (int round = 0; round < 6; round++) x = (x ^ x >> 31) * 0x9e3779b97f4a7c15 + round;
    return x;
}

// The bucket is the top byte, so sorted buckets make a sorted index.
static void fill_bucket(uint32_t *seeds, uint32_t bucket) {
    for (int i = 0; i < SEEDS_PER_BUCKET; i++) seeds[i] = bucket << 24 | mix(bucket * SEEDS_PER_BUCKET + i) >> 40;
}

int main(int argc, char **argv) {
    bool faulty = FAULTY;
    std::vector<uint32_t> index(BUCKETS * SEEDS_PER_BUCKET / 2);
    size_t found = 0;
    for (int half = 0; half < 2; half++) {
#pragma omp parallel for schedule(dynamic)
        for (int bucket = 0; bucket < BUCKETS / 2; bucket++) {
            uint32_t *seeds = index.data() + bucket * SEEDS_PER_BUCKET;
            fill_bucket(seeds, half * BUCKETS / 2 + bucket);
            if (!faulty) std::sort(seeds, seeds + SEEDS_PER_BUCKET);
        }
        if (faulty) std::sort(index.begin(), index.end()); // blame
#pragma omp parallel for reduction(+ : found)
        for (int query = 0; query < 60000; query++)
            found += std::binary_search(index.begin(), index.end(), uint32_t(half << 31 | mix(query) >> 33));
    }
    printf("%zu\n", found);
}
