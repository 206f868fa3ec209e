/* Descriptors are the program's: it may close any, and get its number back for a file of its own. So what
 * the runtime records goes through mappings, and no descriptor is kept or written to. */
#include "runtime.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { ATTEMPTS = 100 };

static bool is_open_as(int file, const char *path) {
    struct stat opened, named;
    return fstat(file, &opened) == 0 && stat(path, &named) == 0 && opened.st_dev == named.st_dev &&
           opened.st_ino == named.st_ino;
}

/* The calls are raw because the library's are points where a thread can be cancelled. */
void *pascal_map_file(const char *path, size_t size, bool creates) {
    for (int attempt = 0; attempt < ATTEMPTS; attempt++) {
        int flags = O_RDWR | O_CLOEXEC | (creates && !attempt ? O_CREAT | O_EXCL : 0);
        int file = (int)syscall(SYS_openat, AT_FDCWD, path, flags, 0600);
        if (file < 0) return NULL;
        bool has_size = !creates || truncate(path, (off_t)size) == 0;
        void *memory = has_size ? mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0) : MAP_FAILED;
        if (is_open_as(file, path)) {
            syscall(SYS_close, file);
            if (memory == MAP_FAILED) return NULL;
            madvise(memory, size, MADV_RANDOM); /* no read-ahead through the holes */
            return memory;
        }
        if (memory != MAP_FAILED) munmap(memory, size); /* another thread has taken the number meanwhile */
    }
    return NULL;
}
