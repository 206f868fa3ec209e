/* In a replay run the program sees a CPU for each thread that was asked for, so that pools which size
 * themselves from the machine make that many. It stays on its one real CPU, wherever it binds itself. */
#include "slow_motion.h"

#include <sched.h>
#include <stdlib.h>
#include <sys/sysinfo.h>
#include <unistd.h>

unsigned pretended_cpus(void) {
    static atomic_int count = -1;
    extern char **environ;
    if (count < 0 && environ) { /* a sanitiser asks before there is an environment */
        const char *text = getenv("PASCAL_CPUS");
        count = text ? atoi(text) : 0;
    }
    return count > 0 ? (unsigned)count : 0;
}

static int pretend(int error, size_t size, cpu_set_t *cpus) {
    if (error || !pretended_cpus()) return error;
    CPU_ZERO_S(size, cpus);
    for (unsigned cpu = 0; cpu < pretended_cpus(); cpu++) CPU_SET_S(cpu, size, cpus);
    return 0;
}

EXPORT int sched_getaffinity(pid_t thread, size_t size, cpu_set_t *cpus) {
    return pretend(NEXT(sched_getaffinity)(thread, size, cpus), size, cpus);
}

EXPORT int pthread_getaffinity_np(pthread_t thread, size_t size, cpu_set_t *cpus) {
    return pretend(NEXT(pthread_getaffinity_np)(thread, size, cpus), size, cpus);
}

#define BINDS(name, TARGET)                                            \
    EXPORT int name(TARGET target, size_t size, const cpu_set_t *cpus) { \
        return pretended_cpus() ? 0 : NEXT(name)(target, size, cpus);  \
    }
BINDS(sched_setaffinity, pid_t)
BINDS(pthread_setaffinity_np, pthread_t)
BINDS(pthread_attr_setaffinity_np, pthread_attr_t *)

EXPORT int get_nprocs(void) { return pretended_cpus() ? (int)pretended_cpus() : NEXT(get_nprocs)(); }

EXPORT int get_nprocs_conf(void) { return pretended_cpus() ? (int)pretended_cpus() : NEXT(get_nprocs_conf)(); }

extern long __sysconf(int name); /* allocators call sysconf as they start, when dlsym cannot yet allocate */

EXPORT long sysconf(int name) {
    bool counts_cpus = name == _SC_NPROCESSORS_ONLN || name == _SC_NPROCESSORS_CONF;
    return counts_cpus && pretended_cpus() ? pretended_cpus() : __sysconf(name);
}
