/* Gravitating bodies, in plain OpenMP with no marks: each parallel region is found by itself. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

struct body {
    double x, y, vx, vy;
};

static void accelerate(struct body *bodies, int n, double dt) {
#pragma omp parallel for
    for (int i = 0; i < n; i++) {
        double ax = 0, ay = 0;
        for (int j = 0; j < n; j++) {
            double dx = bodies[j].x - bodies[i].x, dy = bodies[j].y - bodies[i].y;
            double squared = dx * dx + dy * dy + 1e-3, pull = 1 / (n * squared * sqrt(squared));
            ax += dx * pull;
            ay += dy * pull;
        }
        bodies[i].vx += ax * dt;
        bodies[i].vy += ay * dt;
    }
}

static void move(struct body *bodies, int n, double dt) {
#pragma omp parallel for
    for (int i = 0; i < n; i++) {
        bodies[i].x += bodies[i].vx * dt;
        bodies[i].y += bodies[i].vy * dt;
    }
}

int main(int argc, char **argv) {
    int n = argc > 1 ? atoi(argv[1]) : 2000;
    struct body *bodies = malloc(n * sizeof *bodies);
    if (!bodies) return 2;
    for (int i = 0; i < n; i++) bodies[i] = (struct body){sqrt(1.0 * i / n) * cos(2.4 * i), sqrt(1.0 * i / n) * sin(2.4 * i), 0, 0};
    for (int step = 0; step < 8; step++) {
        accelerate(bodies, n, 0.01);
        move(bodies, n, 0.01);
    }

    double momentum = 0; /* which began at zero, and is conserved */
    for (int i = 0; i < n; i++) momentum += bodies[i].vx;
    printf("%d bodies: %s\n", n, fabs(momentum) < 1e-9 ? "correct" : "momentum is not conserved");
    free(bodies);
    return !(fabs(momentum) < 1e-9);
}
