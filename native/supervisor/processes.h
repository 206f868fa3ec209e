/* The processes under the supervisor. */
#ifndef PASCAL_PROCESSES_H
#define PASCAL_PROCESSES_H

#include <stdbool.h>
#include <stdio.h>

enum { MOST_PROCESSES = 4096 };

struct processes {
    int count;
    int pids[MOST_PROCESSES];
};

FILE *open_proc(int pid, const char *name);

/* Lists them all, each after its parent. */
void find_descendants(struct processes *found);

/* Calls `visit` for each thread of a process until one gives true, and says whether one did. */
bool any_thread(int pid, bool (*visit)(int pid, int thread, void *context), void *context);

#endif
