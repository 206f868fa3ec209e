/* A seccomp filter hands every call that could change a file to a thread of the supervisor, before the call is made.
 * So nothing escapes, whether it comes through the C library or not. Reading costs nothing.
 *
 * The policy is a file of entries, each a letter, a path and a zero byte. The guard adds what it sees to the same
 * file, which the ranks of one run share. private/guard.py writes and reads it.
 */
#define _GNU_SOURCE
#include "guard.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/un.h>
#include <unistd.h>

#include "changing_calls.h"

#if !defined(SECCOMP_USER_NOTIF_FLAG_CONTINUE) || !defined(OWN_ARCHITECTURE)

int guard_begin(const char *policy_file) { return (void)policy_file, ENOSYS; }
void guard_end(void) {}

#else

enum entry {
    WRITABLE = 'a',  /* a folder */
    TEMPORARY = 't', /* a folder in which new names may be made */
    COPY = 'c',      /* the root of a copy, whose large files are links to the real ones */
    STRICT = 's',    /* the first refusal ends the program */
    MADE = 'm',      /* a new name in a temporary folder */
    LEFT = 'l',      /* one that was still there at the end */
    REFUSED = 'x',
};
enum { PROCEED = 0, REFUSE = -1, MOST_LINKS = 8 };

/* A scheduler makes these for the ranks of one step, and removes them after it. */
static const char *const LAUNCHER_FOLDERS[] = {"PMIX_SERVER_TMPDIR", "PMIX_DSTORE_ESH_BASE_PATH", "PMIX_DSTORE_21_BASE_PATH", NULL};

static int policy = -1, listener = -1;
static char *entries, **made;
static size_t entries_size, made_count;
static sem_t listening;

static void read_new_entries(void) {
    struct stat file;
    if (fstat(policy, &file) != 0 || (size_t)file.st_size <= entries_size) return;
    entries = realloc(entries, (size_t)file.st_size + 1);
    ssize_t length = pread(policy, entries + entries_size, (size_t)file.st_size - entries_size, (off_t)entries_size);
    entries_size += length > 0 ? (size_t)length : 0;
    entries[entries_size] = 0;
}

static bool add_entry(enum entry letter, const char *path) {
    char entry[PATH_MAX + 2];
    int length = snprintf(entry, sizeof entry, "%c%s", letter, path) + 1;
    return write(policy, entry, (size_t)length) == length;
}

/* Gives the length of the longest path with this letter that is `path` or lies above it, or else -1. */
static long entry_above(enum entry letter, const char *path) {
    long longest = -1;
    for (const char *entry = entries; entry < entries + entries_size; entry += strlen(entry) + 1) {
        long length = (long)strlen(entry) - 1;
        if (*entry == (char)letter && length > longest && !strncmp(entry + 1, path, (size_t)length) &&
            (path[length] == '/' || !path[length]))
            longest = length;
    }
    return longest;
}

static bool note_made(const char *path) {
    made = realloc(made, ++made_count * sizeof *made);
    made[made_count - 1] = strdup(path);
    return add_entry(MADE, path);
}

/* The run may make names in a temporary folder, and in folders that it has made there. Only those are its own. */
static bool is_temporary(const char *path, bool exists) {
    long folder = entry_above(TEMPORARY, path);
    if (folder < 0 || !path[folder]) return false;
    read_new_entries();
    long own = entry_above(MADE, path), parent = strrchr(path, '/') - path;
    if (own == (long)strlen(path)) return true;
    return !exists && (parent == folder || parent == own) && note_made(path);
}

/* What lies in a folder of the run's own stays its own under the folder's new name. */
static void follow_move(const char *from, const char *to) {
    char path[PATH_MAX];
    size_t length = strlen(from);
    for (size_t i = 0, count = made_count; i < count; i++)
        if (!strncmp(made[i], from, length) && made[i][length] == '/' && entry_above(MADE, to) >= 0 &&
            snprintf(path, sizeof path, "%s%s", to, made[i] + length) < (int)sizeof path)
            note_made(path);
}

static bool is_bytecode(const char *path, bool exists) {
    const char *folder = strstr(path, "/__pycache__");
    return folder && (folder[strlen("/__pycache__")] == '/' || (!folder[strlen("/__pycache__")] && !exists));
}

/* Slurm makes one more folder for a step's MPI, which no variable names. */
static bool is_in_folder_of_step(const char *path) {
    char pattern[96];
    const char *job = getenv("SLURM_JOB_ID"), *step = getenv("SLURM_STEP_ID");
    snprintf(pattern, sizeof pattern, "*/spmix_appdir*_%s.%s", job ? job : "", step ? step : "");
    return job && step && fnmatch(pattern, path, FNM_LEADING_DIR) == 0;
}

static bool name_of(int file, char *name) {
    char link[32];
    snprintf(link, sizeof link, "/proc/self/fd/%d", file);
    ssize_t length = readlink(link, name, PATH_MAX - 1);
    name[length > 0 ? length : 0] = 0;
    return length > 0;
}

/* Resolves all of `path` but its last name. */
static bool resolve_folder(int from, char *path, char *real) {
    for (size_t end = strlen(path); end > 1 && path[end - 1] == '/';) path[--end] = 0;
    char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
    bool is_folder = !*name || !strcmp(name, ".") || !strcmp(name, "..");
    if (slash && !is_folder) *slash = 0;
    int folder = openat(from, is_folder ? path : slash == path ? "/" : slash ? path : ".", O_PATH | O_CLOEXEC);
    if (folder < 0) return false;
    bool named = name_of(folder, real) && strlen(real) + strlen(name) + 2 <= PATH_MAX;
    close(folder);
    if (named && !is_folder) strcat(strcat(real, real[1] ? "/" : ""), name);
    if (!named) errno = ENAMETOOLONG;
    return named;
}

/* A large file in a copy is a link to the real one. What is about to be emptied needs only a file in its place. */
static bool replaces_link(const char *link, const char *target) {
    long root = entry_above(COPY, link);
    struct stat file;
    if (root < 0 || strcmp(link + root, target) || stat(target, &file) != 0 || !S_ISREG(file.st_mode)) return false;
    return unlink(link) == 0 && mknod(link, file.st_mode, 0) == 0;
}

/* Finds the file that `path` means. Its last link is followed even if that leads to nothing yet. */
static bool resolve(int from, char *path, bool follows, bool empties, char *real) {
    for (int links = 0; links < MOST_LINKS; links++) {
        char target[PATH_MAX];
        if (!resolve_folder(from, path, real)) return false;
        ssize_t length = follows && strncmp(real, "/proc/", 6) ? readlink(real, target, sizeof target - 1) : -1;
        if (length < 0) return true;
        target[length] = 0;
        if (empties && replaces_link(real, target)) return true;
        int folder = target[0] == '/' ? 0 : (int)(strrchr(real, '/') - real) + 1;
        if (snprintf(path, PATH_MAX, "%.*s%s", folder, real, target) >= PATH_MAX) break;
    }
    errno = ELOOP;
    return false;
}

/* Gives PROCEED, REFUSE, or the errno with which the call would fail anyway. */
static int judge_file(const char *real, enum need need, bool opens) {
    struct stat file;
    bool exists = lstat(real, &file) == 0;
    if (real[0] != '/' || !strncmp(real, "/proc/", 6) || !strncmp(real, "/sys/", 5)) return PROCEED;
    if (entry_above(WRITABLE, real) >= 0 || is_bytecode(real, exists) || is_in_folder_of_step(real)) return PROCEED;
    if (exists && need == NEW) return EEXIST;
    if (!exists && need == EXISTING) return ENOENT;
    if (exists && opens && !S_ISREG(file.st_mode)) return PROCEED; /* A device, a pipe, or O_TMPFILE's folder. */
    if (is_temporary(real, exists)) return PROCEED;
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%.*s/", (int)(strrchr(real, '/') - real), real);
    if ((opens || !exists) && access(exists ? real : folder, W_OK) != 0) return errno;
    return REFUSE;
}

static bool read_text(pid_t process, uint64_t address, char *text, size_t size) {
    size_t first = (size_t)getpagesize() - address % (size_t)getpagesize();
    first = first < size ? first : size;
    struct iovec own = {text, size};
    struct iovec theirs[] = {{(void *)address, first}, {(void *)(address + first), size - first}};
    memset(text, 0, size + 1);
    return process_vm_readv(process, &own, 1, theirs, 2, 0) > 0;
}

/* Gives a descriptor of the process, or its working folder, as a descriptor of ours. */
static int open_theirs(pid_t process, int descriptor) {
    char path[64];
    if (descriptor == AT_FDCWD) snprintf(path, sizeof path, "/proc/%d/cwd", process);
    else snprintf(path, sizeof path, "/proc/%d/fd/%d", process, descriptor);
    return open(path, O_PATH | O_CLOEXEC);
}

static int judge_operand(const struct seccomp_notif *request, const struct call *call, struct operand operand, char *real) {
    const __u64 *arguments = request->data.args;
    pid_t process = (pid_t)request->pid;
    char path[PATH_MAX + 1] = "";
    int flags = call->flags == NONE ? 0 : (int)arguments[call->flags];
    bool follows = operand.follows, empties = false;
    if (call->kind == BINDS) {
        struct sockaddr_un address[2];
        size_t size = arguments[2] < sizeof *address ? arguments[2] : sizeof *address;
        if (!read_text(process, arguments[1], (char *)address, size)) return REFUSE;
        if (address->sun_family != AF_UNIX || !address->sun_path[0]) return PROCEED;
        strcpy(path, (char *)address + offsetof(struct sockaddr_un, sun_path));
    } else if (operand.path != NONE && arguments[operand.path]) {
        if (!read_text(process, arguments[operand.path], path, PATH_MAX - 1)) return REFUSE;
    }
    if (call->kind == OPENS) {
        flags = call->flags == NONE ? O_CREAT | O_TRUNC : flags;
        operand.need = !(flags & O_CREAT) ? EXISTING : flags & O_EXCL ? NEW : EITHER;
        follows = operand.need != NEW && !(flags & O_NOFOLLOW), empties = flags & O_TRUNC;
    } else if (flags & (AT_SYMLINK_NOFOLLOW | AT_SYMLINK_FOLLOW) && operand.need == EXISTING) {
        follows = flags & AT_SYMLINK_FOLLOW;
    }
    int from = open_theirs(process, operand.folder == NONE ? AT_FDCWD : (int)arguments[operand.folder]);
    bool found = *path ? resolve(from, path, follows, empties, real) : name_of(from, real);
    int failure = errno;
    struct stat file;
    bool is_nameless = !*path && fstat(from, &file) == 0 && !file.st_nlink;
    if (from >= 0) close(from);
    if (!found) return failure;
    return is_nameless ? PROCEED : judge_file(real, operand.need, call->kind == OPENS);
}

static int judge(const struct seccomp_notif *request, char *real) {
    for (size_t i = 0; request->data.arch == OWN_ARCHITECTURE && i < CALL_COUNT; i++) {
        if (calls[i].number != request->data.nr) continue;
        int answer = judge_operand(request, &calls[i], calls[i].first, real);
        if (answer != PROCEED || !calls[i].second.need) return answer;
        char from[PATH_MAX];
        strcpy(from, real);
        answer = judge_operand(request, &calls[i], calls[i].second, real);
        read_new_entries();
        if (answer == PROCEED) follow_move(from, real);
        return answer;
    }
    return REFUSE; /* A 32-bit program has other numbers. */
}

static void *answer_calls(void *unused) {
    while (sem_wait(&listening) != 0) {}
    for (;;) {
        struct seccomp_notif request = {0};
        if (ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &request) != 0) {
            if (errno == EINTR || errno == ENOENT) continue;
            return unused;
        }
        char real[PATH_MAX] = "";
        int answer = judge(&request, real);
        bool is_waiting = answer != REFUSE || ioctl(listener, SECCOMP_IOCTL_NOTIF_ID_VALID, &request.id) == 0;
        if (answer == REFUSE && is_waiting) {
            add_entry(REFUSED, real);
            if (entry_above(STRICT, "") >= 0) kill(getpid(), SIGTERM);
        }
        struct seccomp_notif_resp response = {.id = request.id, .error = answer == REFUSE ? -EROFS : -answer};
        response.flags = answer == PROCEED ? SECCOMP_USER_NOTIF_FLAG_CONTINUE : 0;
        ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &response);
    }
}

#define LOAD(field) (struct sock_filter) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, field)
#define SKIP_UNLESS(test, value, count) (struct sock_filter) BPF_JUMP(BPF_JMP | (test) | BPF_K, value, 0, count)
#define GIVE(action) (struct sock_filter) BPF_STMT(BPF_RET | BPF_K, action)

static int install_filter(void) {
    static struct sock_filter steps[8 + 5 * CALL_COUNT];
    struct sock_filter *next = steps;
    *next++ = LOAD(offsetof(struct seccomp_data, arch));
    *next++ = (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, OWN_ARCHITECTURE, 1, 0);
    *next++ = GIVE(SECCOMP_RET_USER_NOTIF);
    *next++ = LOAD(offsetof(struct seccomp_data, nr));
    for (const struct call *call = calls; call < calls + CALL_COUNT; call++) {
        bool by_flags = call->kind == OPENS && call->flags != NONE;
        *next++ = SKIP_UNLESS(BPF_JEQ, (unsigned)call->number, by_flags ? 4 : 1);
        if (by_flags) {
            *next++ = LOAD(offsetof(struct seccomp_data, args) + sizeof(__u64) * (size_t)call->flags);
            *next++ = SKIP_UNLESS(BPF_JSET, O_WRONLY | O_RDWR | O_CREAT | O_TRUNC, 1);
        }
        *next++ = GIVE(call->kind == OPAQUE ? SECCOMP_RET_ERRNO | ENOSYS : SECCOMP_RET_USER_NOTIF);
        if (by_flags) *next++ = GIVE(SECCOMP_RET_ALLOW);
    }
    *next++ = GIVE(SECCOMP_RET_ALLOW);
    struct sock_fprog filter = {(unsigned short)(next - steps), steps};
    /* Without the second flag, some kernels would turn speculation off for the program, which slows it. */
    unsigned flags = SECCOMP_FILTER_FLAG_NEW_LISTENER | SECCOMP_FILTER_FLAG_SPEC_ALLOW;
    return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ? -1 : (int)syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &filter);
}

int guard_begin(const char *policy_file) {
    pthread_t thread;
    if ((policy = open(policy_file, O_RDWR | O_APPEND | O_CLOEXEC)) < 0) return errno;
    sem_init(&listening, 0, 0);
    for (const char *const *name = LAUNCHER_FOLDERS; *name; name++) {
        char folder[PATH_MAX];
        if (getenv(*name) && realpath(getenv(*name), folder) && strstr(folder, "/pmix")) add_entry(WRITABLE, folder);
    }
    read_new_entries();
    int failure = pthread_create(&thread, NULL, answer_calls, NULL); /* It starts first, and so stays free. */
    if (failure || (listener = install_filter()) < 0) return failure ? failure : errno;
    sem_post(&listening);
    return 0;
}

/* Someone else may have put files into a folder meanwhile, and then it stays. */
void guard_end(void) {
    struct stat file;
    for (size_t i = 0; i < made_count; i++) {
        if (lstat(made[i], &file) != 0) continue;
        add_entry(LEFT, made[i]);
        if (S_ISDIR(file.st_mode)) chmod(made[i], file.st_mode | S_IRWXU);
    }
    for (bool has_removed = true; has_removed;) {
        has_removed = false;
        for (size_t i = made_count; i-- > 0;) has_removed |= remove(made[i]) == 0;
    }
}

#endif
