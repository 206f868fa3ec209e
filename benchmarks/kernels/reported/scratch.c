#include "reported.h"

#include <string.h>
#include <sys/mman.h>

enum { BYTES = 16 << 10 };

int main(int argc, char **argv) {
    int faulty = FAULTY;
    double total = 0;
#pragma omp parallel reduction(+ : total)
    {
        char *kept = malloc(BYTES);
#pragma omp for
        for (int file = 0; file < 10000; file++) {
            char *text = faulty ? mmap(NULL, BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) : kept; // blame
            memset(text, file, BYTES); // blame
            total += compute(text[file % BYTES] & 7, faulty ? 100 : 2000);
            if (faulty) munmap(text, BYTES); // blame
        }
    }
    printf("%g\n", total);
}
