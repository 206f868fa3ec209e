/* Progress through one long self-scheduled loop, in iterations: its chunks depend on the thread count.
 *
 * Chunks are only watched. To hand one out in parts would change the order of a vectorised sum. */
#include "hooks.h"

#include <unistd.h>

enum {
    BATCH_TICKS = 200000, /* at least, since each report takes a lock */
    NAP_MICROSECONDS = 1000,
    MOST_NAPS = 2000, /* a thread that has not come by then is not in this loop */
};

/* A thread that was ended in the middle of a chunk would leave its time unknown. */
static void end_with_the_team(struct member *member) {
    static atomic_uint arrived;
    chunk_answer(false, 0);
    hook_begin(BARRIER, member->code, NULL);
    arrived++;
    for (int naps = 0; arrived < member->threads && naps < MOST_NAPS; naps++) usleep(NAP_MICROSECONDS);
    pascal_end_at_point();
}

static void report(struct member *member) {
    struct iterations *own = &member->iterations;
    uint64_t now = pascal_ticks(), ticks = now - own->since;
    struct batch batch = {.iterations = own->done};
    if (own->done > own->chunks) batch.chunk_ticks = ticks / own->chunks;
    /* Any loop's last chunk may be smaller. LLVM's runtime gives a team of one the whole loop at once. */
    batch.shrinking = own->shrinks > 1 || uses_llvm_runtime;
    if (pascal_pass_point(ITERATIONS, member->code, &batch)) end_with_the_team(member);
    if (ticks < BATCH_TICKS) own->batch_chunks *= 2;
    else if (ticks > 4 * BATCH_TICKS && own->batch_chunks > 1) own->batch_chunks /= 2;
    own->done = own->chunks = 0;
    own->since = now;
}

void iterations_finished(void) {
    struct iterations *own = &pascal_member->iterations;
    if (!own->running) return;
    own->done += own->running;
    own->running = 0;
    if (++own->chunks >= own->batch_chunks) report(pascal_member);
}

void iterations_given(uint64_t first, uint64_t end, int64_t step) {
    struct member *member = pascal_member;
    struct iterations *own = &member->iterations;
    int64_t difference = (int64_t)(end - first);
    uint64_t distance = difference < 0 ? -(uint64_t)difference : (uint64_t)difference;
    uint64_t stride = step < 0 ? -(uint64_t)step : step ? (uint64_t)step : 1;
    uint64_t size = (distance - 1) / stride + 1;
    own->shrinks += size < own->size;
    own->running = own->size = size;
    if (own->batch_chunks) return;
    own->batch_chunks = 1;
    own->since = pascal_ticks();
    if (!member->sets_the_pace || size == 1) return;
    /* The first chunk may be long, so one of its iterations is counted now, to show where the loop starts. */
    own->running--;
    if (pascal_pass_point(ITERATIONS, member->code, &(struct batch){.iterations = 1})) end_with_the_team(member);
}

void iterations_end(void) {
    if (pascal_member->iterations.done) report(pascal_member);
    pascal_member->iterations = (struct iterations){.counted = true};
    pascal_member->step = 0; /* a loop whose start is not seen counts in the values of its variable */
}
