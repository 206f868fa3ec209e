/* The system calls that can change a file, and which of their arguments name it. */
#ifndef PASCAL_CHANGING_CALLS_H
#define PASCAL_CHANGING_CALLS_H

#include <linux/audit.h>
#include <stdbool.h>
#include <sys/syscall.h>

#if defined(__x86_64__)
#define OWN_ARCHITECTURE AUDIT_ARCH_X86_64
#elif defined(__aarch64__) && !defined(__AARCH64EB__)
#define OWN_ARCHITECTURE AUDIT_ARCH_AARCH64
#endif

enum { NONE = -1 };
enum need { EXISTING = 1, NEW, EITHER }; /* what the name must be for the call to succeed */
enum call_kind { CHANGES, OPENS, BINDS, OPAQUE /* It cannot be judged, so it seems not to exist. */ };

struct operand {
    int folder, path; /* positions among the arguments; without a path, the descriptor is the file */
    enum need need;
    bool follows; /* a link in the last place */
};

struct call {
    int number;
    enum call_kind kind;
    int flags; /* their position */
    struct operand first, second;
};

#define NAME(folder, path, need) {folder, path, need, false}
#define TARGET(folder, path) {folder, path, EXISTING, true}
#define ONE(number, kind, flags, operand) {number, kind, flags, operand, {0}}

/* Calls from 425 on have one number on every architecture, and older headers lack their names. */
static const struct call calls[] __attribute__((unused)) = {
    ONE(SYS_openat, OPENS, 2, TARGET(0, 1)),
    ONE(SYS_truncate, CHANGES, NONE, TARGET(NONE, 0)),
    ONE(SYS_unlinkat, CHANGES, NONE, NAME(0, 1, EXISTING)),
    ONE(SYS_mkdirat, CHANGES, NONE, NAME(0, 1, NEW)),
    ONE(SYS_mknodat, CHANGES, NONE, NAME(0, 1, NEW)),
    ONE(SYS_symlinkat, CHANGES, NONE, NAME(1, 2, NEW)),
    {SYS_linkat, CHANGES, 4, NAME(0, 1, EXISTING), NAME(2, 3, NEW)},
    {SYS_renameat, CHANGES, NONE, NAME(0, 1, EXISTING), NAME(2, 3, EITHER)},
    {SYS_renameat2, CHANGES, NONE, NAME(0, 1, EXISTING), NAME(2, 3, EITHER)},
    ONE(SYS_fchmod, CHANGES, NONE, TARGET(0, NONE)),
    ONE(SYS_fchmodat, CHANGES, NONE, TARGET(0, 1)),
    ONE(452 /* fchmodat2 */, CHANGES, 3, TARGET(0, 1)),
    ONE(SYS_fchown, CHANGES, NONE, TARGET(0, NONE)),
    ONE(SYS_fchownat, CHANGES, 4, TARGET(0, 1)),
    ONE(SYS_utimensat, CHANGES, 3, TARGET(0, 1)),
    ONE(SYS_setxattr, CHANGES, NONE, TARGET(NONE, 0)),
    ONE(SYS_lsetxattr, CHANGES, NONE, NAME(NONE, 0, EXISTING)),
    ONE(SYS_fsetxattr, CHANGES, NONE, TARGET(0, NONE)),
    ONE(SYS_removexattr, CHANGES, NONE, TARGET(NONE, 0)),
    ONE(SYS_lremovexattr, CHANGES, NONE, NAME(NONE, 0, EXISTING)),
    ONE(SYS_fremovexattr, CHANGES, NONE, TARGET(0, NONE)),
    ONE(463 /* setxattrat */, CHANGES, 2, TARGET(0, 1)),
    ONE(466 /* removexattrat */, CHANGES, 2, TARGET(0, 1)),
    ONE(SYS_bind, BINDS, NONE, NAME(NONE, 1, EITHER)),
    ONE(SYS_open_by_handle_at, OPAQUE, NONE, {0}),
    ONE(425 /* io_uring_setup */, OPAQUE, NONE, {0}),
    ONE(437 /* openat2 */, OPAQUE, NONE, {0}),
#ifdef SYS_open
    ONE(SYS_open, OPENS, 1, TARGET(NONE, 0)),
    ONE(SYS_creat, OPENS, NONE, TARGET(NONE, 0)),
    ONE(SYS_unlink, CHANGES, NONE, NAME(NONE, 0, EXISTING)),
    ONE(SYS_rmdir, CHANGES, NONE, NAME(NONE, 0, EXISTING)),
    ONE(SYS_mkdir, CHANGES, NONE, NAME(NONE, 0, NEW)),
    ONE(SYS_mknod, CHANGES, NONE, NAME(NONE, 0, NEW)),
    ONE(SYS_symlink, CHANGES, NONE, NAME(NONE, 1, NEW)),
    {SYS_link, CHANGES, NONE, NAME(NONE, 0, EXISTING), NAME(NONE, 1, NEW)},
    {SYS_rename, CHANGES, NONE, NAME(NONE, 0, EXISTING), NAME(NONE, 1, EITHER)},
    ONE(SYS_chmod, CHANGES, NONE, TARGET(NONE, 0)),
    ONE(SYS_chown, CHANGES, NONE, TARGET(NONE, 0)),
    ONE(SYS_lchown, CHANGES, NONE, NAME(NONE, 0, EXISTING)),
    ONE(SYS_utime, CHANGES, NONE, TARGET(NONE, 0)),
    ONE(SYS_utimes, CHANGES, NONE, TARGET(NONE, 0)),
    ONE(SYS_futimesat, CHANGES, NONE, TARGET(0, 1)),
#endif
};
enum { CALL_COUNT = sizeof calls / sizeof *calls };

#endif
