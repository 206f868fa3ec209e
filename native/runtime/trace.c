/* The trace file, and the threads that write to it. */
#include "runtime.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

struct trace *pascal_trace;
char pascal_folder[3900];
bool pascal_records_calls, pascal_takes_looks;
void (*pascal_before_exit)(void);
int (*pascal_read_clock)(clockid_t, struct timespec *) = clock_gettime;
THREAD_LOCAL struct thread *pascal_self;
THREAD_LOCAL struct _pascal_gate _pascal_gate;

static pthread_key_t exit_key;
static struct thread *threads[MAX_THREADS];
static THREAD_LOCAL bool retired;

int pascal_abi(void) { return PASCAL_ABI; }

static void map_trace(void) {
    char path[4000];
    struct trace *trace = pascal_trace = NULL;
    /* One pid has several files when it calls exec, and pids repeat across nodes. */
    for (int attempt = 0; !trace && attempt < 1000; attempt++) {
        snprintf(path, sizeof path, "%s/%d-%d.trace", pascal_folder, (int)getpid(), attempt);
        trace = pascal_map_file(path, sizeof *trace, true);
        if (!trace && errno != EEXIST) return;
    }
    if (!trace) return;
    trace->header.abi = PASCAL_ABI;
    trace->header.pid = (uint32_t)getpid();
    trace->header.rank = -1;
    trace->header.name_bytes = 1;
    pascal_trace = trace;
    pascal_clock_start();
    trace->header.magic = PASCAL_MAGIC;
}

static void release_thread(void *state) {
    struct thread *self = state;
    if (self != pascal_self) return; /* left over from before a fork */
    pascal_settle(self, false);
    pascal_queueing_leave(self);
    pascal_self = NULL;
    retired = true;
    atomic_store(&self->record->busy, 0);
}

struct thread *pascal_enrol(void) {
    if (retired) return NULL;
    retired = true; /* also keeps out hooks that the calls below may reach */
    for (unsigned number = 0; number < MAX_THREADS; number++) {
        struct thread_record *record = &pascal_trace->threads[number];
        if (atomic_load(&record->busy) || atomic_exchange(&record->busy, 1)) continue;
        if (!threads[number]) {
            void *memory = mmap(NULL, sizeof(struct thread), PROT_READ | PROT_WRITE,
                                MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
            if (memory == MAP_FAILED) break;
            threads[number] = memory;
        }
        struct thread *self = threads[number];
        self->record = record;
        record->tid = (int32_t)syscall(SYS_gettid);
        self->sites = pascal_trace->sites[number];
        self->depth = self->muted = self->team = 0;
        self->checked = (struct stall_check){0};
        self->created = self->salt = self->next_upkeep = 0;
        self->epoch++;
        pascal_raise(&pascal_trace->header.threads, number + 1);
        pthread_setspecific(exit_key, self);
        retired = false;
        return pascal_self = self;
    }
    pascal_fault(TOO_MANY_THREADS, 0, 0, NULL);
    return NULL;
}

struct event *pascal_next_chunk(struct thread *self, bool essential, uint64_t now) {
    atomic_uint *taken = &pascal_trace->header.chunks;
    unsigned limit = essential ? MAX_CHUNKS : DETAIL_CHUNKS;
    unsigned number = atomic_load_explicit(taken, memory_order_relaxed);
    while (number < limit && !atomic_compare_exchange_weak(taken, &number, number + 1)) {}
    if (number >= limit) {
        if (!self->record->cut) self->record->cut = now;
        return NULL;
    }
    self->chunk = &pascal_trace->chunks[number];
    self->chunk->thread = (uint32_t)(self->record - pascal_trace->threads);
    self->chunk->used = 1;
    return self->chunk->events;
}

/* A forked child gets a file of its own. Spans that it inherited still point into the parent's,
 * so that mapping is replaced by private memory rather than removed. */
static void restart_in_child(void) {
    if (!pascal_trace) return;
    unsigned hooked = pascal_trace->header.flags & (HOOKED | SHELL | HAS_REGIONS | HAS_POOL);
    mmap(pascal_trace, sizeof(struct trace), PROT_READ | PROT_WRITE,
         MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_NORESERVE, -1, 0);
    struct thread *parent = pascal_self;
    memset(threads, 0, sizeof threads);
    memset(&_pascal_gate, 0, sizeof _pascal_gate);
    pascal_self = NULL;
    map_trace();
    struct thread *self = pascal_thread();
    if (!self) return;
    pascal_trace->header.flags = hooked;
    pascal_progress_start(false);
    /* The child may stop the regions that were open at the fork. */
    for (unsigned depth = 0; parent && depth < parent->depth; depth++) {
        const struct cached_site *open = parent->frames[depth].span.cached;
        struct cached_site *cached = pascal_mark(self, REGION, open->id, (int)open->line, open->place);
        if (!cached) continue;
        cached->opened = LOGGED_ENTRIES; /* their time is the parent's to record */
        pascal_push(self, cached, 0, NULL);
        cached->opened = 0;
    }
}

__attribute__((constructor)) void pascal_attach(void) {
    const char *path = getenv("PASCAL_TRACE");
    if (pascal_folder[0] || !path || !*path || strlen(path) >= sizeof pascal_folder) return;
    strcpy(pascal_folder, path);
    if (pthread_key_create(&exit_key, release_thread) != 0) return;
    pascal_plan_read();
    map_trace();
    if (pascal_thread()) pascal_progress_start(false);
    pthread_atfork(NULL, NULL, restart_in_child);
}

/* For a Python server, each of whose forks is a run with a plan and a folder of its own. */
void pascal_follow_environment(void) {
    const char *path = getenv("PASCAL_TRACE");
    if (!pascal_trace || !path || strlen(path) >= sizeof pascal_folder) return;
    strcpy(pascal_folder, path);
    pascal_plan_read();
}

void pascal_record_exit(void) {
    /* A child of vfork shares its parent's memory. */
    struct thread *self = pascal_trace && pascal_trace->header.pid == (uint32_t)getpid() ? pascal_thread() : NULL;
    if (!self) return;
    pascal_progress_stop();
    self->next_upkeep = 0;
    pascal_trace->header.died = pascal_now(self);
    pascal_queueing_end();
    if (pascal_before_exit) pascal_before_exit();
}

__attribute__((destructor)) static void detach(void) { pascal_record_exit(); }

/* Other threads would keep running through exit handlers, so these are left out. */
void pascal_end_early(void) {
    pascal_trace->header.flags |= ENDED_EARLY;
    pascal_record_exit();
    if (pascal_trace->header.rank >= 0) return; /* the supervisor ends all ranks together */
    fflush(NULL);
    _exit(0);
}

/* By a file, since a mapped one is not seen to change from another node. See run/ending.py. */
void pascal_announce(const char *name) {
    char path[4096];
    int saved = errno;
    snprintf(path, sizeof path, "%s/%s", pascal_folder, name);
    close(open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
    snprintf(path, sizeof path, "%s/bell", pascal_folder);
    int bell = open(path, O_RDWR | O_NONBLOCK | O_CLOEXEC);
    if (bell >= 0) {
        while (write(bell, "", 1) < 0 && errno == EINTR) {}
        close(bell);
    }
    errno = saved;
}
