#include "reported.h"

#include <locale>
#include <string>
#include <vector>

static size_t fold_and_hash(std::string name, const std::locale &locale) {
    std::use_facet<std::ctype<char>>(locale).tolower(name.data(), name.data() + name.size());
    size_t hash = 0;
    for (char letter : name) hash = (hash * 131 + letter) % 1000000007;
    return hash;
}

int main(int argc, char **argv) {
    bool faulty = FAULTY;
    std::vector<std::string> names;
    for (int i = 0; i < 500; i++) names.push_back("Storey_" + std::to_string(i * 37) + "/Wall/OuterLayer");
    // The fixed form does more lookups so that both take about as long.
    long lookups = faulty ? 14000 : 1800000;
    size_t digest = 0;
#pragma omp parallel reduction(+ : digest)
    {
        const std::locale kept("C.UTF-8");
#pragma omp for
        for (long i = 0; i < lookups; i++) {
            const std::string &name = names[i % names.size()];
            if (faulty)
                digest += fold_and_hash(name, std::locale("C.UTF-8")); // blame
            else
                digest += fold_and_hash(name, kept);
        }
    }
    printf("%zu\n", digest);
}
