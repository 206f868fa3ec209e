#include "reported.h"

#include <pthread.h>
#include <string.h>

enum { PAGE = 4096, PAGES = 560, WINDOW = 64 };
static unsigned char volume[PAGES * PAGE * 2];
static size_t used;
static pthread_mutex_t volume_lock = PTHREAD_MUTEX_INITIALIZER;
static int faulty, workers;

static size_t pack(const unsigned char *page, unsigned char *out) {
    size_t size = 0;
    for (int at = 0; at < PAGE;) {
        int best = 0, distance = 0;
        for (int back = 1; back <= WINDOW && back <= at; back++) {
            int run = 0;
            while (run < 255 && at + run < PAGE && page[at + run] == page[at + run - back]) run++;
            if (run > best) best = run, distance = back;
        }
        out[size++] = distance;
        out[size++] = best ? best : page[at];
        at += best ? best : 1;
    }
    return size;
}

static void append(const unsigned char *page) {
    unsigned char packed[2 * PAGE];
    size_t size = 0;
    if (!faulty) size = pack(page, packed); // packing touches nothing shared
    pthread_mutex_lock(&volume_lock); // blame
    if (faulty) size = pack(page, packed); // blame
    memcpy(volume + used, packed, size);
    used += size;
    pthread_mutex_unlock(&volume_lock);
}

static void *write_pages(void *first) {
    unsigned char page[PAGE];
    for (long number = (long)first; number < PAGES; number += workers) {
        unsigned state = number;
        for (int i = 0; i < PAGE; i++) page[i] = 'a' + ((state = state * 1664525 + 1013904223) >> 27);
        append(page);
    }
    return NULL;
}

int main(int argc, char **argv) {
    faulty = FAULTY;
    workers = omp_get_max_threads();
    pthread_t threads[workers];
    for (long i = 0; i < workers; i++) pthread_create(&threads[i], NULL, write_pages, (void *)i);
    for (int i = 0; i < workers; i++) pthread_join(threads[i], NULL);
    printf("%zu %d\n", used, volume[0]);
}
