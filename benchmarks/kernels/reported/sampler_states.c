#include "reported.h"

#include <stdint.h>

enum { SIDE = 256, RAYS = 650 };
static uint32_t states[256] __attribute__((aligned(64)));
static uint32_t hits[SIDE * SIDE][4];

static float uniform(uint32_t *state) {
    uint32_t x = *state; // blame
    x ^= x << 13, x ^= x >> 17, x ^= x << 5; // blame
    *state = x; // blame
    return (x >> 8) * 0x1p-24f;
}

static __attribute__((noinline)) void cast_ray(int texel, uint32_t *state) {
    float x = uniform(state); // blame
    float y = uniform(state); // blame
    float reach = (texel % SIDE + 1.0f) / SIDE;
    hits[texel][(x * x + y * y < reach) + 2 * (x < y)]++;
}

int main(int argc, char **argv) {
    int faulty = FAULTY;
    for (int i = 0; i < 256; i++) states[i] = 2654435761u * (i + 1);
#pragma omp parallel
    {
        uint32_t *slot = &states[omp_get_thread_num()]; // blame
        uint32_t copy = *slot; // on the stack, away from the other threads' cache line
        uint32_t *state = faulty ? slot : &copy;
#pragma omp for schedule(dynamic, 1024)
        for (int texel = 0; texel < SIDE * SIDE; texel++)
            for (int ray = 0; ray < RAYS; ray++) cast_ray(texel, state); // blame
        *slot = *state;
    }
    long lit = 0;
    for (int texel = 0; texel < SIDE * SIDE; texel++) lit += hits[texel][1] + hits[texel][3];
    printf("%ld\n", lit);
}
