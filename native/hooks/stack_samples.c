/* Samples each thread's stack, many times a second, to learn which lines it works on between the calls
 * that the trace records. This disturbs the program, so it is done in runs of their own, whose time is
 * not used. trace/stack_samples.py reads the files.
 *
 * Everything is written as it is seen, so a process may end in any way and nothing is lost. */
#undef _FORTIFY_SOURCE
#include "hooks.h"

#include <errno.h>
#include <execinfo.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/select.h>
#include <sys/syscall.h>
#include <threads.h>
#include <ucontext.h>
#include <unistd.h>

enum {
    FRAMES = 64,
    OWN_FRAMES = 3, /* the unwinder's, the handler's, and the kernel's way back from it */
    REGISTERS = 16,
    FIRST_PERIOD = 250000,     /* nanoseconds, by the wall clock, so that blocking calls are seen too */
    SAMPLES_AT_A_PERIOD = 500, /* then it doubles, which bounds the file */
    MAX_MAPPINGS = 4096,
    VAIN_LISTINGS = 16, /* a broken stack holds addresses that no listing will explain */
};

/* What a thread has used so far. */
struct usage {
    uint64_t cpu, kernel, queued; /* nanoseconds on a CPU, of those in the kernel, and waiting for one */
    uint32_t faults, switches;
};

struct stack_sample {
    uint64_t since, now;          /* ticks */
    uint64_t cpu, kernel, queued; /* these and `faults`: between the two */
    uint32_t faults, tid, thread, depth;
    uint64_t registers[REGISTERS]; /* they give the addresses that the instructions nearby use */
    void *frames[OWN_FRAMES + FRAMES];
};

static int file = -1, listing = -1;
static THREAD_LOCAL struct {
    int timer;
    bool running;
    unsigned samples;
    uint64_t since;
    struct usage used;
} own;

/* The mappings of code that have been written to the listing. */
static struct {
    uintptr_t start, end;
} mappings[MAX_MAPPINGS];
static atomic_uint mapping_count, vain_listings;
static atomic_flag is_listing = ATOMIC_FLAG_INIT;

static bool is_listed(uintptr_t address) {
    for (unsigned number = 0, count = mapping_count; number < count; number++)
        if (address >= mappings[number].start && address < mappings[number].end) return true;
    return false;
}

static void list_mapping(const char *line, size_t length) {
    char *rest;
    uintptr_t start = strtoul(line, &rest, 16), end = strtoul(rest + 1, &rest, 16);
    if (rest[3] != 'x' || mapping_count == MAX_MAPPINGS || (is_listed(start) && is_listed(end - 1))) return;
    syscall(SYS_write, listing, line, length);
    mappings[mapping_count].start = start;
    mappings[mapping_count].end = end;
    mapping_count++;
}

/* From /proc, since the loader's own list cannot be read in a signal handler. */
static void list_new_mappings(void) {
    static char text[16384];
    if (vain_listings >= VAIN_LISTINGS || atomic_flag_test_and_set(&is_listing)) return;
    unsigned before = mapping_count;
    long maps = syscall(SYS_openat, AT_FDCWD, "/proc/self/maps", O_RDONLY | O_CLOEXEC), got;
    size_t held = 0;
    while ((got = syscall(SYS_read, maps, text + held, sizeof text - held)) > 0) {
        char *line = text, *end = text + held + got;
        for (char *last; (last = memchr(line, '\n', (size_t)(end - line))); line = last + 1)
            list_mapping(line, (size_t)(last + 1 - line));
        memmove(text, line, held = (size_t)(end - line));
    }
    syscall(SYS_close, maps);
    vain_listings += mapping_count == before;
    atomic_flag_clear(&is_listing);
}

static uint64_t queued_nanoseconds(void) {
    char text[96] = "", *rest;
    long schedstat = syscall(SYS_openat, AT_FDCWD, "/proc/thread-self/schedstat", O_RDONLY | O_CLOEXEC);
    syscall(SYS_read, schedstat, text, sizeof text - 1);
    syscall(SYS_close, schedstat);
    strtoull(text, &rest, 10);
    return strtoull(rest, NULL, 10);
}

static uint64_t cpu_nanoseconds(void) {
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return (uint64_t)time.tv_sec * 1000000000u + (uint64_t)time.tv_nsec;
}

static struct usage read_usage(void) {
    struct usage used = {.cpu = cpu_nanoseconds(), .queued = own.used.queued};
    struct rusage counts = {0};
    getrusage(RUSAGE_THREAD, &counts);
    used.kernel = (uint64_t)counts.ru_stime.tv_sec * 1000000000u + (uint64_t)counts.ru_stime.tv_usec * 1000;
    used.faults = (uint32_t)(counts.ru_minflt + counts.ru_majflt);
    used.switches = (uint32_t)(counts.ru_nvcsw + counts.ru_nivcsw);
    uint64_t queued = used.switches == own.used.switches ? 0 : queued_nanoseconds();
    if (queued > used.queued) used.queued = queued;
    return used;
}

static void set_period(long nanoseconds) {
    struct timespec period = {nanoseconds / 1000000000, nanoseconds % 1000000000};
    syscall(SYS_timer_settime, own.timer, 0, &(struct itimerspec){period, period}, NULL);
}

static void take_sample(int signal, siginfo_t *details, void *context) {
    (void)signal, (void)details, (void)context;
    struct thread *self = pascal_self;
    if (!self || !own.running) return;
    int saved = errno;
    struct stack_sample sample = {.since = own.since, .now = pascal_ticks(), .tid = (uint32_t)self->record->tid};
    struct usage used = read_usage();
    sample.cpu = used.cpu - own.used.cpu;
    sample.kernel = used.kernel - own.used.kernel;
    sample.queued = used.queued - own.used.queued;
    sample.faults = used.faults - own.used.faults;
    sample.thread = (uint32_t)(self->record - pascal_trace->threads);
#ifdef __x86_64__
    memcpy(sample.registers, ((ucontext_t *)context)->uc_mcontext.gregs, sizeof sample.registers);
#endif
    self->muted++; /* the unwinder may take locks */
    sample.depth = unwind_stack(sample.frames, OWN_FRAMES + FRAMES);
    self->muted--;
    for (unsigned depth = OWN_FRAMES; depth < sample.depth; depth++)
        if (!is_listed((uintptr_t)sample.frames[depth])) list_new_mappings();
    if (syscall(SYS_write, file, &sample, sizeof sample) < 0) own.running = false;
    if (++own.samples % SAMPLES_AT_A_PERIOD == 0) set_period((long)FIRST_PERIOD << own.samples / SAMPLES_AT_A_PERIOD);
    own.used = used;
    own.used.cpu = cpu_nanoseconds();
    own.since = pascal_ticks();
    errno = saved;
}

void stack_samples_begin(void) {
    if (!pascal_takes_looks) return;
    struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = STACK_SAMPLE_SIGNAL};
    event._sigev_un._tid = (pid_t)syscall(SYS_gettid);
    own.used = (struct usage){0};
    own.used = read_usage();
    own.samples = 0;
    own.since = pascal_ticks();
    own.running = syscall(SYS_timer_create, CLOCK_MONOTONIC, &event, &own.timer) == 0;
    if (own.running) set_period(FIRST_PERIOD);
}

void stack_samples_end(void) {
    if (own.running) syscall(SYS_timer_delete, own.timer);
    own.running = false;
}

/* Threads that the caller starts while this is on are ours: they are not counted, traced or sampled. */
EXPORT void pascal_hide_new_threads(int on) {
    struct thread *self = pascal_thread();
    if (self && on) self->muted++;
    else if (self) self->muted--;
}

static int open_beside_trace(const char *suffix) {
    char path[4096];
    const struct header *header = &pascal_trace->header;
    snprintf(path, sizeof path, "%s/%u-%llu.%s", pascal_folder, header->pid,
             (unsigned long long)header->born.nanoseconds, suffix);
    return open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
}

static void start_in_process(void) {
    own.running = false; /* a forked child has no timer */
    unwinding_reset();
    if (!pascal_trace) return;
    file = open_beside_trace("samples");
    listing = open_beside_trace("mappings");
    mapping_count = vain_listings = 0;
    atomic_flag_clear(&is_listing);
    stack_samples_begin();
}

void stack_samples_attach(void) {
    if (!getenv("PASCAL_LOOKS")) return;
    void *frame;
    backtrace(&frame, 1); /* loads the unwinder, which a signal handler must not do */
    struct sigaction action = {.sa_sigaction = take_sample, .sa_flags = SA_RESTART | SA_SIGINFO};
    sigaction(STACK_SAMPLE_SIGNAL, &action, NULL);
    pascal_takes_looks = true;
    start_in_process();
    pthread_atfork(NULL, NULL, start_in_process);
}

/* A signal would cut these short. The sample that falls due in one is taken as it ends, and stands for it. */
#define UNDISTURBED(RESULT, name, parameters, arguments) \
    EXPORT RESULT name parameters {                      \
        bool held = pascal_hold_stack_samples();         \
        RESULT result = NEXT(name) arguments;            \
        pascal_release_stack_samples(held);              \
        return result;                                   \
    }
UNDISTURBED(unsigned, sleep, (unsigned seconds), (seconds))
UNDISTURBED(int, usleep, (useconds_t time), (time))
UNDISTURBED(int, nanosleep, (const struct timespec *time, struct timespec *left), (time, left))
UNDISTURBED(int, thrd_sleep, (const struct timespec *time, struct timespec *left), (time, left))
UNDISTURBED(int, clock_nanosleep, (clockid_t clock, int flags, const struct timespec *time, struct timespec *left),
            (clock, flags, time, left))
UNDISTURBED(int, select, (int count, fd_set *in, fd_set *out, fd_set *errors, struct timeval *time),
            (count, in, out, errors, time))
