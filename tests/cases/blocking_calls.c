/* Blocks in one call after another, and prints the name of each that does not end as it should. */
#define _GNU_SOURCE
#include <errno.h>
#include <linux/futex.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/random.h>
#include <sys/select.h>
#include <sys/sem.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <unistd.h>

enum { MS = 4, BYTES = 1 << 22 };
#define A_WHILE (&(struct timespec){0, MS * 1000000})
/* A replay run resumes its checks after a wait. */
#define EXPECT(condition) (resume_checks(), (condition) || printf("%s: %m\n", #condition))
#define FAILS(call, error) EXPECT((call) == -1 && errno == error)

static char data[BYTES];
static volatile sig_atomic_t rang;
static volatile int one = 1; /* hides a size from the compiler, so that fortified calls are used */

static void resume_checks(void) {
    static sem_t semaphore;
    sem_post(&semaphore), sem_wait(&semaphore);
}

static void ring(int signal) { rang = signal; }

/* It repeats, in case the first comes before the call. */
static void set_alarm(long milliseconds) {
    struct timeval time = {0, milliseconds * 1000};
    rang = 0;
    setitimer(ITIMER_REAL, &(struct itimerval){time, time}, NULL);
}

static void *drain(void *file) {
    static char sink[BYTES];
    usleep(MS * 1000);
    while (read(*(int *)file, sink, sizeof sink) > 0) {}
    return NULL;
}

int main(void) {
    sigset_t none, all;
    sigemptyset(&none), sigfillset(&all);
    struct pollfd nothing[1] = {{.fd = -1}};
    struct epoll_event event;
    int set = epoll_create1(0), word = 0, ends[2];

    EXPECT(nanosleep(A_WHILE, NULL) == 0);
    EXPECT(poll(nothing, one, MS) == 0);
    EXPECT(ppoll(nothing, 1, A_WHILE, NULL) == 0);
    EXPECT(ppoll(nothing, one, A_WHILE, &none) == 0);
    EXPECT(select(0, NULL, NULL, NULL, &(struct timeval){0, MS * 1000}) == 0);
    EXPECT(pselect(0, NULL, NULL, NULL, A_WHILE, &none) == 0);
    EXPECT(epoll_wait(set, &event, 1, MS) == 0);
    EXPECT(epoll_pwait(set, &event, 1, MS, &none) == 0);
    FAILS(sigtimedwait(&all, NULL, A_WHILE), EAGAIN);
    EXPECT(getrandom(data, BYTES, 0) == BYTES);

    EXPECT(syscall(SYS_nanosleep, A_WHILE, NULL) == 0);
    EXPECT(syscall(SYS_ppoll, NULL, 0, A_WHILE, &none, _NSIG / 8) == 0);
    EXPECT(syscall(SYS_pselect6, 0, NULL, NULL, NULL, A_WHILE, (long[]){(long)&none, _NSIG / 8}) == 0);
    EXPECT(syscall(SYS_epoll_pwait, set, &event, 1, MS, &none, _NSIG / 8) == 0);
    FAILS(syscall(SYS_rt_sigtimedwait, &all, NULL, A_WHILE, _NSIG / 8), EAGAIN);
    FAILS(syscall(SYS_futex, &word, FUTEX_WAIT, 0, A_WHILE), ETIMEDOUT);

    int semaphore = semget(IPC_PRIVATE, 1, 0600);
    FAILS(semtimedop(semaphore, &(struct sembuf){0, -1, 0}, 1, A_WHILE), EAGAIN);
    semctl(semaphore, 0, IPC_RMID);

    signal(SIGALRM, ring); /* the program's own signals still end its calls */
    set_alarm(MS);
    EXPECT(pause() == -1 && rang);
    set_alarm(MS);
    EXPECT(sigsuspend(&none) == -1 && rang);
    set_alarm(0);

    pthread_t reader;
    EXPECT(pipe(ends) == 0 && pthread_create(&reader, NULL, drain, ends) == 0);
    EXPECT(write(ends[1], data, BYTES) == BYTES);
    close(ends[1]), pthread_join(reader, NULL);

    socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
    setsockopt(ends[0], SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){0, MS * 1000}, sizeof(struct timeval));
    FAILS(recv(ends[0], data, one, 0), EAGAIN);
    FAILS(fgetc(fdopen(ends[0], "r")), EAGAIN);
    puts("done");
}
