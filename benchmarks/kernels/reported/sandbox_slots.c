#include "reported.h"

#include <string.h>
#include <sys/mman.h>

enum { SLOT = 32 << 10, WORDS = SLOT / sizeof(unsigned) };

static unsigned run_guest(unsigned *memory, unsigned request) {
    unsigned hash = request;
    for (int word = 0; word < WORDS; word += 4) { // blame
        memory[word] = hash;                      // blame
        hash = (hash ^ hash >> 15) * 2654435761u + 1;
    }
    return memory[hash % WORDS & ~3u];
}

/* The next guest must not see what the last one wrote. */
static void wipe(unsigned *memory, int faulty) {
    if (faulty)
        madvise(memory, SLOT, MADV_DONTNEED); // blame
    else
        memset(memory, 0, SLOT);
}

int main(int argc, char **argv) {
    int faulty = FAULTY, requests = faulty ? 12000 : 64000;
    size_t size = (size_t)SLOT * omp_get_max_threads();
    unsigned *slots = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (slots == MAP_FAILED) return 1;
    unsigned answers = 0;
#pragma omp parallel for reduction(^ : answers)
    for (int request = 0; request < requests; request++) {
        unsigned *memory = slots + WORDS * omp_get_thread_num();
        answers ^= run_guest(memory, request); // blame
        wipe(memory, faulty);                  // blame
    }
    printf("%u\n", answers);
}
