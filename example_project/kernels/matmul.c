/* Matrix multiplication, marked as in the paper on the paramount method: every row costs the same,
 * so the first rows stand for all of them. */
#include <pascalops.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv) {
    long n = argc > 1 ? atol(argv[1]) : 512;
    double *a = malloc(3 * n * n * sizeof *a), *b = a + n * n, *c = b + n * n;
    if (!a) return 2;
    for (long i = 0; i < n; i++)
        for (long j = 0; j < n; j++) {
            a[i * n + j] = i + j;
            b[i * n + j] = i - j;
            c[i * n + j] = 0;
        }

#pragma omp parallel for
    for (long i = 0; i < n; i++) {
        pascal_paramount(1, n / 5, n);
        for (long k = 0; k < n; k++)
            for (long j = 0; j < n; j++) c[i * n + j] += a[i * n + k] * b[k * n + j];
        pascal_stop(1);
    }

    /* The sum over k of (i + k)(k - j) has a closed form. */
    double sum = n * (n - 1) / 2.0, squares = (n - 1) * n * (2 * n - 1) / 6.0;
    for (long i = 0; i < n; i++)
        for (long j = 0; j < n; j++)
            if (c[i * n + j] != squares + (i - j) * sum - (double)n * i * j) {
                fprintf(stderr, "wrong product at %ld, %ld\n", i, j);
                return 1;
            }
    printf("order %ld: correct\n", n);
    free(a);
}
