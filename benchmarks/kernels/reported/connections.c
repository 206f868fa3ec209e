#include "reported.h"

#include <pthread.h>

struct client {
    pthread_t thread;
    double script;
    int is_prepared, workers;
};

static void prepare(struct client *client) {
    client->script = compute(1, 16000000 / client->workers);
    client->is_prepared = 1;
}

static void *run(void *argument) {
    struct client *client = argument;
    if (!client->is_prepared) prepare(client);
    client->script = compute(client->script, 20000000 / client->workers);
    return NULL;
}

int main(int argc, char **argv) {
    int workers = omp_get_max_threads();
    struct client *clients = calloc(workers, sizeof *clients);
    for (int i = 0; i < workers; i++) { // blame
        clients[i].workers = workers;
        if (FAULTY) prepare(&clients[i]); // blame
        pthread_create(&clients[i].thread, NULL, run, &clients[i]); // blame
    }
    for (int i = 0; i < workers; i++) pthread_join(clients[i].thread, NULL);
    printf("%g\n", clients[0].script);
}
