/* Runs one program on given CPUs, times it, and leaves none of its descendants alive.
 *
 *   pascal-supervise CHANNEL CPUS PRELOAD TRACES PROGRAM [ARGUMENT...]
 *
 * CHANNEL is a socket to the caller. One line is sent when the program ends:
 *
 *   start-ns stop-ns wait-status exec-errno cpu-ns peak-KiB tree-cpu-ns tree-peak-bytes ran-out-of-turn
 *
 * TRACES is the folder of its traces. Unless that is empty, the memory of all its processes is sampled.
 * When the caller shuts the socket down, or dies in any way, the program is ended. With a CHANNEL of -1, as for a
 * rank on another node, it ends as the program did.
 *
 * With PASCAL_TURNS set, the program runs only for as long as each `struct command` on the channel says, and a newline
 * is sent when it has been paused. Its pauses are taken off stop-ns. The value "launcher" spares the first process.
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
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "guard.h"
#include "memory.h"
#include "pausing.h"
#include "scheduling.h"

enum { GRACE_MS = 2000, LEASE_NS = 2000000000 };

/* With no length, it only says that the caller is still there. */
struct command {
    int64_t nanoseconds, cpu;
};

static struct {
    bool are_taken, is_out_of_turn;
    long long turn_ends, lease_ends;
} turns;

static long long cpu_nanoseconds(const struct rusage *usage) {
    return (usage->ru_utime.tv_sec + usage->ru_stime.tv_sec) * 1000000000ll +
           (usage->ru_utime.tv_usec + usage->ru_stime.tv_usec) * 1000ll;
}

static int pin_to(char *list) {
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

static bool is_told_to_end(int signals) {
    struct signalfd_siginfo signal;
    return read(signals, &signal, sizeof signal) > 0 && signal.ssi_signo != SIGCHLD;
}

/* Gives false where the caller has shut the channel down. */
static bool read_command(int channel, struct command *command) {
    turns.lease_ends = now() + LEASE_NS;
    return recv(channel, command, sizeof *command, MSG_WAITALL) == sizeof *command;
}

static void begin_turn(struct command command) {
    if (!command.nanoseconds || turns.is_out_of_turn) return;
    resume_run((int)command.cpu);
    turns.turn_ends = now() + command.nanoseconds;
}

/* Ends a turn that is over, or lets the program go where the caller is silent, as after Ctrl-Z. Gives the
 * nanoseconds until there is more to do, or -1. */
static long long keep_turns(int channel) {
    if (!turns.are_taken || turns.is_out_of_turn) return -1;
    if (!is_paused() && now() >= turns.turn_ends) {
        pause_run();
        send(channel, "\n", 1, MSG_NOSIGNAL);
        turns.lease_ends = now() + LEASE_NS;
    } else if (is_paused() && now() >= turns.lease_ends) {
        resume_run(-1);
        turns.is_out_of_turn = true;
        return -1;
    }
    long long left = (is_paused() ? turns.lease_ends : turns.turn_ends) - now();
    return left > 0 ? left : 0;
}

/* Waits for the program to end, and gives false when asked to end it. With a folder of `traces` it samples
 * memory meanwhile. */
static bool await_end(pid_t child, int signals, int channel, const char *traces) {
    struct pollfd watched[] = {{signals, POLLIN, 0}, {channel, POLLIN, 0}};
    struct command command;
    while (!has_ended(child) || is_paused()) {
        long long wait = keep_turns(channel);
        long long sample = *traces && !is_paused() ? sample_memory(traces) * 1000000ll : -1;
        if (wait < 0 || (sample >= 0 && sample < wait)) wait = sample;
        ppoll(watched, 2, wait < 0 ? NULL : &(struct timespec){wait / 1000000000, wait % 1000000000}, NULL);
        if (watched[0].revents && is_told_to_end(signals)) return false;
        if (watched[1].revents && !read_command(channel, &command)) return false;
        if (watched[1].revents) begin_turn(command);
    }
    return true;
}

/* A launcher gets the chance to end its ranks on other nodes. */
static void end_program(pid_t child, int signals) {
    resume_run(-1);
    kill(child, SIGTERM);
    struct pollfd watched = {signals, POLLIN, 0};
    while (!has_ended(child))
        if (poll(&watched, 1, GRACE_MS) == 0 || is_told_to_end(signals)) kill(child, SIGKILL);
}

/* The program does not start before its first turn. */
static int await_first_turn(int channel, struct command *first) {
    struct pollfd watched = {channel, POLLIN, 0};
    int failure = pausing_begin(getenv("PASCAL_TRACE"));
    while (!failure && !first->nanoseconds) {
        turns.is_out_of_turn = poll(&watched, 1, LEASE_NS / 1000000) == 0;
        if (turns.is_out_of_turn) break;
        if (!read_command(channel, first)) failure = ECANCELED;
    }
    return failure;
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
    static long long start;
    static struct command first = {0, -1};
    const char *way = getenv("PASCAL_TURNS"), *traces = argv[4];
    static bool has_launcher;
    turns.are_taken = way, has_launcher = way && !strcmp(way, "launcher");
    unsetenv("PASCAL_TURNS");
    sched_getaffinity(0, sizeof own_cpus, &own_cpus);
    failure = confine();
    if (pin_to(argv[2]) != 0) failure = errno;
    start = now();
    if (turns.are_taken && !failure) failure = await_first_turn(channel, &first);
    if (first.cpu >= 0) pin((int)first.cpu);
    pid_t child = adopt(&start);
    resume_run(-1);
    begin_turn(first);
    if (!child) child = vfork();
    if (child == 0) {
        if (failure) _exit(127);
        if (turns.are_taken) setpgid(0, 0);
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        sigprocmask(SIG_SETMASK, &original, NULL);
        execvp(argv[5], argv + 5);
        failure = errno;
        _exit(127);
    }
    if (child < 0) return 1;
    sched_setaffinity(0, sizeof own_cpus, &own_cpus); /* so that samples are taken on an idle CPU, if any is */
    if (turns.are_taken) {
        /* Should this process be killed, Linux ends a stopped group that it leaves behind. */
        setpgid(child, child);
        spare(has_launcher ? child : 0);
        set_slice(0, SCHED_OTHER, SHORT_SLICE_NS);
    }

    if (!await_end(child, signals, channel, traces)) end_program(child, signals);
    long long stop = now() - paused_nanoseconds();
    int status = 0;
    struct rusage usage = {0}, tree = {0};
    wait4(child, &status, 0, &usage);
    end_descendants();
    getrusage(RUSAGE_CHILDREN, &tree);
    guard_end();
    if (channel < 0) return end_like(status, failure, argv[5]);

    long long memory = *traces ? peak_memory(traces, tree.ru_maxrss * 1024ll) : 0;
    dprintf(channel, "%lld %lld %d %d %lld %ld %lld %lld %d\n", start, stop, status, failure, cpu_nanoseconds(&usage),
            usage.ru_maxrss, cpu_nanoseconds(&tree), memory, turns.is_out_of_turn);
    /* Linux would drop the report if the channel were closed with a command unread. */
    while (turns.are_taken && read_command(channel, &first)) {}
    return 0;
}
