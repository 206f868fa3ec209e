#include "reported.h"

static long distances;

struct Searcher {
    bool faulty;
    long counted = 0;
    ~Searcher() {
        if (!faulty) return;
#pragma omp critical // blame
        distances += counted;
    }
};

int main(int argc, char **argv) {
    bool faulty = FAULTY;
    long total = 0;
#pragma omp parallel for reduction(+ : total)
    for (int query = 0; query < 3000000; query++) {
        Searcher searcher{faulty};
        total += searcher.counted = compute(query, 8);
    }
    printf("%ld %ld\n", total, distances);
}
