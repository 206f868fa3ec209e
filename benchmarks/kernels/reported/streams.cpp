#include "reported.h"

#include <locale>
#include <sstream>

int main(int argc, char **argv) {
    bool faulty = FAULTY;
    std::locale::global(std::locale("C.UTF-8"));
    long total = 0;
#pragma omp parallel for reduction(+ : total)
    for (int field = 0; field < 300000; field++) {
        long number = strtol("12345", nullptr, 10);
        if (faulty) std::istringstream("12345") >> number; // blame
        total += number + compute(field, faulty ? 10 : 60);
    }
    printf("%ld\n", total);
}
