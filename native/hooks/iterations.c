/* Progress through one long self-scheduled loop, in iterations: its chunks depend on the thread count.
 *
 * A guided loop's first chunks are huge, and a team of one may get the whole loop at once. So a thread is
 * given its chunk piece by piece, which changes nothing about who runs what. */
#include "hooks.h"

#include <unistd.h>

enum {
    PIECE_TICKS = 200000, /* at least, since each piece ends with a lock */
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
    struct batch batch = {own->done, ticks, own->shrinks > 1}; /* any loop's last chunk may be smaller */
    if (own->same_size && own->size > own->done) batch.chunk_ticks = ticks / own->done * own->size;
    if (pascal_pass_point(ITERATIONS, member->code, &batch)) end_with_the_team(member);
    if (ticks < PIECE_TICKS) own->piece *= 2;
    else if (ticks > 4 * PIECE_TICKS && own->piece > 1) own->piece /= 2;
    own->done = 0;
    own->since = now;
}

static struct piece take_piece(struct iterations *own) {
    uint64_t count = own->left < own->piece ? own->left : own->piece, first = own->rest.first;
    own->left -= count;
    own->done += count;
    if (!own->left) return own->rest;
    own->rest.first += count * (uint64_t)own->step;
    return (struct piece){first, own->rest.first - (own->inclusive ? (uint64_t)own->step : 0), false};
}

bool next_piece(struct piece *piece) {
    struct iterations *own = &pascal_member->iterations;
    if (own->done && own->done >= own->piece) report(pascal_member);
    if (!own->left) return false;
    *piece = take_piece(own);
    return true;
}

struct piece first_piece(struct piece chunk, int64_t step, bool inclusive) {
    struct iterations *own = &pascal_member->iterations;
    uint64_t distance = step > 0 ? chunk.bound - chunk.first : chunk.first - chunk.bound;
    uint64_t stride = step > 0 ? (uint64_t)step : -(uint64_t)step;
    uint64_t size = !stride ? 1 : (distance - !inclusive) / stride + 1;
    if (!own->piece) *own = (struct iterations){.counted = true, .piece = 1, .since = pascal_ticks()};
    own->shrinks += size < own->size;
    own->same_size = size == own->size;
    own->left = own->size = size;
    own->rest = chunk;
    own->step = step;
    own->inclusive = inclusive;
    return take_piece(own);
}

void last_piece(void) {
    if (pascal_member->iterations.done) report(pascal_member);
    pascal_member->iterations = (struct iterations){.counted = true};
    pascal_member->step = 0; /* a loop whose start is not seen keeps its chunks whole */
}
