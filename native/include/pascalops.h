/* Marks for pytest-pascal. Link with -lmpascalops, or define PASCAL_DISABLE.
 *
 *   pascal_start(id) ... pascal_stop(id)    a timed region
 *   pascal_sample(id, i, total)             non-zero if independent iteration i is to run
 *   pascal_step(id, i, total)               the same for steps that depend on each other
 *   pascal_paramount(id, first, total)      time the first iterations, then end the program
 *   pascal_truncated()                      non-zero if iterations may be left out
 *
 * An iteration that runs is closed by pascal_stop(id). Started by anything but pytest-pascal,
 * a marked program runs every iteration and records nothing.
 *
 * The statement marks end in their own semicolon, because programs written for the PaScal
 * Analyzer may leave it out. Put braces round one that stands between `if` and `else`.
 */
#ifndef PASCALOPS_H
#define PASCALOPS_H

#ifdef PASCAL_DISABLE

#define pascal_start(id) (void)(id);
#define pascal_stop(id) (void)(id);
#define pascal_paramount(id, paramount, total_it) (void)(id), (void)(paramount), (void)(total_it);
#define pascal_sample(id, i, total_it) ((void)(id), (void)(i), (void)(total_it), 1)
#define pascal_step(id, i, total_it) ((void)(id), (void)(i), (void)(total_it), 1)
#define pascal_truncated() 0

#else

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

void _pascal_start(long id, int line, const char *file);
void _pascal_stop(long id, int line, const char *file);
void _pascal_paramount(long id, long paramount, long total_it, int line, const char *file);
int _pascal_sample(long id, long i, long total_it, int line, const char *file);
int _pascal_step(long id, long i, long total_it, int line, const char *file);
int _pascal_truncated(void);

/* The runtime's standing answer for iterations [next, end) of one loop on this thread, so that
 * most iterations make no call. Compiled programs depend on this layout: never change it. */
struct _pascal_gate {
    long id, total, next, end;
    __extension__ unsigned long long *count;
    int run, open;
};
extern __thread struct _pascal_gate _pascal_gate __attribute__((tls_model("initial-exec")));

#pragma GCC visibility pop

static __inline__ int _pascal_ask(int (*ask)(long, long, long, int, const char *), long id, long i,
                                  long total, int line, const char *file) {
    struct _pascal_gate *gate = &_pascal_gate;
    if (__builtin_expect(i >= gate->next && i < gate->end && id == gate->id && total == gate->total, 1)) {
        gate->next = i + 1;
        ++*gate->count;
        if (!gate->run) return 0;
        return gate->open = 1;
    }
    return ask(id, i, total, line, file);
}

static __inline__ void _pascal_close(long id, int line, const char *file) {
    struct _pascal_gate *gate = &_pascal_gate;
    if (gate->open && id == gate->id) gate->open = 0;
    else _pascal_stop(id, line, file);
}

#ifdef __cplusplus
}
#endif

#define pascal_start(id) _pascal_start((long)(id), __LINE__, __FILE__);
#define pascal_stop(id) _pascal_close((long)(id), __LINE__, __FILE__);
#define pascal_paramount(id, paramount, total_it) \
    _pascal_paramount((long)(id), (long)(paramount), (long)(total_it), __LINE__, __FILE__);
#define pascal_sample(id, i, total_it) \
    _pascal_ask(_pascal_sample, (long)(id), (long)(i), (long)(total_it), __LINE__, __FILE__)
#define pascal_step(id, i, total_it) \
    _pascal_ask(_pascal_step, (long)(id), (long)(i), (long)(total_it), __LINE__, __FILE__)
#define pascal_truncated() _pascal_truncated()

#endif
#endif
