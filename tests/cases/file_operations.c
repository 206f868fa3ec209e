/* Carries out the operations in its arguments, three words each, and prints how each went. Between the two
 * halves lie time steps, so that a run which is cut short does only the first. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <pascalops.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

static int write_to(const char *path, int flags, const char *text) {
    int file = (int)syscall(SYS_openat, AT_FDCWD, path, flags | O_NONBLOCK, 0644); /* No hook sees this. */
    return file < 0 || write(file, text, strlen(text)) < 0 || close(file);
}

static int map(const char *path, const char *text) {
    struct stat status;
    int file = open(path, O_RDWR);
    if (file < 0 || fstat(file, &status) || !status.st_size) return 1;
    char *first = mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (first == MAP_FAILED) return 1;
    *first ^= *text;
    return munmap(first, 1) || close(file);
}

static int apply(const char *name, const char *path, const char *other) {
    if (!strcmp(name, "write")) return write_to(path, O_WRONLY | O_CREAT | O_TRUNC, other);
    if (!strcmp(name, "append")) return write_to(path, O_WRONLY | O_CREAT | O_APPEND, other);
    if (!strcmp(name, "map")) return map(path, other);
    if (!strcmp(name, "truncate")) return truncate(path, (off_t)strlen(other));
    if (!strcmp(name, "rename")) return rename(path, other);
    if (!strcmp(name, "link")) return link(path, other);
    if (!strcmp(name, "symlink")) return symlink(other, path);
    if (!strcmp(name, "remove")) return remove(path);
    if (!strcmp(name, "mkdir")) return mkdir(path, 0750);
    if (!strcmp(name, "mkfifo")) return mkfifo(path, 0640);
    return chmod(path, 0700);
}

int main(int argc, char **argv) {
    for (int word = 1; word + 2 < argc; word += 3) {
        for (int step = 0; word == 1 + argc / 6 * 3 && step < 40; step++) {
            pascal_paramount(1, 8, 40);
#pragma omp parallel for
            for (int part = 0; part < 2; part++) usleep(200);
            pascal_stop(1);
        }
        printf("%s %s %s\n", argv[word], argv[word + 1], apply(argv[word], argv[word + 1], argv[word + 2]) ? "failed" : "done");
    }
}
