/* Lists what a run does with files, as far as PASCAL_FILES asks for it. The list is never complete, so no file's
 * safety rests on it. It tells how long a survey holds, and whether a private view suits the program.
 *
 * Each entry is a letter, an absolute path and a zero byte. private/file_use.py reads them. */
#undef _FORTIFY_SOURCE /* it would define open inline */
#undef _FILE_OFFSET_BITS
#include "hooks.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <glob.h>
#include <limits.h>
#include <link.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

enum use {
    READ = 'r',      /* or listed */
    REPLACED = 'w',  /* made, emptied or removed */
    EXTENDED = 'a',  /* written, with what it held */
    UPDATED = 'u',   /* read and written, or moved */
    SYNCED = 's',    /* It waited for the disk. */
    DENIED = 'x',    /* a change that was not allowed */
    UNREADABLE = 'y',
    CROSSED = 'v',   /* one end of a move or a link that failed with EXDEV */
};

static bool is_the_systems(const char *path) {
    return !strncmp(path, "/proc/", 6) || !strncmp(path, "/sys/", 5) || !strncmp(path, pascal_folder, strlen(pascal_folder));
}

static bool is_wanted(enum use use) {
    const char *wanted = pascal_trace ? getenv("PASCAL_FILES") : NULL;
    return wanted && strchr(wanted, use);
}

static void note(enum use use, int folder, const char *path) {
    if (!path || !is_wanted(use) || is_the_systems(path) || (pascal_self && pascal_self->muted)) return;
    int saved = errno;
    char entry[2 * PATH_MAX], name[PATH_MAX];
    ssize_t length = 0;
    if (path[0] != '/') {
        if (folder == AT_FDCWD) strcpy(name, "/proc/self/cwd");
        else snprintf(name, sizeof name, "/proc/self/fd/%d", folder);
        length = readlink(name, entry + 1, PATH_MAX - 1);
    }
    if (length >= 0 && strlen(path) < PATH_MAX - 2) {
        entry[0] = (char)use;
        length += 2 + sprintf(entry + 1 + length, "%s%s", length ? "/" : "", path);
        snprintf(name, sizeof name, "%s/files", pascal_folder);
        long list = syscall(SYS_openat, AT_FDCWD, name, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
        if (list >= 0) syscall(SYS_write, list, entry, length);
        if (list >= 0) syscall(SYS_close, list);
    }
    errno = saved;
}

/* Notes a call that has returned, with the failures that a private view could have caused. */
static void note_call(bool failed, enum use use, int folder, const char *path) {
    if (failed && errno == EFAULT) return;
    if (!failed || use == READ || use == UPDATED) note(use, folder, path);
    if (failed && errno == EXDEV) note(CROSSED, folder, path);
    if (failed && (errno == EROFS || errno == EACCES || errno == EOVERFLOW || errno == EBUSY))
        note(use == READ ? UNREADABLE : DENIED, folder, path);
}

static void note_sync(void) {
    static _Atomic pid_t noted;
    if (atomic_exchange(&noted, getpid()) != getpid()) note(SYNCED, AT_FDCWD, "/");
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

static enum use use_by_flags(int flags) {
    if (flags & O_DSYNC) note_sync();
    if (flags & (O_TRUNC | O_EXCL)) return REPLACED;
    return (flags & O_ACCMODE) == O_WRONLY ? EXTENDED : (flags & O_ACCMODE) == O_RDWR || flags & O_CREAT ? UPDATED : READ;
}

static enum use use_by_mode(const char *mode) {
    return *mode == 'w' ? REPLACED : strchr(mode, '+') ? UPDATED : *mode == 'a' ? EXTENDED : READ;
}

#define UNPACK(...) __VA_ARGS__
#define OPEN(name, folder, parameter, argument)                          \
    EXPORT int name(UNPACK parameter const char *path, int flags, ...) { \
        va_list rest;                                                    \
        va_start(rest, flags);                                           \
        bool is_nameless = (flags & O_TMPFILE) == O_TMPFILE;             \
        mode_t mode = flags & O_CREAT || is_nameless ? va_arg(rest, mode_t) : 0; \
        va_end(rest);                                                    \
        int file = NEXT(name)(UNPACK argument path, flags, mode);        \
        if (!is_nameless) note_call(file < 0, use_by_flags(flags), folder, path); \
        return file;                                                     \
    }
OPEN(open, AT_FDCWD, (), ())
OPEN(open64, AT_FDCWD, (), ())
OPEN(openat, folder, (int folder, ), (folder, ))
OPEN(openat64, folder, (int folder, ), (folder, ))

#define USES(RESULT, FAILURE, name, parameters, arguments, use, folder) \
    RESULT name parameters;                                             \
    EXPORT RESULT name parameters {                                     \
        RESULT result = NEXT(name) arguments;                           \
        note_call(result == FAILURE, use, folder, path);                \
        return result;                                                  \
    }
USES(int, -1, __open_2, (const char *path, int flags), (path, flags), use_by_flags(flags), AT_FDCWD)
USES(int, -1, __open64_2, (const char *path, int flags), (path, flags), use_by_flags(flags), AT_FDCWD)
USES(int, -1, __openat_2, (int folder, const char *path, int flags), (folder, path, flags), use_by_flags(flags), folder)
USES(int, -1, __openat64_2, (int folder, const char *path, int flags), (folder, path, flags), use_by_flags(flags), folder)
USES(FILE *, NULL, fopen, (const char *path, const char *mode), (path, mode), use_by_mode(mode), AT_FDCWD)
USES(FILE *, NULL, fopen64, (const char *path, const char *mode), (path, mode), use_by_mode(mode), AT_FDCWD)
USES(FILE *, NULL, freopen, (const char *path, const char *mode, FILE *file), (path, mode, file), use_by_mode(mode), AT_FDCWD)
USES(FILE *, NULL, freopen64, (const char *path, const char *mode, FILE *file), (path, mode, file), use_by_mode(mode), AT_FDCWD)
USES(DIR *, NULL, opendir, (const char *path), (path), READ, AT_FDCWD)
USES(int, -1, creat, (const char *path, mode_t mode), (path, mode), REPLACED, AT_FDCWD)
USES(int, -1, creat64, (const char *path, mode_t mode), (path, mode), REPLACED, AT_FDCWD)
USES(int, -1, mkstemp, (char *path), (path), REPLACED, AT_FDCWD)
USES(int, -1, mkstemp64, (char *path), (path), REPLACED, AT_FDCWD)
USES(int, -1, mkdir, (const char *path, mode_t mode), (path, mode), REPLACED, AT_FDCWD)
USES(int, -1, mkdirat, (int folder, const char *path, mode_t mode), (folder, path, mode), REPLACED, folder)
USES(int, -1, symlink, (const char *target, const char *path), (target, path), REPLACED, AT_FDCWD)
USES(int, -1, unlink, (const char *path), (path), REPLACED, AT_FDCWD)
USES(int, -1, remove, (const char *path), (path), REPLACED, AT_FDCWD)
USES(int, -1, rmdir, (const char *path), (path), REPLACED, AT_FDCWD)
USES(int, -1, unlinkat, (int folder, const char *path, int flags), (folder, path, flags), REPLACED, folder)
USES(int, -1, truncate, (const char *path, off_t size), (path, size), EXTENDED, AT_FDCWD)
USES(int, -1, truncate64, (const char *path, off64_t size), (path, size), EXTENDED, AT_FDCWD)

/* These list folders inside the C library, where no hook sees it. */
USES(int, -1, scandir, (const char *path, struct dirent ***names, int (*keep)(const struct dirent *),
                        int (*order)(const struct dirent **, const struct dirent **)),
     (path, names, keep, order), READ, AT_FDCWD)
USES(int, -1, scandir64, (const char *path, struct dirent64 ***names, int (*keep)(const struct dirent64 *),
                          int (*order)(const struct dirent64 **, const struct dirent64 **)),
     (path, names, keep, order), READ, AT_FDCWD)

/* Notes each folder that a pattern makes glob list: those that match the pattern up to a slash. */
static void note_folders_of(const char *pattern) {
    char leading[PATH_MAX];
    if (!is_wanted(READ)) return;
    const char *wild = strpbrk(pattern, "*?[{");
    if (wild && !memchr(pattern, '/', (size_t)(wild - pattern))) note(READ, AT_FDCWD, ".");
    for (const char *slash = strchr(pattern, '/'); slash; slash = strchr(slash + 1, '/')) {
        const char *next = strchr(slash + 1, '/');
        if (next && (!wild || next < wild)) continue;
        glob_t found;
        snprintf(leading, sizeof leading, "%.*s/", (int)(slash - pattern), pattern);
        if (NEXT(glob)(leading, GLOB_NOCHECK, NULL, &found)) continue;
        for (size_t each = 0; each < found.gl_pathc; each++) note(READ, AT_FDCWD, found.gl_pathv[each]);
        globfree(&found);
    }
}

#define GLOBS(name, TYPE)                                                                        \
    EXPORT int name(const char *pattern, int flags, int (*failed)(const char *, int), TYPE *found) { \
        note_folders_of(pattern);                                                                \
        return NEXT(name)(pattern, flags, failed, found);                                        \
    }
GLOBS(glob, glob_t)
GLOBS(glob64, glob64_t)

static int note_folder(const char *path, const struct stat *status, int kind, struct FTW *place) {
    (void)status, (void)place;
    if (kind == FTW_D) note(READ, AT_FDCWD, path);
    return 0;
}

#define WALKS(name, parameters, arguments)                                         \
    EXPORT int name parameters {                                                   \
        if (is_wanted(READ)) NEXT(nftw)(path, note_folder, descriptors, FTW_PHYS); \
        return NEXT(name) arguments;                                               \
    }
WALKS(ftw, (const char *path, __ftw_func_t visit, int descriptors), (path, visit, descriptors))
WALKS(ftw64, (const char *path, __ftw64_func_t visit, int descriptors), (path, visit, descriptors))
WALKS(nftw, (const char *path, __nftw_func_t visit, int descriptors, int flags), (path, visit, descriptors, flags))
WALKS(nftw64, (const char *path, __nftw64_func_t visit, int descriptors, int flags), (path, visit, descriptors, flags))

#define MOVES(name, parameters, arguments, from_folder, to_folder) \
    EXPORT int name parameters {                                   \
        int result = NEXT(name) arguments;                         \
        note_call(result < 0, UPDATED, from_folder, from);         \
        note_call(result < 0, REPLACED, to_folder, to);            \
        return result;                                             \
    }
MOVES(rename, (const char *from, const char *to), (from, to), AT_FDCWD, AT_FDCWD)
MOVES(link, (const char *from, const char *to), (from, to), AT_FDCWD, AT_FDCWD)
MOVES(renameat, (int here, const char *from, int there, const char *to), (here, from, there, to), here, there)
MOVES(linkat, (int here, const char *from, int there, const char *to, int flags), (here, from, there, to, flags), here, there)
#ifdef RENAME_NOREPLACE
MOVES(renameat2, (int here, const char *from, int there, const char *to, unsigned flags), (here, from, there, to, flags), here, there)
#endif

#define SYNCS(name)                            \
    EXPORT int name(int file) {                \
        note_sync();                           \
        uint64_t begun = pascal_nanoseconds(); \
        int result = NEXT(name)(file);         \
        note_sleep(begun);                     \
        return result;                         \
    }
SYNCS(fsync)
SYNCS(fdatasync)

EXPORT int msync(void *start, size_t size, int flags) {
    if (flags & MS_SYNC) note_sync();
    return NEXT(msync)(start, size, flags);
}
