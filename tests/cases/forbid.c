/* Runs a command on a system that forbids some things, as a container's seccomp profile would.
 *
 *   forbid namespaces,landlock,seccomp COMMAND...
 */
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

static const struct {
    const char *name;
    int call, error;
} calls[] = {
    {"namespaces", SYS_unshare, EPERM},
    {"namespaces", SYS_setns, EPERM},
    {"namespaces", SYS_mount, EPERM},
    {"landlock", 444, ENOSYS},
    {"seccomp", SYS_seccomp, EINVAL},
};

int main(int argc, char **argv) {
    struct sock_filter steps[16] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr))};
    unsigned short count = 1;
    for (size_t i = 0; argc > 2 && i < sizeof calls / sizeof *calls; i++) {
        if (!strstr(argv[1], calls[i].name)) continue;
        steps[count++] = (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, calls[i].call, 0, 1);
        steps[count++] = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | calls[i].error);
    }
    steps[count++] = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){count, steps})) return 2;
    return execvp(argv[2], argv + 2);
}
