/* Lists the files that a run reads and writes, where PASCAL_FILES is set. A survey is kept only while what it
 * read stays the same, and what a run that was ended early has written is put back. measure/file_use.py reads it.
 *
 * Each entry is a letter, an absolute path and a zero byte. */
#undef _FORTIFY_SOURCE /* it would define open inline */
#undef _FILE_OFFSET_BITS
#include "hooks.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <link.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

enum use { READ = 'r', WRITTEN = 'w', CREATED = 'c' };

static bool is_the_systems(const char *path) {
    return !strncmp(path, "/proc/", 6) || !strncmp(path, "/sys/", 5) || !strncmp(path, pascal_folder, strlen(pascal_folder));
}

static void note(enum use use, int folder, const char *path) {
    const char *wanted = pascal_trace && path ? getenv("PASCAL_FILES") : NULL;
    if (!wanted || !strchr(wanted, use) || is_the_systems(path) || (pascal_self && pascal_self->muted)) return;
    int saved = errno;
    char entry[2 * PATH_MAX], name[PATH_MAX];
    ssize_t length = 0;
    if (path[0] != '/') {
        if (folder == AT_FDCWD) strcpy(name, "/proc/self/cwd");
        else snprintf(name, sizeof name, "/proc/self/fd/%d", folder);
        length = readlink(name, entry + 1, PATH_MAX - 1);
    }
    if (length >= 0 && strlen(path) < PATH_MAX - 2) {
        entry[0] = (char)(use == WRITTEN && faccessat(folder, path, F_OK, 0) != 0 ? CREATED : use);
        length += 2 + sprintf(entry + 1 + length, "%s%s", length ? "/" : "", path);
        snprintf(name, sizeof name, "%s/files", pascal_folder);
        long list = syscall(SYS_openat, AT_FDCWD, name, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
        if (list >= 0) syscall(SYS_write, list, entry, length);
        if (list >= 0) syscall(SYS_close, list);
    }
    errno = saved;
}

static int note_object(struct dl_phdr_info *object, size_t size, void *unused) {
    (void)size, (void)unused;
    if (object->dlpi_name[0]) note(READ, AT_FDCWD, object->dlpi_name);
    return 0;
}

void note_loaded_objects(void) {
    char program[PATH_MAX] = "";
    if (readlink("/proc/self/exe", program, sizeof program - 1) > 0) note(READ, AT_FDCWD, program);
    dl_iterate_phdr(note_object, NULL);
}

#define UNPACK(...) __VA_ARGS__
#define OPEN(name, folder, parameter, argument)                                        \
    EXPORT int name(UNPACK parameter const char *path, int flags, ...) {               \
        va_list rest;                                                                  \
        va_start(rest, flags);                                                         \
        bool creates = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE;            \
        mode_t mode = creates ? va_arg(rest, mode_t) : 0;                              \
        va_end(rest);                                                                  \
        note((flags & O_ACCMODE) == O_RDONLY ? READ : WRITTEN, folder, path);          \
        return NEXT(name)(UNPACK argument path, flags, mode);                          \
    }
OPEN(open, AT_FDCWD, (), ())
OPEN(open64, AT_FDCWD, (), ())
OPEN(openat, folder, (int folder, ), (folder, ))
OPEN(openat64, folder, (int folder, ), (folder, ))

#define USES(RESULT, name, parameters, arguments, use, folder) \
    EXPORT RESULT name parameters {                            \
        note(use, folder, path);                               \
        return NEXT(name) arguments;                           \
    }
#define BY_MODE (strpbrk(mode, "wa+") ? WRITTEN : READ)
USES(FILE *, fopen, (const char *path, const char *mode), (path, mode), BY_MODE, AT_FDCWD)
USES(FILE *, fopen64, (const char *path, const char *mode), (path, mode), BY_MODE, AT_FDCWD)
USES(FILE *, freopen, (const char *path, const char *mode, FILE *file), (path, mode, file), BY_MODE, AT_FDCWD)
USES(FILE *, freopen64, (const char *path, const char *mode, FILE *file), (path, mode, file), BY_MODE, AT_FDCWD)
USES(int, creat, (const char *path, mode_t mode), (path, mode), WRITTEN, AT_FDCWD)
USES(int, creat64, (const char *path, mode_t mode), (path, mode), WRITTEN, AT_FDCWD)
USES(int, unlink, (const char *path), (path), WRITTEN, AT_FDCWD)
USES(int, remove, (const char *path), (path), WRITTEN, AT_FDCWD)
USES(int, unlinkat, (int folder, const char *path, int flags), (folder, path, flags), WRITTEN, folder)

EXPORT int rename(const char *from, const char *to) {
    note(WRITTEN, AT_FDCWD, from);
    note(WRITTEN, AT_FDCWD, to);
    return NEXT(rename)(from, to);
}

EXPORT int renameat(int from_folder, const char *from, int to_folder, const char *to) {
    note(WRITTEN, from_folder, from);
    note(WRITTEN, to_folder, to);
    return NEXT(renameat)(from_folder, from, to_folder, to);
}
