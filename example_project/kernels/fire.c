/* A forest fire, as in KappaPi's case study. The master splits the fire line, each worker advances
 * its piece, and the master merges the pieces, spaces the points evenly and splits again.
 *
 *   fire POINTS STEPS [sleep]
 *
 * The line spreads by Huygens' principle: each point lights an ellipse stretched by the wind. With
 * `sleep`, the fuel model and the master's bookkeeping wait instead of computing, so that many ranks
 * can run on a few cores.
 */
#include <math.h>
#include <mpi.h>
#include <pascalops.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

struct point {
    double x, y;
};

static const double ALONG = 1.5, ACROSS = 1, DRIFT = 0.8, DT = 0.01; /* the wind blows along x */
enum { POINT_US = 40, ROUND_US = 6000, PIECE_US = 2500 };
static int sleeping;

static void model_cost(double microseconds) {
    long wait = (long)(1000 * microseconds);
    if (sleeping) nanosleep(&(struct timespec){wait / 1000000000, wait % 1000000000}, NULL);
    else for (volatile double heat = 2; (wait -= 250) > 0;) heat = sqrt(heat + 2);
}

/* `line` has a neighbour before and after the piece. */
static void advance(const struct point *line, int count, struct point *moved) {
    for (int i = 1; i <= count; i++) {
        double nx = line[i + 1].y - line[i - 1].y, ny = line[i - 1].x - line[i + 1].x;
        double reach = hypot(ALONG * nx, ACROSS * ny);
        moved[i - 1].x = line[i].x + DT * (ALONG * ALONG * nx / reach + DRIFT);
        moved[i - 1].y = line[i].y + DT * ACROSS * ACROSS * ny / reach;
    }
    model_cost(POINT_US * count);
}

static void space_evenly(const struct point *from, int count, struct point *to) {
    double length = 0, passed = 0;
    for (int i = 0; i < count; i++)
        length += hypot(from[(i + 1) % count].x - from[i].x, from[(i + 1) % count].y - from[i].y);
    for (int i = 0, placed = 0; placed < count; i++) {
        struct point a = from[i % count], b = from[(i + 1) % count];
        double side = hypot(b.x - a.x, b.y - a.y);
        for (double t; placed < count && (t = (placed * length / count - passed) / side) < 1; placed++)
            to[placed] = (struct point){a.x + t * (b.x - a.x), a.y + t * (b.y - a.y)};
        passed += side;
    }
}

static int piece_start(int worker, int workers, int points) { return (int)((long)points * worker / workers); }

static void master_step(struct point *line, struct point *moved, int points, int workers) {
    line[0] = line[points];
    line[points + 1] = line[1];
    if (!workers) advance(line, points, moved);
    for (int w = 0; w < workers; w++) {
        int first = piece_start(w, workers, points), count = piece_start(w + 1, workers, points) - first;
        MPI_Send(line + first, 2 * (count + 2), MPI_DOUBLE, w + 1, 0, MPI_COMM_WORLD);
    }
    for (int w = 0; w < workers; w++) {
        int first = piece_start(w, workers, points), count = piece_start(w + 1, workers, points) - first;
        MPI_Recv(moved + first, 2 * count, MPI_DOUBLE, w + 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
    space_evenly(moved, points, line + 1);
    model_cost(ROUND_US + PIECE_US * workers);
}

static void worker_step(struct point *line, struct point *moved, int count) {
    MPI_Recv(line, 2 * (count + 2), MPI_DOUBLE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    advance(line, count, moved);
    MPI_Send(moved, 2 * count, MPI_DOUBLE, 0, 0, MPI_COMM_WORLD);
}

int main(int argc, char **argv) {
    int rank, ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    int points = argc > 1 ? atoi(argv[1]) : 1000, steps = argc > 2 ? atoi(argv[2]) : 60, workers = ranks - 1;
    sleeping = argc > 3 && !strcmp(argv[3], "sleep");
    struct point *line = calloc(points + 2, sizeof *line), *moved = calloc(points, sizeof *moved);
    for (int i = 0; i < points; i++)
        line[i + 1] = (struct point){cos(2 * acos(-1) * i / points), sin(2 * acos(-1) * i / points)};

    for (int step = 0; step < steps; step++) {
        if (!pascal_step(1, step, steps)) continue;
        if (rank == 0) master_step(line, moved, points, workers);
        else worker_step(line, moved, piece_start(rank, workers, points) - piece_start(rank - 1, workers, points));
        pascal_stop(1);
    }

    /* The head of the fire runs with the wind at a known speed. */
    double head = 0;
    for (int i = 1; i <= points; i++) head = fmax(head, line[i].x);
    int checks = rank == 0 && !pascal_truncated(), correct = fabs(head - 1 - steps * DT * (ALONG + DRIFT)) < 0.01;
    if (checks) printf("the head is at %.3f: %s\n", head, correct ? "correct" : "wrong");
    MPI_Finalize();
    return checks && !correct;
}
