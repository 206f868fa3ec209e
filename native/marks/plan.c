/* Which iterations run, as the environment says:
 *
 *   PASCAL_RATE    share of each loop to run
 *   PASCAL_RATE_IS_DEFAULT  pascal_paramount keeps its own count
 *   PASCAL_LOOPS   id:shift:millionths,...  block size and rate of single loops; -1 is "as usual"
 *   PASCAL_FEWEST_BLOCKS, PASCAL_FEWEST_STEPS  floors under the rate
 *   PASCAL_SEED, PASCAL_ROUND  the picks
 *
 * Numbers are integers, rates in millionths, so that no locale can change their meaning.
 */
#include "runtime.h"

#include <stdlib.h>

enum { MAX_LOOPS = 256, DEFAULT_BLOCKS = 1 << 15 };

static struct {
    long id, shift, millionths;
} loops[MAX_LOOPS];
static int loop_count;
static double rate = 1;
static bool rate_is_default;
static long fewest_blocks, fewest_steps;
static uint64_t seed, round_number;

static long number(const char *name, long otherwise) {
    const char *text = getenv(name);
    return text && *text ? strtol(text, NULL, 10) : otherwise;
}

void pascal_plan_read(void) {
    rate = (double)number("PASCAL_RATE", 1000000) / 1e6;
    rate_is_default = getenv("PASCAL_RATE_IS_DEFAULT") != NULL;
    fewest_blocks = number("PASCAL_FEWEST_BLOCKS", 1);
    fewest_steps = number("PASCAL_FEWEST_STEPS", 1);
    seed = (uint64_t)number("PASCAL_SEED", 0);
    round_number = (uint64_t)number("PASCAL_ROUND", 0);
    loop_count = 0;
    for (char *at = getenv("PASCAL_LOOPS"); at && *at && loop_count < MAX_LOOPS; loop_count++) {
        long *fields[] = {&loops[loop_count].id, &loops[loop_count].shift, &loops[loop_count].millionths};
        for (int i = 0; i < 3 && *at; i++) {
            *fields[i] = strtol(at, &at, 10);
            if (*at) at++;
        }
    }
}

static int find_loop(long id) {
    for (int i = 0; i < loop_count; i++)
        if (loops[i].id == id) return i;
    return -1;
}

struct loop_plan pascal_plan(long id, long total) {
    struct loop_plan plan = {rate, 0};
    int own = find_loop(id);
    if (own >= 0 && loops[own].millionths >= 0) plan.rate = (double)loops[own].millionths / 1e6;
    if (own >= 0 && loops[own].shift >= 0) plan.shift = (int)loops[own].shift;
    else while (total >> plan.shift > DEFAULT_BLOCKS) plan.shift++;
    return plan;
}

static long share(double fraction, long total, long at_least) {
    long count = (long)(fraction * (double)total + 0.999999);
    if (count < at_least) count = at_least;
    return fraction >= 1 || count > total ? total : count;
}

long pascal_prefix(double fraction, long total) { return share(fraction, total, fewest_steps); }

long pascal_paramount_count(long id, long own, long total) {
    double fraction = pascal_plan(id, total).rate;
    return rate_is_default && fraction == rate ? own : share(fraction, total, 1);
}

static uint64_t mix(uint64_t value) {
    value = (value ^ (value >> 30)) * 0xBF58476D1CE4E5B9ull;
    value = (value ^ (value >> 27)) * 0x94D049BB133111EBull;
    return value ^ (value >> 31);
}

static long scale(long value, long times, long over, long round_up) {
    long product;
    if (!__builtin_mul_overflow(value, times, &product) && product < INT64_MAX - round_up)
        return (product + round_up) / over;
    return (long)(__extension__((__int128)value * times + round_up) / over);
}

static struct pick picked_block(struct loop_plan plan, long block, long total, long stands_for) {
    long start = block << plan.shift, size = 1l << plan.shift;
    return (struct pick){start, total - start < size ? total : start + size, (float)stands_for};
}

/* One block at random from each stratum of the range: a fixed stride would lock onto periodic
 * costs. Each round moves every pick on by one, so that 1/rate rounds see the whole loop. */
struct pick pascal_pick(struct loop_plan plan, long i, long total, uint64_t salt) {
    long blocks = ((total - 1) >> plan.shift) + 1, block = i >> plan.shift;
    long strata = share(plan.rate, blocks, fewest_blocks);
    if (strata == blocks) return picked_block(plan, block, total, 1);
    for (long stratum = scale(block, strata, blocks, 0); stratum < strata; stratum++) {
        long first = scale(stratum, blocks, strata, strata - 1);
        long size = scale(stratum + 1, blocks, strata, strata - 1) - first;
        uint64_t random = mix(mix(seed + salt * 0x9E3779B97F4A7C15ull) + (uint64_t)stratum) >> 16;
        long picked = first + (long)((random + round_number) % (uint64_t)size);
        if (picked >= block) return picked_block(plan, picked, total, size);
    }
    return (struct pick){total, total, 0};
}

/* The same on every rank, whether or not it has skipped anything itself. */
int _pascal_truncated(void) {
    if (!pascal_trace) return 0;
    pascal_trace->header.flags |= ASKED_TRUNCATED;
    return rate < 1;
}
