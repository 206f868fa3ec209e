#include "reported.h"

#include <malloc.h>
#include <string.h>

enum { BATCH = 4, CAPACITY = 65536, LENGTH = 1200, TICKS = 10000 };

static unsigned char *new_message(int id) {
    unsigned char *message = malloc(CAPACITY); // blame
    memset(message, id, LENGTH); // blame
    return message;
}

static unsigned checksum(const unsigned char *message) {
    unsigned sum = 0;
    for (int i = 0; i < LENGTH; i++) sum = sum * 31 + message[i];
    return sum;
}

static unsigned serve(int tick) {
    unsigned char *batch[BATCH];
    unsigned sum = 0;
    for (int i = 0; i < BATCH; i++) batch[i] = new_message(tick + i); // blame
    for (int i = 0; i < BATCH; i++) sum += checksum(batch[i]);
    for (int i = 0; i < BATCH; i++) free(batch[i]); // blame
    return sum;
}

int main(int argc, char **argv) {
    // A batch is above the default threshold, so each tick would hand its pages back to the kernel.
    if (!FAULTY) mallopt(M_TRIM_THRESHOLD, 16 << 20);
    int ticks = FAULTY ? TICKS : 5 * TICKS; // so that both forms take about as long
    unsigned total = 0;
#pragma omp parallel for schedule(dynamic, 16) reduction(+ : total)
    for (int tick = 0; tick < ticks; tick++) total += serve(tick);
    printf("%u\n", total);
}
