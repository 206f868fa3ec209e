#include "reported.h"

#include <pthread.h>

enum { MESSAGES = 3000000, SLOTS = 1024 };
static pthread_mutex_t channel = PTHREAD_MUTEX_INITIALIZER;
static double ring[SLOTS];
static long sent;

int main(int argc, char **argv) {
    int batch = FAULTY ? 1 : 200;
#pragma omp parallel for
    for (long first = 0; first < MESSAGES; first += batch) {
        double messages[200];
        for (int i = 0; i < batch; i++) messages[i] = compute(first + i, 12);
        pthread_mutex_lock(&channel); // blame
        for (int i = 0; i < batch; i++) ring[sent++ % SLOTS] = messages[i];
        pthread_mutex_unlock(&channel);
    }
    printf("%ld\n", sent);
}
