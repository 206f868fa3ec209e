/* Stops and resumes all the processes of a run that takes turns with others. */
#ifndef PASCAL_PAUSING_H
#define PASCAL_PAUSING_H

#include <stdbool.h>
#include <sys/types.h>

/* The run starts paused. Gives 0, or an errno. */
int pausing_begin(const char *traces);

/* Names a process that is never stopped. */
void spare(pid_t process);

void pause_run(void);

/* Unless `cpu` is negative, every thread first moves there. */
void resume_run(int cpu);

bool is_paused(void);
long long paused_nanoseconds(void);

#endif
