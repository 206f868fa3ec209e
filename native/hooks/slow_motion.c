/* Signs threads in and out of the roster, and keeps polling from counting as work. */
#include "slow_motion.h"

#include <errno.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "caller.h"

enum { POLL_NS = 30000 }; /* a thread that yields again after less CPU time has only looked for work */

struct roster *roster;
THREAD_LOCAL struct roster_entry *own_entry;
static THREAD_LOCAL uint64_t last_yield;

void sign_in(enum origin origin) {
    own_entry = NULL;
    uint64_t number = roster ? roster->threads++ : ROSTER_SIZE;
    if (number >= ROSTER_SIZE) return;
    own_entry = &roster->entries[number];
    own_entry->pid = getpid();
    own_entry->tid = (int32_t)syscall(SYS_gettid);
    own_entry->wasting = origin != FIRST_THREAD; /* until it is through the start gate */
    own_entry->origin = origin;
    last_yield = 0;
    spin_checks_begin();
}

/* The kernel's accounts go with the thread, so it leaves its last turn here. */
void sign_out(void) {
    if (!own_entry || own_entry->pid != getpid()) return; /* a child of vfork shares its parent's memory */
    spin_checks_end();
    long long queued = pascal_queued();
    own_entry->queued = queued > 0 ? (uint64_t)queued : 0;
    own_entry->ran = cpu_time();
    own_entry->ended = 1;
    own_entry = NULL;
}

/* After exec, the thread is signed in already. */
static struct roster_entry *earlier_entry(void) {
    for (uint64_t number = 0; number < roster->threads && number < ROSTER_SIZE; number++)
        if (roster->entries[number].tid == getpid() && !roster->entries[number].ended) return &roster->entries[number];
    return NULL;
}

static void map_roster(void) {
    char path[4096];
    int saved = errno;
    snprintf(path, sizeof path, "%s/" ROSTER_FILE, pascal_folder);
    if ((roster = pascal_map_file(path, sizeof *roster, false))) {
        if ((own_entry = earlier_entry())) spin_checks_begin();
        else sign_in(FIRST_THREAD);
    }
    errno = saved;
}

static THREAD_LOCAL struct start forking;

static void before_fork(void) {
    if (pascal_trace && !(pascal_trace->header.flags & SHELL)) shorten_turns();
    forking = start_begin(true);
}

static void in_parent(void) { start_end(forking); }

/* A Python server has no roster. Each of its forks is a run, and has one. */
static void in_child(void) {
    if (!roster) {
        map_roster();
        return;
    }
    sign_in(OTHER_THREAD);
    start_wait(forking);
}

/* A library's constructor may start threads before ours has run. */
__attribute__((constructor)) void open_roster(void) {
    static bool tried;
    if (tried) return;
    tried = true;
    pascal_attach();
    if (!pascal_trace || !pretended_cpus()) return;
    map_roster();
    pthread_atfork(before_fork, in_parent, in_child);
}

__attribute__((destructor)) static void sign_out_at_exit(void) { sign_out(); }

/* Free-threaded Python yields 40 times before it sleeps on a lock. On a CPU of its own that takes
 * microseconds. Here it would send the thread to the back of the queue, while a sleeper is woken first. */
enum { YIELDS_BEFORE_PARKING = 40 };

static bool is_about_to_park(const void *caller, bool polled_just_now) {
    static THREAD_LOCAL unsigned yields;
    yields = polled_just_now ? yields + 1 : 1;
    struct thread *self = pascal_hooked_thread();
    return yields <= YIELDS_BEFORE_PARKING && self && owner_at(self, caller) == INTERPRETER;
}

EXPORT int sched_yield(void) {
    if (!own_entry) return NEXT(sched_yield)();
    uint64_t before = cpu_time(), wasted = own_entry->wasted;
    bool polled_just_now = before - last_yield < POLL_NS;
    int result = is_about_to_park(CALLER, polled_just_now) ? 0 : NEXT(sched_yield)();
    uint64_t since = polled_just_now ? last_yield : before;
    last_yield = cpu_time();
    own_entry->wasted = wasted + last_yield - since;
    return result;
}
