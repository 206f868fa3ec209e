/* Samples each thread's stack, many times a second, to learn which lines it works on between the calls
 * that the trace records. This disturbs the program, so it is done in one run of its own, whose time is
 * not used. measure/looks.py reads the files. */
#undef _FORTIFY_SOURCE
#include "hooks.h"

#include <errno.h>
#include <execinfo.h>
#include <fcntl.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/select.h>
#include <sys/syscall.h>
#include <threads.h>
#include <unistd.h>

enum {
    FRAMES = 45,
    FIRST_PERIOD = 250000,  /* nanoseconds, by the wall clock, so that blocking calls are seen too */
    SAMPLES_AT_A_PERIOD = 500, /* then it doubles, which bounds the file */
};

struct stack_sample {
    uint64_t since, now; /* ticks */
    uint32_t thread, depth;
    void *frames[FRAMES];
};

static int file = -1;
static THREAD_LOCAL struct {
    int timer;
    bool running;
    unsigned samples;
    uint64_t since;
} own;

static void set_period(long nanoseconds) {
    struct timespec period = {nanoseconds / 1000000000, nanoseconds % 1000000000};
    syscall(SYS_timer_settime, own.timer, 0, &(struct itimerspec){period, period}, NULL);
}

static void take_sample(int signal) {
    (void)signal;
    struct thread *self = pascal_self;
    if (!self || !own.running) return;
    int saved = errno;
    struct stack_sample sample = {own.since, pascal_ticks(), (uint32_t)(self->record - pascal_trace->threads), 0, {0}};
    self->muted++; /* the unwinder may take locks */
    sample.depth = (uint32_t)backtrace(sample.frames, FRAMES);
    self->muted--;
    if (write(file, &sample, sizeof sample) < 0) own.running = false;
    if (++own.samples % SAMPLES_AT_A_PERIOD == 0) set_period((long)FIRST_PERIOD << own.samples / SAMPLES_AT_A_PERIOD);
    own.since = pascal_ticks();
    errno = saved;
}

void stack_samples_begin(void) {
    if (!pascal_takes_looks) return;
    struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = STACK_SAMPLE_SIGNAL};
    event._sigev_un._tid = (pid_t)syscall(SYS_gettid);
    own.since = pascal_ticks();
    own.running = syscall(SYS_timer_create, CLOCK_MONOTONIC, &event, &own.timer) == 0;
    if (own.running) set_period(FIRST_PERIOD);
}

void stack_samples_end(void) {
    if (own.running) syscall(SYS_timer_delete, own.timer);
    own.running = false;
}

static int open_beside_trace(const char *suffix) {
    char path[4096];
    const struct header *header = &pascal_trace->header;
    snprintf(path, sizeof path, "%s/%u-%llu.%s", pascal_folder, header->pid,
             (unsigned long long)header->born.nanoseconds, suffix);
    return open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
}

static int list_object(struct dl_phdr_info *object, size_t size, void *list) {
    (void)size;
    char program[1024] = "";
    if (!object->dlpi_name[0] && readlink("/proc/self/exe", program, sizeof program - 1) < 0) return 0;
    for (const ElfW(Phdr) *part = object->dlpi_phdr; part < object->dlpi_phdr + object->dlpi_phnum; part++) {
        if (part->p_type != PT_LOAD || !(part->p_flags & PF_X)) continue;
        dprintf(*(int *)list, "%zu %zu %zu %s%s\n", (size_t)object->dlpi_addr, (size_t)part->p_vaddr,
                (size_t)part->p_memsz, object->dlpi_name, program);
    }
    return 0;
}

/* Again at the end, for what the program has loaded since. */
__attribute__((destructor)) static void list_objects(void) {
    if (!pascal_takes_looks || !pascal_trace) return;
    stack_samples_end();
    int list = open_beside_trace("objects");
    dl_iterate_phdr(list_object, &list);
    close(list);
}

static void start_in_process(void) {
    own.running = false; /* a forked child has no timer */
    if (!pascal_trace) return;
    file = open_beside_trace("looks");
    list_objects();
    stack_samples_begin();
}

void stack_samples_attach(void) {
    if (!getenv("PASCAL_LOOKS")) return;
    void *frame;
    backtrace(&frame, 1); /* loads the unwinder, which a signal handler must not do */
    sigaction(STACK_SAMPLE_SIGNAL, &(struct sigaction){.sa_handler = take_sample, .sa_flags = SA_RESTART}, NULL);
    pascal_takes_looks = true;
    start_in_process();
    pthread_atfork(NULL, NULL, start_in_process);
}

/* A signal would cut these short. The sample that falls due in one is taken as it ends, and stands for it. */
#define UNDISTURBED(RESULT, name, parameters, arguments) \
    EXPORT RESULT name parameters {                      \
        bool held = pascal_hold_stack_samples();                 \
        RESULT result = NEXT(name) arguments;            \
        pascal_release_stack_samples(held);                      \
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
