/* Binds a rank to its share of the run's CPUs, waits for the run's turn, and becomes the program.
 *
 *   pascal-bind-rank PROGRAM [ARGUMENT...]
 *
 * Launchers bind ranks differently at different counts, so their binding is off and this is used. A
 * preloaded library would come too late: with OMP_PROC_BIND, libgomp binds the process as it loads.
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "pauses.h"

enum { BETWEEN_LOOKS_US = 2000 };

static const char *rank_on_node(void) {
    const char *rank = getenv("OMPI_COMM_WORLD_LOCAL_RANK");
    if (!rank) rank = getenv("MPI_LOCALRANKID");
    return rank ? rank : getenv("SLURM_LOCALID");
}

static void take_share(cpu_set_t *cpus, int rank, int threads) {
    cpu_set_t own;
    CPU_ZERO(&own);
    for (int cpu = 0, position = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, cpus) && position++ / threads == rank) CPU_SET(cpu, &own);
    if (CPU_COUNT(&own) == threads && sched_setaffinity(0, sizeof own, &own) == 0) *cpus = own;
}

/* A launcher is never stopped, so it can start a rank while the run's clocks stand still. */
static void await_turn(const char *traces) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/" PAUSES_FILE, traces);
    int file = open(path, O_RDONLY | O_CLOEXEC);
    struct pauses *pauses = mmap(NULL, sizeof *pauses, PROT_READ, MAP_SHARED, file, 0);
    while (pauses != MAP_FAILED && pauses->nanoseconds.frozen) usleep(BETWEEN_LOOKS_US);
}

int main(int argc, char **argv) {
    if (argc < 2) return 2;
    const char *threads = getenv("PASCAL_RANK_THREADS"), *rank = rank_on_node();
    cpu_set_t cpus;
    if (sched_getaffinity(0, sizeof cpus, &cpus) == 0) {
        char count[16];
        if (rank && threads && atoi(threads) > 0) take_share(&cpus, atoi(rank), atoi(threads));
        snprintf(count, sizeof count, "%d", CPU_COUNT(&cpus));
        setenv("PASCAL_RANK_CPUS", count, 1);
    }
    if (getenv("PASCAL_TRACE")) await_turn(getenv("PASCAL_TRACE"));
    execvp(argv[1], argv + 1);
    perror(argv[1]);
    return 127;
}
