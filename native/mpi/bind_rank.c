/* Binds a rank to its share of the run's CPUs, and becomes the program.
 *
 *   pascal-bind-rank PROGRAM [ARGUMENT...]
 *
 * Launchers bind ranks differently at different counts, so their binding is off and this is used. A
 * preloaded library would come too late: with OMP_PROC_BIND, libgomp binds the process as it loads.
 */
#define _GNU_SOURCE
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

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
    execvp(argv[1], argv + 1);
    perror(argv[1]);
    return 127;
}
