/* Progress points: places that the whole program passes, again and again, in the same order at any thread
 * count. A survey keeps running totals for each. A later run is ended at a chosen passage of one.
 *
 *   PASCAL_PROGRESS        survey, survey with items, or
 *                          kind:address:first:begin:end:object, which names the point to count,
 *                          and its passages that start the loop, start the window and end the run (0: none)
 *   PASCAL_PROGRESS_LATER  count from pascal_program_begin, and not from the start of the process
 *   PASCAL_PROGRESS_LIMIT  a survey ends after this many nanoseconds of points
 *   PASCAL_PROGRESS_WAIT   at the end, tell the supervisor and wait: other processes must not go on
 *
 * trace/progress.py reads the file.
 */
#include "runtime.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    POINT_BITS = 10,
    MAX_POINTS = 1 << POINT_BITS, /* any further ones count as part of the one before */
    MAX_SNAPSHOTS = 1024,         /* then every other one is dropped */
    MAX_SEGMENTS = 1 << 22,
    FIRST_PERIOD_TICKS = 1 << 18,
    FEWEST_BEFORE_LIMIT = 64,
    ITEM_BATCH_TICKS = 200000, /* between a thread's reports, since each takes a lock */
};
enum stamp { FIRST, BEGIN, END, STAMPS };

struct point {
    uint64_t address, kind;
    uint64_t longest, shrinking; /* ticks of one chunk, and whether chunks get smaller as the team grows */
    char object[480];
};

/* A segment lasts from one point to the next, and belongs to the first of the two. */
struct tally {
    uint64_t count, ticks, last;
};

struct snapshot {
    uint64_t ticks, cpu_nanoseconds;
    int64_t waited; /* ticks, of all threads */
    struct tally tallies[MAX_POINTS];
};

static struct progress {
    uint64_t points, snapshots, segments, begun, stamps[STAMPS], pace;
    uint64_t before_window; /* passages of the pace, which a chunk may take beyond the plan's */
    struct point point[MAX_POINTS];
    struct snapshot now, snapshot[MAX_SNAPSHOTS];
    uint64_t segment[MAX_SEGMENTS]; /* of the window: ticks since its start << POINT_BITS | point */
} *progress;

static struct {
    bool surveys, waits;
    unsigned long long kind, address, passages[STAMPS], limit;
    char object[256];
} plan;

static struct state {
    const void *codes[MAX_POINTS];
    uint16_t index[2 * MAX_POINTS];
    unsigned current, open_regions;
    bool owns_items;
    uint64_t period, stride, passed, since_snapshot, first_nanoseconds;
} state;

bool pascal_counts_points, pascal_counts_items;
static atomic_flag busy = ATOMIC_FLAG_INIT;

static bool map_progress(void) {
    char path[4000];
    const struct header *header = &pascal_trace->header;
    snprintf(path, sizeof path, "%s/%u-%llu.progress", pascal_folder, header->pid,
             (unsigned long long)header->born.nanoseconds);
    unlink(path); /* that of an earlier start */
    if (!(progress = pascal_map_file(path, sizeof *progress, true))) return pascal_counts_points = pascal_counts_items = false;
    progress->points = 1; /* point 0 is the start of the program */
    progress->begun = progress->now.ticks = state.period;
    state.period = FIRST_PERIOD_TICKS;
    state.stride = 1;
    state.first_nanoseconds = pascal_nanoseconds();
    return true;
}

void pascal_progress_start(bool at_program) {
    const char *text = getenv("PASCAL_PROGRESS"), *limit = getenv("PASCAL_PROGRESS_LIMIT");
    if (progress) munmap(progress, sizeof *progress);
    progress = NULL;
    atomic_flag_clear(&busy);
    pascal_counts_points = text && pascal_trace->header.rank <= 0 && (at_program || !getenv("PASCAL_PROGRESS_LATER"));
    pascal_counts_items = false;
    if (!pascal_counts_points) return;
    state = (struct state){.period = pascal_ticks()}; /* until the first point makes the file */
    plan.waits = getenv("PASCAL_PROGRESS_WAIT") != NULL;
    plan.limit = limit ? strtoull(limit, NULL, 10) : 0;
    plan.surveys = sscanf(text, "%llu:%llu:%llu:%llu:%llu:%255[^\n]", &plan.kind, &plan.address,
                          &plan.passages[FIRST], &plan.passages[BEGIN], &plan.passages[END], plan.object) != 6;
    pascal_counts_items = plan.surveys ? !strcmp(text, "survey with items") : plan.kind >= TASKS_FINISHED;
}

static unsigned add_point(enum point_kind kind, const void *key, const void *code) {
    unsigned number = (unsigned)progress->points;
    struct point *point = &progress->point[number];
    uint64_t address = pascal_locate(code, point->object, sizeof point->object);
    const char *slash = strrchr(point->object, '/');
    point->address = address;
    point->kind = kind;
    state.codes[number] = key;
    bool same_place = !key || (address == plan.address && !strcmp(slash ? slash + 1 : point->object, plan.object));
    if (!plan.surveys && kind == plan.kind && same_place) progress->pace = number;
    progress->points++;
    return number;
}

/* 0 where the table is full. Any thread may be the one to count a pthread barrier or an item, so
 * each of those kinds is one point. */
static unsigned find_point(enum point_kind kind, const void *code) {
    const void *key = kind == THREAD_BARRIER || kind >= TASKS_FINISHED ? NULL : code;
    for (size_t at = (((uintptr_t)key + kind) * 0x9E3779B97F4A7C15ull) >> (63 - POINT_BITS);;
         at = (at + 1) % (2 * MAX_POINTS)) {
        unsigned number = state.index[at];
        if (!number) return progress->points == MAX_POINTS ? 0 : (state.index[at] = (uint16_t)add_point(kind, key, code));
        if (state.codes[number] == key && progress->point[number].kind == kind) return number;
    }
}

static void advance(uint64_t now) {
    if (now < progress->now.ticks) return;
    progress->now.tallies[state.current].ticks += now - progress->now.ticks;
    progress->now.ticks = now;
}

/* Counts the waits that have ended. In a parallel region, a thread is idle whenever it has no share to work on. */
static int64_t waited_ticks(void) {
    int64_t ticks[MPI_OTHER + 1] = {0};
    for (unsigned thread = 0; thread < pascal_trace->header.threads; thread++) {
        const struct site *sites = pascal_trace->sites[thread];
        for (unsigned site = 0; site < pascal_trace->threads[thread].sites; site++)
            if (sites[site].kind <= MPI_OTHER) ticks[sites[site].kind] += (int64_t)sites[site].ticks;
    }
    int64_t waited = ticks[PARALLEL] * pascal_trace->header.largest_team - ticks[TEAM_WORK] - ticks[TASK];
    static const enum kind waits[] = {BARRIER, TASK_WAIT, LOCK_WAIT, WAIT, SEND, RECEIVE, COLLECTIVE, SEND_WAIT, MPI_OTHER};
    for (size_t each = 0; each < sizeof waits / sizeof *waits; each++) waited += ticks[waits[each]];
    return waited;
}

static void read_totals(void) {
    progress->now.waited = waited_ticks();
    struct timespec cpu;
    pascal_read_clock(CLOCK_PROCESS_CPUTIME_ID, &cpu);
    progress->now.cpu_nanoseconds = (uint64_t)cpu.tv_sec * 1000000000u + (uint64_t)cpu.tv_nsec;
}

/* Spaced by time and by passages, so that neither a slow phase nor a quick one goes without. */
static bool takes_snapshot(bool is_step) {
    uint64_t before = progress->snapshots ? progress->snapshot[progress->snapshots - 1].ticks : 0;
    state.since_snapshot += is_step;
    bool is_due = is_step && state.since_snapshot >= state.stride;
    if (!is_due && progress->now.ticks - before < state.period) return false;
    size_t size = offsetof(struct snapshot, tallies) + progress->points * sizeof(struct tally);
    if (progress->snapshots == MAX_SNAPSHOTS) {
        for (unsigned kept = 1; kept < MAX_SNAPSHOTS / 2; kept++)
            memcpy(&progress->snapshot[kept], &progress->snapshot[2 * kept], size);
        progress->snapshots = MAX_SNAPSHOTS / 2;
        state.stride = 4 * state.passed / MAX_SNAPSHOTS;
        state.period = 4 * (progress->now.ticks - progress->begun) / MAX_SNAPSHOTS;
    }
    read_totals();
    memcpy(&progress->snapshot[progress->snapshots++], &progress->now, size);
    state.since_snapshot = 0;
    return true;
}

static void log_segment(void) {
    if (progress->stamps[BEGIN] && !progress->stamps[END] && progress->segments < MAX_SEGMENTS)
        progress->segment[progress->segments++] =
            (progress->now.ticks - progress->stamps[BEGIN]) << POINT_BITS | state.current;
}

static bool reaches_the_end(unsigned number) {
    if (plan.surveys) {
        bool is_step = progress->point[number].kind < TASKS_FINISHED;
        state.passed += is_step;
        if (!takes_snapshot(is_step) || !plan.limit || state.passed < FEWEST_BEFORE_LIMIT) return false;
        if (pascal_nanoseconds() - state.first_nanoseconds > plan.limit) progress->stamps[END] = progress->now.ticks;
    }
    uint64_t passages = progress->now.tallies[number].count;
    for (int stamp = 0; number == progress->pace && stamp < STAMPS; stamp++) {
        if (!plan.passages[stamp] || progress->stamps[stamp] || passages < plan.passages[stamp]) continue;
        progress->stamps[stamp] = progress->now.ticks;
        if (stamp != BEGIN) continue;
        progress->before_window = passages;
        break; /* a window is never empty */
    }
    return progress->stamps[END] != 0;
}

static bool count(enum point_kind kind, const void *code, const struct batch *batch) {
    if (kind == REGION_ENTRY && state.open_regions++) return false; /* another thread's is under way */
    if (kind == REGION_EXIT && (!state.open_regions || --state.open_regions)) return false;
    unsigned number = find_point(kind, code);
    if (!number) return false;
    advance(pascal_ticks());
    struct tally *tally = &progress->now.tallies[number];
    tally->count += batch ? batch->iterations : 1;
    tally->last = progress->now.ticks;
    struct point *point = &progress->point[number];
    if (batch && batch->chunk_ticks > point->longest) point->longest = batch->chunk_ticks;
    if (batch) point->shrinking |= batch->shrinking;
    else state.current = number;
    bool began = progress->stamps[BEGIN], ends = kind != REGION_EXIT && reaches_the_end(number);
    if (!batch || !began) log_segment();
    return ends;
}

bool pascal_pass_point(enum point_kind kind, const void *code, const struct batch *batch) {
    struct thread *self = pascal_thread();
    if (!self || self->muted) return false;
    int saved = errno;
    self->muted++;
    while (atomic_flag_test_and_set_explicit(&busy, memory_order_acquire)) sched_yield();
    bool ends = (progress || map_progress()) && (progress->stamps[END] || count(kind, code, batch));
    atomic_flag_clear_explicit(&busy, memory_order_release);
    self->muted--;
    errno = saved;
    return ends;
}

/* Only one process can say how far the program is: the first that has items and is no shell. */
static bool claims_items(void) {
    char path[4096];
    snprintf(path, sizeof path, "%s/items", pascal_folder);
    int saved = errno, file = pascal_trace->header.flags & SHELL ? -1 : open(path, O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (file >= 0) close(file);
    errno = saved;
    return file >= 0;
}

void pascal_count_items(enum point_kind kind, uint64_t amount, const void *code) {
    static THREAD_LOCAL struct {
        uint64_t amount, since;
    } batches[POINT_KINDS];
    struct thread *self = amount && (plan.surveys || kind == plan.kind) ? pascal_thread() : NULL;
    if (!self || self->muted) return;
    batches[kind].amount += amount;
    uint64_t now = pascal_ticks();
    if (now - batches[kind].since < ITEM_BATCH_TICKS) return;
    if (!state.owns_items) {
        self->muted++;
        while (atomic_flag_test_and_set_explicit(&busy, memory_order_acquire)) sched_yield();
        pascal_counts_items = state.owns_items = state.owns_items || claims_items();
        atomic_flag_clear_explicit(&busy, memory_order_release);
        self->muted--;
    }
    struct batch batch = {.iterations = batches[kind].amount};
    batches[kind].amount = 0;
    batches[kind].since = now;
    if (pascal_counts_items && pascal_pass_point(kind, code, &batch)) pascal_end_at_point();
}

bool pascal_is_in_window(void) { return pascal_counts_points && progress && progress->stamps[BEGIN] && !progress->stamps[END]; }

void pascal_close_window(void) {
    advance(pascal_ticks());
    progress->stamps[END] = progress->now.ticks;
}

void pascal_progress_stop(void) {
    if (!pascal_counts_points) return;
    pascal_counts_points = pascal_counts_items = false;
    if (!progress || progress->stamps[END]) return;
    advance(pascal_ticks());
    read_totals();
}

void pascal_end_at_point(void) {
    static atomic_flag ending = ATOMIC_FLAG_INIT;
    if (!atomic_flag_test_and_set(&ending)) {
        pascal_trace->header.flags |= ENDED_EARLY;
        pascal_record_exit();
        if (!plan.waits) _exit(0);
        pascal_announce("progress.done");
    }
    for (;;) pause();
}
