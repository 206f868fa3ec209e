/* Runs one program on given CPUs, times it, and leaves none of its descendants alive.
 *
 *   pascal-supervise CHANNEL CPUS PRELOAD TRACES PROGRAM [ARGUMENT...]
 *
 * CHANNEL is a socket to the caller. One line is sent when the program ends:
 *
 *   start-ns stop-ns wait-status exec-errno cpu-ns peak-KiB tree-cpu-ns tree-peak-bytes
 *
 * TRACES is the folder of its traces. Unless that is empty, the memory of all its processes is sampled.
 * When the caller shuts the socket down, or dies in any way, the program is ended. With a CHANNEL of -1, as for a
 * rank on another node, it ends as the program did.
 *
 * PASCAL_VIEW lists descriptors of the namespaces to run in, and PASCAL_GUARD names the policy of a guard.
 */
#define _GNU_SOURCE
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "guard.h"
#include "memory.h"

enum { GRACE_MS = 2000 };

static long long cpu_nanoseconds(const struct rusage *usage) {
    return (usage->ru_utime.tv_sec + usage->ru_stime.tv_sec) * 1000000000ll +
           (usage->ru_utime.tv_usec + usage->ru_stime.tv_usec) * 1000ll;
}

static int pin(char *list) {
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    if (!*list) return 0;
    for (char *cpu = strtok(list, ","); cpu; cpu = strtok(NULL, ",")) CPU_SET(atoi(cpu), &cpus);
    return sched_setaffinity(0, sizeof cpus, &cpus);
}

static void read_stat(long pid, char *text, size_t size) {
    snprintf(text, size, "/proc/%ld/stat", pid);
    int file = open(text, O_RDONLY);
    ssize_t length = file < 0 ? 0 : read(file, text, size - 1);
    text[length > 0 ? length : 0] = 0;
    if (file >= 0) close(file);
}

/* Orphans become this process's children, so ending children until none is left ends them all,
 * whatever process group or session they moved to. */
static void end_descendants(void) {
    for (pid_t reaped; (reaped = waitpid(-1, NULL, WNOHANG)) >= 0;) {
        DIR *processes = reaped ? NULL : opendir("/proc");
        if (!processes) continue;
        for (struct dirent *entry; (entry = readdir(processes));) {
            char stat[512];
            long pid = atol(entry->d_name);
            if (pid <= 0) continue;
            read_stat(pid, stat, sizeof stat);
            const char *after_name = strrchr(stat, ')');
            if (after_name && atol(after_name + 4) == getpid()) kill((pid_t)pid, SIGKILL);
        }
        closedir(processes);
        usleep(200);
    }
}

static int has_ended(pid_t child) {
    siginfo_t info = {0};
    return waitid(P_PID, (id_t)child, &info, WEXITED | WNOHANG | WNOWAIT) != 0 || info.si_pid == child;
}

/* Waits for the program to end. Gives up when asked to, or after `patience` milliseconds.
 * With a folder of `traces` it has no end of patience, and samples memory meanwhile. */
static int await(pid_t child, int signals, int channel, int patience, const char *traces) {
    struct pollfd watched[] = {{signals, POLLIN, 0}, {channel, POLLIN, 0}};
    struct signalfd_siginfo signal;
    while (!has_ended(child)) {
        int ready = poll(watched, 2, *traces ? sample_memory(traces) : patience);
        if ((!ready && !*traces) || watched[1].revents) return 0;
        if (watched[0].revents && read(signals, &signal, sizeof signal) > 0 && signal.ssi_signo != SIGCHLD)
            return 0;
    }
    return 1;
}

/* A Python server forks the program itself, stopped, and then becomes its supervisor. 0 for any other. */
static pid_t adopt(long long *start) {
    const char *adopted = getenv("PASCAL_ADOPTED");
    int child = 0;
    if (!adopted || sscanf(adopted, "%d %lld", &child, start) != 2 || child <= 0) return 0;
    if (waitpid(child, NULL, WNOHANG) != 0) return child; /* it has ended, or is not this process's child */
    cpu_set_t cpus;
    if (sched_getaffinity(0, sizeof cpus, &cpus) == 0) sched_setaffinity(child, sizeof cpus, &cpus);
    kill(child, SIGCONT);
    return child;
}

/* Joining a mount namespace leads to its root, so the working folder is entered anew. */
static int join_view(const char *descriptors) {
    char folder[PATH_MAX], *rest;
    if (!getcwd(folder, sizeof folder)) return errno;
    for (; *descriptors; descriptors = rest) {
        int namespace = (int)strtol(descriptors, &rest, 10);
        if (setns(namespace, 0) != 0) return errno;
        close(namespace);
    }
    return chdir(folder) != 0 ? errno : 0;
}

/* Gives 0, or the errno with which the program must not start. */
static int confine(void) {
    const char *view = getenv("PASCAL_VIEW"), *policy = getenv("PASCAL_GUARD");
    int failure = view ? join_view(view) : policy ? guard_begin(policy) : 0;
    unsetenv("PASCAL_VIEW");
    unsetenv("PASCAL_GUARD");
    return failure;
}

static int end_like(int status, int failure, const char *program) {
    if (failure) dprintf(STDERR_FILENO, "%s: %s\n", program, strerror(failure));
    if (WIFEXITED(status)) return WEXITSTATUS(status);
    sigset_t none;
    sigemptyset(&none);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    sigprocmask(SIG_SETMASK, &none, NULL);
    return raise(WTERMSIG(status)), 1;
}

int main(int argc, char **argv) {
    if (argc < 6) return 2;
    int channel = atoi(argv[1]);
    fcntl(channel, F_SETFD, FD_CLOEXEC);
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    if (*argv[3]) setenv("LD_PRELOAD", argv[3], 1);

    sigset_t watched, original;
    sigemptyset(&watched);
    int numbers[] = {SIGCHLD, SIGTERM, SIGINT, SIGHUP, SIGPIPE};
    for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++) sigaddset(&watched, numbers[i]);
    signal(SIGCHLD, SIG_DFL);
    sigprocmask(SIG_BLOCK, &watched, &original);
    int signals = signalfd(-1, &watched, SFD_CLOEXEC);

    static volatile int failure;
    static cpu_set_t own_cpus;
    sched_getaffinity(0, sizeof own_cpus, &own_cpus);
    failure = confine();
    if (pin(argv[2]) != 0) failure = errno;
    static long long start;
    start = now();
    pid_t child = adopt(&start);
    if (!child) child = vfork();
    if (child == 0) {
        if (failure) _exit(127);
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        sigprocmask(SIG_SETMASK, &original, NULL);
        execvp(argv[5], argv + 5);
        failure = errno;
        _exit(127);
    }
    if (child < 0) return 1;
    const char *traces = argv[4];
    sched_setaffinity(0, sizeof own_cpus, &own_cpus); /* so that samples are taken on an idle CPU, if any is */

    /* A launcher gets the chance to end its ranks on other nodes. */
    if (!await(child, signals, channel, -1, traces)) {
        kill(child, SIGTERM);
        if (!await(child, signals, -1, GRACE_MS, "")) kill(child, SIGKILL);
    }
    long long stop = now();
    int status = 0;
    struct rusage usage = {0}, tree = {0};
    wait4(child, &status, 0, &usage);
    end_descendants();
    getrusage(RUSAGE_CHILDREN, &tree);
    guard_end();
    if (channel < 0) return end_like(status, failure, argv[5]);

    long long memory = *traces ? peak_memory(traces, tree.ru_maxrss * 1024ll) : 0;
    dprintf(channel, "%lld %lld %d %d %lld %ld %lld %lld\n", start, stop, status, failure, cpu_nanoseconds(&usage),
            usage.ru_maxrss, cpu_nanoseconds(&tree), memory);
    return 0;
}
