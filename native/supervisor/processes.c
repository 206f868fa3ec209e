#define _GNU_SOURCE
#include "processes.h"

#include <dirent.h>
#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

FILE *open_proc(int pid, const char *name) {
    char path[NAME_MAX + 64];
    snprintf(path, sizeof path, "/proc/%d/%s", pid, name);
    return fopen(path, "re");
}

bool any_thread(int pid, bool (*visit)(int pid, int thread, void *context), void *context) {
    char path[32];
    snprintf(path, sizeof path, "/proc/%d/task", pid);
    DIR *threads = opendir(path);
    bool found = false;
    for (struct dirent *thread; threads && !found && (thread = readdir(threads));)
        found = thread->d_name[0] != '.' && visit(pid, atoi(thread->d_name), context);
    if (threads) closedir(threads);
    return found;
}

static bool add_children(int pid, int thread, void *context) {
    struct processes *found = context;
    char name[48];
    snprintf(name, sizeof name, "task/%d/children", thread);
    FILE *children = open_proc(pid, name);
    while (children && found->count < MOST_PROCESSES && fscanf(children, "%d", &found->pids[found->count]) == 1)
        found->count++;
    if (children) fclose(children);
    return false;
}

void find_descendants(struct processes *found) {
    found->count = 0;
    add_children(getpid(), getpid(), found);
    for (int i = 0; i < found->count; i++) any_thread(found->pids[i], add_children, found);
}
