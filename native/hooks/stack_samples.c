/* Samples each thread's stack, many times a second, to learn which lines it works on between the calls
 * that the trace records. This disturbs the program, so it is done in runs of their own, whose time is
 * not used. profiler/stack_samples.py reads the file.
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
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

enum {
    FRAMES = 64,
    OWN_FRAMES = 3, /* the unwinder's, the handler's, and the kernel's way back from it */
    REGISTERS = 16,
    FIRST_PERIOD = 250000,     /* nanoseconds, by the wall clock, so that blocking calls are seen too */
    SAMPLES_AT_A_PERIOD = 500, /* then it doubles, which bounds the file */
    MAX_SAMPLES = 1 << 17,     /* of a process */
    MAX_MAPPINGS = 4096,
    LISTING_BYTES = 1 << 20,
    PAGE = 4096,
    POPULATE_WRITE = 23, /* MADV_POPULATE_WRITE, which older headers lack */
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

static struct {
    _Atomic uint64_t samples; /* that were begun: one whose depth is 0 was not finished */
    uint64_t listed;          /* bytes */
    char listing[LISTING_BYTES];
    struct stack_sample sample[MAX_SAMPLES];
} *file;

static THREAD_LOCAL struct {
    int timer;
    bool running, on_cpu;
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

/* On a full disk, a plain write to the mapping would end the program. Kernels before 5.14 cannot tell. */
static bool has_room(void *start, size_t size) {
    size_t offset = (uintptr_t)start % PAGE;
    return madvise((char *)start - offset, offset + size, POPULATE_WRITE) == 0 || errno == EINVAL;
}

static bool is_listed(uintptr_t address) {
    for (unsigned number = 0, count = mapping_count; number < count; number++)
        if (address >= mappings[number].start && address < mappings[number].end) return true;
    return false;
}

static void list_mapping(const char *line, size_t length) {
    char *rest;
    uintptr_t start = strtoul(line, &rest, 16), end = strtoul(rest + 1, &rest, 16);
    if (rest[3] != 'x' || mapping_count == MAX_MAPPINGS || (is_listed(start) && is_listed(end - 1))) return;
    if (file->listed + length > LISTING_BYTES || !has_room(file->listing + file->listed, length)) return;
    memcpy(file->listing + file->listed, line, length);
    file->listed += length;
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
    for (long at = 0; (got = syscall(SYS_pread64, maps, text + held, sizeof text - held, at)) > 0; at += got) {
        char *line = text, *end = text + held + got;
        for (char *last; (last = memchr(line, '\n', (size_t)(end - line))); line = last + 1)
            list_mapping(line, (size_t)(last + 1 - line));
        memmove(text, line, held = (size_t)(end - line));
    }
    syscall(SYS_close, maps);
    vain_listings += mapping_count == before;
    atomic_flag_clear(&is_listing);
}

static uint64_t cpu_nanoseconds(void) {
    struct timespec time;
    pascal_read_clock(CLOCK_THREAD_CPUTIME_ID, &time);
    return (uint64_t)time.tv_sec * 1000000000u + (uint64_t)time.tv_nsec;
}

static struct usage read_usage(void) {
    struct usage used = {.cpu = cpu_nanoseconds(), .queued = own.used.queued};
    struct rusage counts = {0};
    getrusage(RUSAGE_THREAD, &counts);
    used.kernel = (uint64_t)counts.ru_stime.tv_sec * 1000000000u + (uint64_t)counts.ru_stime.tv_usec * 1000;
    used.faults = (uint32_t)(counts.ru_minflt + counts.ru_majflt);
    used.switches = (uint32_t)(counts.ru_nvcsw + counts.ru_nivcsw);
    long long queued = used.switches == own.used.switches ? 0 : pascal_queued();
    if (queued > (long long)used.queued) used.queued = (uint64_t)queued;
    return used;
}

static void set_period(long nanoseconds) {
    struct timespec period = {nanoseconds / 1000000000, nanoseconds % 1000000000};
    syscall(SYS_timer_settime, own.timer, 0, &(struct itimerspec){period, period}, NULL);
}

static bool keep(const struct stack_sample *sample) {
    uint64_t number = file->samples++;
    if (number >= MAX_SAMPLES || !has_room(&file->sample[number], sizeof *sample)) return false;
    struct stack_sample unfinished = *sample;
    unfinished.depth = 0;
    file->sample[number] = unfinished;
    atomic_signal_fence(memory_order_release);
    file->sample[number].depth = sample->depth;
    return true;
}

static uint32_t faults_so_far(void) {
    struct rusage counts = {0};
    getrusage(RUSAGE_THREAD, &counts);
    return (uint32_t)(counts.ru_minflt + counts.ru_majflt);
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
    if (!keep(&sample)) stack_samples_end();
    else if (++own.samples % SAMPLES_AT_A_PERIOD == 0) set_period((long)FIRST_PERIOD << own.samples / SAMPLES_AT_A_PERIOD);
    own.used = used;
    own.used.faults = faults_so_far(); /* those of the file are not the program's */
    own.used.cpu = cpu_nanoseconds();
    own.since = pascal_ticks();
    if (own.on_cpu != signals_only_on_cpu) stack_samples_restart();
    errno = saved;
}

void stack_samples_begin(void) {
    if (!file) return;
    struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = STACK_SAMPLE_SIGNAL};
    event._sigev_un._tid = (pid_t)syscall(SYS_gettid);
    own.used = (struct usage){0};
    own.used = read_usage();
    own.samples = 0;
    own.since = pascal_ticks();
    own.on_cpu = signals_only_on_cpu;
    clockid_t clock = own.on_cpu ? CLOCK_THREAD_CPUTIME_ID : CLOCK_MONOTONIC;
    own.running = syscall(SYS_timer_create, clock, &event, &own.timer) == 0;
    if (own.running) set_period(FIRST_PERIOD);
}

void stack_samples_end(void) {
    if (own.running) syscall(SYS_timer_delete, own.timer);
    own.running = false;
}

void stack_samples_restart(void) {
    if (!own.running) return;
    stack_samples_end();
    stack_samples_begin();
}

/* Threads that the caller starts while this is on are ours: they are not counted, traced or sampled. */
EXPORT void pascal_hide_new_threads(int on) {
    struct thread *self = pascal_thread();
    if (self && on) self->muted++;
    else if (self) self->muted--;
}

static void start_in_process(void) {
    own.running = false; /* a forked child has no timer */
    unwinding_reset();
    if (file) munmap(file, sizeof *file);
    file = NULL;
    if (!pascal_trace) return;
    char path[4096];
    const struct header *header = &pascal_trace->header;
    snprintf(path, sizeof path, "%s/%u-%llu.samples", pascal_folder, header->pid,
             (unsigned long long)header->born.nanoseconds);
    file = pascal_map_file(path, sizeof *file, true);
    if (file && !has_room(file, 1)) file = NULL;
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
