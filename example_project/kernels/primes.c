/* Counts primes with POSIX threads, which take blocks of numbers in turn.
 *
 *   primes THREADS LIMIT
 */
#include <pascalops.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

enum { BLOCK = 2000, MAX_THREADS = 1024 };
static long threads, limit;

static int is_prime(unsigned n) {
    for (unsigned divisor = 3; divisor * divisor <= n; divisor += 2)
        if (n % divisor == 0) return 0;
    return n == 2 || (n > 2 && n % 2);
}

static void *count_primes(void *first_block) {
    long blocks = (limit + BLOCK - 1) / BLOCK, count = 0;
    for (long block = (long)first_block; block < blocks; block += threads) {
        if (!pascal_sample(1, block, blocks)) continue;
        for (long n = block * BLOCK; n < (block + 1) * BLOCK && n < limit; n++) count += is_prime(n);
        pascal_stop(1);
    }
    return (void *)count;
}

static long sieve(void) {
    char *composite = calloc(limit, 1);
    long count = 0;
    for (long n = 2; n < limit; n++) {
        count += !composite[n];
        for (long multiple = n * n; !composite[n] && multiple < limit; multiple += n) composite[multiple] = 1;
    }
    free(composite);
    return count;
}

int main(int argc, char **argv) {
    threads = argc > 1 ? atol(argv[1]) : 1;
    limit = argc > 2 ? atol(argv[2]) : 3000000;
    if (threads < 1 || threads > MAX_THREADS) return 2;
    pthread_t workers[MAX_THREADS];
    long total = 0;
    for (long t = 0; t < threads; t++) pthread_create(&workers[t], NULL, count_primes, (void *)t);
    for (long t = 0; t < threads; t++) {
        void *count;
        pthread_join(workers[t], &count);
        total += (long)count;
    }
    if (pascal_truncated()) return 0;
    int correct = total == sieve();
    printf("%ld primes: %s\n", total, correct ? "correct" : "the sieve disagrees");
    return !correct;
}
