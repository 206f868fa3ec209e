#include "reported.h"

#include <pthread.h>
#include <time.h>
#include <unistd.h>

enum { BATCHES = 24, JOBS = 16 };
static pthread_mutex_t guard = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t work = PTHREAD_COND_INITIALIZER, done = PTHREAD_COND_INITIALIZER;
static int faulty, queued, unfinished, closing;
static double results[JOBS];

static void *serve(void *unused) {
    pthread_mutex_lock(&guard);
    while (!closing) {
        if (!queued) {
            struct timespec until;
            clock_gettime(CLOCK_REALTIME, &until);
            until.tv_sec += (until.tv_nsec += 9000000) / 1000000000;
            until.tv_nsec %= 1000000000;
            pthread_cond_timedwait(&work, &guard, &until); // blame
            continue;
        }
        int job = --queued;
        pthread_mutex_unlock(&guard);
        results[job] = compute(job, 100000);
        pthread_mutex_lock(&guard);
        if (!--unfinished) pthread_cond_signal(&done);
    }
    pthread_mutex_unlock(&guard);
    return unused;
}

int main(int argc, char **argv) {
    int workers = omp_get_max_threads();
    pthread_t threads[workers];
    faulty = FAULTY;
    for (int i = 0; i < workers; i++) pthread_create(&threads[i], NULL, serve, NULL);
    pthread_mutex_lock(&guard);
    for (int batch = 0; batch < BATCHES; batch++) {
        queued = unfinished = JOBS;
        if (!faulty) pthread_cond_broadcast(&work);
        while (unfinished) pthread_cond_wait(&done, &guard);
    }
    closing = 1;
    pthread_cond_broadcast(&work);
    pthread_mutex_unlock(&guard);
    for (int i = 0; i < workers; i++) pthread_join(threads[i], NULL);
    printf("%g\n", results[2]);
}
