#include "reported.h"

enum { BATCHES = 300, VALUES = 6000 };
static char text[VALUES * 24];

static double *parse(char *cursor) {
    double *values = malloc(VALUES * sizeof *values);
    for (int i = 0; i < VALUES; i++) values[i] = strtod(cursor, &cursor); // blame
    return values;
}

static double score(double *values, int batch) {
    double sum = 0;
    for (int i = 0; i < VALUES; i++) sum += compute(values[i] * batch, 4);
    free(values);
    return sum;
}

int main(int argc, char **argv) {
    int faulty = FAULTY;
    static double scores[BATCHES];
    char *end = text;
    for (int i = 0; i < VALUES; i++) end += sprintf(end, "%.15g ", sqrt(i + 0.5));
#pragma omp parallel
#pragma omp single
    for (int batch = 0; batch < BATCHES; batch++) {
        if (faulty) {
            double *values = parse(text); // blame
#pragma omp task
            scores[batch] = score(values, batch);
        } else {
            /* The workers get raw text, so that parsing is shared too. */
#pragma omp task
            scores[batch] = score(parse(text), batch);
        }
    }
    double total = 0;
    for (int batch = 0; batch < BATCHES; batch++) total += scores[batch];
    printf("%g\n", total);
}
