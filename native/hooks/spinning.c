/* Finds threads that spin on a flag in a replay run, and takes that time out of their work.
 *
 * A thread that computes never has the same registers twice, and one that spins has. Each thread is
 * checked on a timer of its CPU time, which is as coarse as the kernel's tick. Once spinning has been
 * found, the run is made again with PASCAL_SPINS set, and they are checked all the time. */
#include "slow_motion.h"

#include <errno.h>
#include <execinfo.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

enum {
    TICK_NS = 1000000,
    RECHECK_NS = 25000,   /* usually enough to get back from the handler into the loop */
    RETURN_NS = 5000,     /* the least that getting back takes */
    REST_NS = 80000,      /* for each spinning thread: twice what a check takes */
    TIGHT_LOOP = 128,     /* bytes of code */
    SPIN_LOOP = 16,       /* the same: a load, a comparison and a jump */
    REMEMBERED = 4,       /* states: within a loop, a register may hold an address and then its value */
    REPEATS = 4,          /* in a row, which no computation shows */
    SHORT_RECHECKS = 16,  /* for each long one, which thus adds half to the time of spinning */
    FRAMES = 12,
    LONGEST_NS = 500000000, /* of an interval: far beyond any wait for a turn */
    PAGE = 4096,
    PLACE_BYTES = FRAMES * PAGE,
};

static bool checks_closely;
static THREAD_LOCAL struct {
    int cpu_timer, wall_timer;
    bool running, armed, spinning;
    unsigned checks, repeats;
    uintptr_t code;
    uint64_t states[REMEMBERED], cpu, unsure;
    long sleeps;
    long too_short; /* the last interval, if it was over before the thread could go on */
} own;

static uint64_t mix(uint64_t hash, const void *data, size_t size) {
    for (size_t at = 0; at < size; at += sizeof hash) {
        uint64_t word;
        memcpy(&word, (const char *)data + at, sizeof word);
        hash = (hash ^ word) * 0x9E3779B97F4A7C15ull;
        hash ^= hash >> 32;
    }
    return hash;
}

#if defined(__x86_64__)
static uintptr_t code_of(const mcontext_t *state) { return (uintptr_t)state->gregs[REG_RIP]; }

static uint64_t hash_of(const mcontext_t *state) {
    return mix(mix(1, state->gregs, REG_RIP * sizeof *state->gregs), state->fpregs->_xmm, sizeof state->fpregs->_xmm);
}

static bool follows(uintptr_t code, const char *instruction) {
    return code % PAGE >= 2 && !memcmp((const char *)code - 2, instruction, 2);
}

/* A loop that counts its tries never repeats itself, but most of its time goes on `pause`. */
static bool at_pause(uintptr_t code) { return follows(code, "\xF3\x90"); }

static bool at_system_call(uintptr_t code) { return follows(code, "\x0F\x05") || follows(code + 2, "\x0F\x05"); }
#elif defined(__aarch64__)
static uintptr_t code_of(const mcontext_t *state) { return state->pc; }

static uint64_t hash_of(const mcontext_t *state) {
    enum { VECTORS_AT = 16, VECTOR_BYTES = 512 }; /* in the first record of the reserved space */
    return mix(mix(1, state->regs, sizeof state->regs), state->__reserved + VECTORS_AT, VECTOR_BYTES);
}

static bool is_near(uintptr_t code, uint32_t instruction) {
    const uint32_t *at = (const uint32_t *)code;
    return at[0] == instruction || (code % PAGE && at[-1] == instruction);
}

static bool at_pause(uintptr_t code) { return is_near(code, 0xD503203F); }

static bool at_system_call(uintptr_t code) { return is_near(code, 0xD4000001); }
#else /* nothing is found, and the spinning shows as work that grows with the threads */
static uintptr_t code_of(const mcontext_t *state) { return (uintptr_t)state; }

static uint64_t hash_of(const mcontext_t *state) { return mix(own.checks + 1, state, 0); }

static bool at_pause(uintptr_t code) { return !code; }

static bool at_system_call(uintptr_t code) { return code; }
#endif

static void set_timer(int timer, long nanoseconds, bool repeats) {
    struct itimerspec times = {{0, repeats ? nanoseconds : 0}, {0, nanoseconds}};
    syscall(SYS_timer_settime, timer, 0, &times, NULL);
}

/* Setting a timer can be slow, and the thread can lose its CPU meanwhile. Close rechecks count even so: they
 * follow a repeat that had time to run, and must all fit into one turn, before the flag changes. */
static void check_again(long nanoseconds) {
    if (signals_only_on_cpu) return;
    uint64_t due = read_nanoseconds(CLOCK_MONOTONIC) + (uint64_t)nanoseconds;
    own.armed = true;
    set_timer(own.wall_timer, nanoseconds, false);
    bool late = read_nanoseconds(CLOCK_MONOTONIC) + RETURN_NS > due;
    own.too_short = late && !(checks_closely && nanoseconds == RECHECK_NS) ? nanoseconds : 0;
}

/* The calls that lead to the loop, innermost first, as return addresses within their object files. */
static void write_place(uintptr_t code) {
    char path[4096], program[1024] = "";
    void *frames[FRAMES];
    snprintf(path, sizeof path, "%s/spin", pascal_folder);
    char *text = pascal_map_file(path, PLACE_BYTES, true);
    size_t length = 0;
    if (!text) return;
    if (pascal_self) pascal_self->muted++;
    int depth = readlink("/proc/self/exe", program, sizeof program - 1) > 0 ? backtrace(frames, FRAMES) : 0, at = 0;
    while (at < depth && (uintptr_t)frames[at] != code) at++;
    for (; at < depth && length < PLACE_BYTES; at++) {
        Dl_info symbol;
        struct link_map *object;
        if (in_hooks(frames[at]) || !dladdr1(frames[at], &symbol, (void **)&object, RTLD_DL_LINKMAP)) continue;
        size_t address = (uintptr_t)frames[at] + ((uintptr_t)frames[at] == code) - object->l_addr;
        const char *name = object->l_name[0] ? object->l_name : program;
        length += (size_t)snprintf(text + length, PLACE_BYTES - length, "%zu %s\n", address, name);
    }
    if (pascal_self) pascal_self->muted--;
    munmap(text, PLACE_BYTES);
}

static bool has_slept(void) {
    struct rusage usage = {0};
    getrusage(RUSAGE_THREAD, &usage);
    long before = own.sleeps;
    return (own.sleeps = usage.ru_nvcsw) != before;
}

/* The longer the more threads spin, so that together they leave most of the CPU to those that work. */
static void rest(void) {
    uint64_t nanoseconds = roster->spinning * REST_NS;
    syscall(SYS_nanosleep, &(struct timespec){(time_t)(nanoseconds / 1000000000), nanoseconds % 1000000000}, NULL);
}

static bool is_within(uintptr_t code, uintptr_t other, uintptr_t bytes) { return code - other + bytes < 2 * bytes; }

static bool repeats_itself(const mcontext_t *state) {
    uint64_t hash = hash_of(state);
    bool seen = at_pause(code_of(state)) && code_of(state) == own.code;
    for (unsigned i = 0; i < REMEMBERED; i++) seen |= own.states[i] == hash;
    own.states[own.checks++ % REMEMBERED] = hash;
    return seen && !at_system_call(code_of(state));
}

/* The way back from the handler cannot be timed, and may take up the whole interval. So each repeat doubles
 * the interval until spinning is certain, and from then on a long one comes now and then. */
static long recheck_interval(void) {
    if (!checks_closely && own.repeats < REPEATS) return RECHECK_NS << own.repeats;
    return (own.repeats + 1) % SHORT_RECHECKS ? RECHECK_NS : TURN_NS;
}

static void check(const mcontext_t *state, bool is_tick) {
    uintptr_t code = code_of(state);
    uint64_t now = cpu_time(), step = now - own.cpu;
    static _Atomic uintptr_t at_last_tick; /* of any thread: each of many may spin for less than a tick */
    bool nearby = is_tick && is_within(code, atomic_exchange(&at_last_tick, code), TIGHT_LOOP);
    /* One repeat proves little: a page fault, or the handler's own return, can use up the whole interval. */
    own.repeats = repeats_itself(state) ? own.repeats + 1 : 0;
    bool spins = own.repeats >= REPEATS;
    own.armed = false;
    /* A loop that reads a changing value seems to work each time that it changes. */
    if (!own.repeats) own.unsure = step + (is_within(code, own.code, SPIN_LOOP) ? own.unsure : 0);
    own.code = code;
    if (own.repeats && checks_closely) own_entry->wasted += step;
    if (spins && !own.spinning) {
        if (!roster->spins) write_place(code);
        roster->unsure += own.unsure > TURN_NS ? own.unsure : TURN_NS;
        own.unsure = 0;
        roster->spins++;
    }
    if (spins != own.spinning) roster->spinning += spins ? 1 : -1;
    own.spinning = spins;
    if (spins) rest();
    bool blocked = has_slept() && at_system_call(code);
    own.cpu = cpu_time();
    if (checks_closely) own_entry->wasted += own.cpu - now;
    if (own.repeats || (nearby && !blocked)) check_again(recheck_interval());
    else if (checks_closely && !blocked) check_again(TURN_NS);
}

/* A thread that has had no time to run has the same registers, whatever it does. */
static void on_timer(int signal, siginfo_t *info, void *context) {
    (void)signal;
    bool is_tick = info->si_value.sival_int;
    if (!own.running || !own_entry || (is_tick && own.armed)) return;
    int saved = errno;
    if (own.too_short && !signals_only_on_cpu) check_again(own.too_short < LONGEST_NS / 2 ? 2 * own.too_short : LONGEST_NS);
    else check(&((const ucontext_t *)context)->uc_mcontext, is_tick);
    errno = saved;
}

static bool make_timer(clockid_t clock, int *timer) {
    struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = STACK_SAMPLE_SIGNAL};
    event.sigev_value.sival_int = clock == CLOCK_THREAD_CPUTIME_ID;
    event._sigev_un._tid = own_entry->tid;
    return syscall(SYS_timer_create, clock, &event, timer) == 0;
}

void spin_checks_begin(void) {
    if (!pascal_checks_spins) {
        struct sigaction action = {.sa_sigaction = on_timer, .sa_flags = SA_RESTART | SA_SIGINFO};
        sigaction(STACK_SAMPLE_SIGNAL, &action, NULL);
        pascal_checks_spins = true;
        if ((checks_closely = getenv("PASCAL_SPINS") != NULL)) note_unmodelled();
    }
    memset(&own, 0, sizeof own);
    own.running = make_timer(CLOCK_THREAD_CPUTIME_ID, &own.cpu_timer) && make_timer(CLOCK_MONOTONIC, &own.wall_timer);
    if (own.running) set_timer(own.cpu_timer, TICK_NS, true);
    spin_checks_resume();
}

void spin_checks_resume(void) {
    if (checks_closely && own.running && !own.armed) check_again(TURN_NS);
}

void spin_checks_stay_on_cpu(void) {
    if (own.running) set_timer(own.wall_timer, 0, false);
    own.armed = false;
    own.too_short = 0;
}

void spin_checks_end(void) {
    if (!own.running) return;
    own.running = false;
    if (own.spinning) roster->spinning--;
    syscall(SYS_timer_delete, own.cpu_timer);
    syscall(SYS_timer_delete, own.wall_timer);
}
