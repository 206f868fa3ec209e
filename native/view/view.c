/* Makes a mount namespace in which what a run writes goes to overlays, and holds it until its input is closed.
 *
 *   pascal-view USER-NAMESPACE STAGE OPTIONS STEP...
 *
 * USER-NAMESPACE is a descriptor of the one to start from, or -1. STAGE is an empty folder, on which the new root
 * is put together. OPTIONS are added to each overlay's. A step puts one real path in its place there:
 *
 *   read-only PATH | writable PATH | overlay PATH UPPER WORK
 *
 * It writes one line: an empty one when the namespace can be joined, or else what failed. See private/overlay.py.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/syscall.h>
#include <unistd.h>

/* These are from linux/mount.h, which older systems lack. The call has one number on every architecture. */
enum { MOUNT_SETATTR = 442, RECURSIVE = 0x8000, READ_ONLY = 1 };
struct mount_attributes {
    uint64_t set, clear, propagation, user_namespace;
};

static void check(long result, const char *what, const char *path) {
    if (result >= 0) return;
    dprintf(STDOUT_FILENO, "%s%s: %s\n", what, path, strerror(errno));
    exit(1);
}

static void write_own(const char *path, const char *text) {
    int file = open(path, O_WRONLY);
    check(file < 0 ? -1 : write(file, text, strlen(text)), "writing ", path);
    close(file);
}

/* Without the right to mount, a user namespace gives it. The user and the group stay who they are. */
static void leave_the_real_mounts(int user_namespace) {
    char users[64], groups[64];
    snprintf(users, sizeof users, "%u %u 1", geteuid(), geteuid());
    snprintf(groups, sizeof groups, "%u %u 1", getegid(), getegid());
    if (user_namespace >= 0) check(setns(user_namespace, CLONE_NEWUSER), "joining a user namespace", "");
    if (user_namespace >= 0 || unshare(CLONE_NEWNS) != 0) {
        check(unshare(CLONE_NEWUSER | CLONE_NEWNS), "making a user namespace", "");
        write_own("/proc/self/setgroups", "deny");
        write_own("/proc/self/uid_map", users);
        write_own("/proc/self/gid_map", groups);
    }
    /* Real mounts, such as an automounter's, still arrive here, and none of ours gets out. */
    check(mount(NULL, "/", NULL, MS_REC | MS_SLAVE, NULL), "keeping mounts apart at ", "/");
}

/* Descriptors stand for the folders, since a comma or a colon in a name would end the option. */
static void overlay(char **folders, const char *target, const char *options) {
    int layers[3];
    char text[512];
    for (int i = 0; i < 3; i++) check(layers[i] = open(folders[i], O_PATH | O_DIRECTORY), "opening ", folders[i]);
    snprintf(text, sizeof text, "lowerdir=/proc/self/fd/%d,upperdir=/proc/self/fd/%d,workdir=/proc/self/fd/%d,%s",
             layers[0], layers[1], layers[2], options);
    check(mount("pascal", target, "overlay", 0, text), "mounting an overlay on ", folders[0]);
    for (int i = 0; i < 3; i++) close(layers[i]);
}

static void bind(const char *path, const char *target, int read_only) {
    struct mount_attributes attributes = {.set = READ_ONLY};
    int failed = mount(path, target, NULL, MS_BIND | MS_REC, NULL);
    if (failed && (errno == ENOENT || errno == EACCES)) return; /* It is gone, hidden or not for this user. */
    check(failed, "binding ", path);
    if (read_only)
        check(syscall(MOUNT_SETATTR, AT_FDCWD, target, RECURSIVE, &attributes, sizeof attributes), "protecting ", path);
}

int main(int argc, char **argv) {
    if (argc < 6) return 2;
    const char *stage = argv[2], *options = argv[3];
    leave_the_real_mounts(atoi(argv[1]));
    for (char **step = argv + 4; *step;) {
        char target[2 * PATH_MAX];
        snprintf(target, sizeof target, "%s%s", stage, step[1]);
        int is_overlay = !strcmp(*step, "overlay");
        if (is_overlay) overlay(step + 1, target, options);
        else bind(step[1], target, !strcmp(*step, "read-only"));
        step += is_overlay ? 4 : 2;
    }
    check(chdir(stage), "entering ", stage);
    check(syscall(SYS_pivot_root, ".", "."), "changing the root to ", stage);
    check(umount2(".", MNT_DETACH), "leaving the real root", "");
    char byte = '\n';
    return write(STDOUT_FILENO, &byte, 1) != 1 || read(STDIN_FILENO, &byte, 1) != 0;
}
