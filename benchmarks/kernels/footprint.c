/* The same number of loads, from a table of KILOBYTES for each thread. Runs that take turns evict each
   other's tables, which would show as a bias where one just fits a cache. */
#include <stdio.h>
#include <stdlib.h>

enum { LOADS = 400000000, PIECES = 64, WORDS = KILOBYTES * 1024 / sizeof(unsigned) };

int main(void) {
    unsigned long sum = 0;
    #pragma omp parallel reduction(+ : sum)
    {
        unsigned *table = malloc(WORDS * sizeof *table), state = 1;
        for (unsigned word = 0; word < WORDS; word++) table[word] = word;
        #pragma omp for
        for (int piece = 0; piece < PIECES; piece++)
            for (long load = 0; load < LOADS / PIECES; load++) {
                state = state * 1664525 + 1013904223;
                sum += table[(unsigned long)state * WORDS >> 32];
            }
        free(table);
    }
    printf("%d\n", sum > 0);
}
