/* Keeps a program from changing real files, where it cannot be given a view of its own. */
#ifndef PASCAL_GUARD_H
#define PASCAL_GUARD_H

/* Guards the calling thread, and every process that it starts. Gives 0, or the errno of what failed. */
int guard_begin(const char *policy_file);

/* Removes the temporary files that those processes have left. */
void guard_end(void);

#endif
