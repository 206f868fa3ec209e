#include "reported.h"

enum { MOTIF = 48, WINDOW = 2000, CHROMOSOMES = 5, GENOME = 400000, MOTIFS = 20 };
static const int starts[CHROMOSOMES + 1] = {0, 16000, 360000, 376000, 392000, GENOME};
static unsigned char bases[GENOME + MOTIF];
static float weights[MOTIFS][MOTIF][4];

static long count_sites(int from, int to) {
    long sites = 0;
    for (int at = from; at < to; at++)                                          // blame
        for (int motif = 0; motif < MOTIFS; motif++) {                          // blame
            float score = 0;                                                    // blame
            for (int i = 0; i < MOTIF; i++) score += weights[motif][i][bases[at + i]]; // blame
            sites += score > 28;                                                // blame
        }
    return sites;
}

int main(int argc, char **argv) {
    unsigned state = 1;
    for (int at = 0; at < GENOME; at++) bases[at] = (state = state * 1664525 + 1013904223) >> 30;
    for (int motif = 0; motif < MOTIFS; motif++)
        for (int i = 0; i < MOTIF * 4; i++) weights[motif][i / 4][i % 4] = drand48();
    long sites = 0;
    if (FAULTY) {
#pragma omp parallel for schedule(dynamic) reduction(+ : sites) // blame
        for (int c = 0; c < CHROMOSOMES; c++)                   // blame
            sites += count_sites(starts[c], starts[c + 1]);     // blame
    } else {
        /* No schedule helps while one chromosome is most of the genome, so cut them up. */
#pragma omp parallel for schedule(dynamic) reduction(+ : sites)
        for (int from = 0; from < GENOME; from += WINDOW) sites += count_sites(from, from + WINDOW);
    }
    printf("%ld\n", sites);
}
