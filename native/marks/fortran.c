/* Entry points for pascalops.f90. Fortran has no __LINE__, so a mark is known by its address. */
#include "runtime.h"

#define MARKS(ID, suffix)                                                                     \
    EXPORT void pascal_start_##suffix(ID id) { _pascal_start(id, 0, CALLER); }                \
    EXPORT void pascal_stop_##suffix(ID id) { _pascal_close(id, 0, NULL); }

#define LOOPS(ID, INDEX, TOTAL, suffix)                                                       \
    EXPORT bool pascal_sample_##suffix(ID id, INDEX i, TOTAL total) {                         \
        return _pascal_ask(_pascal_sample, id, i, total, 0, CALLER);                          \
    }                                                                                         \
    EXPORT bool pascal_step_##suffix(ID id, INDEX i, TOTAL total) {                           \
        return _pascal_ask(_pascal_step, id, i, total, 0, CALLER);                            \
    }                                                                                         \
    EXPORT void pascal_paramount_##suffix(ID id, INDEX paramount, TOTAL total) {              \
        _pascal_paramount(id, paramount, total, 0, CALLER);                                   \
    }

MARKS(int32_t, 4)
MARKS(int64_t, 8)
LOOPS(int32_t, int32_t, int32_t, 444)
LOOPS(int32_t, int32_t, int64_t, 448)
LOOPS(int32_t, int64_t, int32_t, 484)
LOOPS(int32_t, int64_t, int64_t, 488)
LOOPS(int64_t, int64_t, int64_t, 888)

EXPORT bool pascal_truncated_logical(void) { return _pascal_truncated(); }
