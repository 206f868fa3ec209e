/* MPI calls. Built on demand with the user's compiler wrapper, since mpi.h fits one implementation.
 *
 * Each call is defined under its MPI_ and its PMPI_ name: Fortran bindings call the second.
 * Peers are ranks in MPI_COMM_WORLD. */
#include "caller.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <mpi.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define REAL(name)                                              \
    __extension__({                                             \
        static void *_Atomic found;                             \
        if (!found) found = dlsym(RTLD_NEXT, "PMPI_" #name);    \
        (__typeof__(&PMPI_##name))found;                        \
    })
#define WRAP(name, parameters)                                                  \
    EXPORT int MPI_##name parameters __attribute__((alias("PMPI_" #name)));     \
    EXPORT int PMPI_##name parameters

enum { CLOCK_EXCHANGES = 12, LONGEST_START_SECONDS = 60, PENDING_SLOTS = 4096, FEW = 64 };
enum { POLL_TICKS = 10000, POLL_CPU_NS = 20000 }; /* between two polls; the second allows for a lost CPU */

/* Calls */

struct call {
    struct thread *self;
    const void *code;
    struct span span;
};

struct message {
    enum kind kind;
    int peer, tag;
    uint64_t bytes;
    MPI_Comm comm;
};

/* What is known of a communicator, kept as an attribute so that it goes when that is freed. */
struct members {
    uint32_t identity; /* the same on every member */
    int size, world_rank[];
};
static int members_key = MPI_KEYVAL_INVALID;

static int free_members(MPI_Comm comm, int key, void *members, void *unused) {
    (void)comm, (void)key, (void)unused;
    free(members);
    return MPI_SUCCESS;
}

static const struct members *members_of(MPI_Comm comm) {
    static const struct members nobody;
    struct members *members;
    int found = 0, inter = 0, size;
    if (comm == MPI_COMM_NULL || members_key == MPI_KEYVAL_INVALID) return &nobody;
    PMPI_Comm_get_attr(comm, members_key, &members, &found);
    if (found) return members;
    MPI_Group group, world;
    PMPI_Comm_test_inter(comm, &inter);
    (inter ? PMPI_Comm_remote_group : PMPI_Comm_group)(comm, &group);
    PMPI_Comm_group(MPI_COMM_WORLD, &world);
    PMPI_Group_size(group, &size);
    if (!(members = calloc(1, sizeof *members + (size_t)size * sizeof(int)))) return &nobody;
    members->size = size;
    for (int rank = 0; rank < size; rank++) {
        PMPI_Group_translate_ranks(group, 1, &rank, world, &members->world_rank[rank]);
        if (!inter) members->identity = members->identity * 31 + (uint32_t)members->world_rank[rank] + 1;
    }
    PMPI_Group_free(&group);
    PMPI_Group_free(&world);
    PMPI_Comm_set_attr(comm, members_key, members);
    return members;
}

/* Calls that find nothing, with no work between them, are one wait. It ends with the call that succeeds. */
static THREAD_LOCAL struct {
    uint64_t since, latest; /* ticks; 0 after a success */
    uint64_t cpu, read;     /* its CPU time in nanoseconds, and the tick at which that was read */
} polling;

static struct call enter(const void *caller) {
    struct call call = {pascal_hooked_thread(), caller, {0}};
    if (call.self) call.code = user_caller(call.self, caller);
    return call;
}

static void open_span(struct call *call, enum kind kind) {
    polling.latest = 0;
    if (!call->self) return;
    if (kind != MPI_OTHER) /* those may be polled any number of times */
        progress_point(kind == COLLECTIVE ? MPI_COLLECTIVE : MPI_MESSAGE, call->code);
    if (kind == COLLECTIVE && _pascal_gate.run && !_pascal_gate.open) pascal_settle(call->self, false);
    call->span = pascal_begin(call->self, kind, call->code, -1);
    call->self->muted++;
}

static void describe(struct event *event, struct message message) {
    if (!event) return;
    const struct members *members = members_of(message.comm);
    int peer = message.peer >= 0 && message.peer < members->size ? members->world_rank[message.peer] : -1;
    if (message.kind == COLLECTIVE) event->collective.root = peer;
    else event->message.peer_and_tag = (int64_t)peer * (1ll << 32) + (uint32_t)message.tag;
    event->message.bytes = message.bytes;
    event->message.communicator = members->identity;
}

static void leave(struct call *call) {
    if (!call->self) return;
    call->self->muted--;
    pascal_end(call->self, &call->span);
}

static uint64_t bytes(MPI_Count count, MPI_Datatype type) {
    int size = 0;
    if (count > 0 && type != MPI_DATATYPE_NULL) PMPI_Type_size(type, &size);
    return (uint64_t)count * (uint64_t)size;
}

static struct message received(const MPI_Status *status, MPI_Comm comm) {
    int count = 0;
    PMPI_Get_count(status, MPI_BYTE, &count);
    return (struct message){RECEIVE, status->MPI_SOURCE, status->MPI_TAG, count > 0 ? (uint64_t)count : 0, comm};
}

/* Logs a message over the time from `start` until now. */
static void log_message(const struct call *call, uint64_t start, struct message message) {
    struct cached_site *cached = pascal_site(call->self, message.kind, 0, 0, call->code, 0);
    struct span span = pascal_begin_at(call->self, cached, start, -1);
    describe(span.event, message);
    pascal_end(call->self, &span);
}

static uint64_t cpu_time(void) {
    struct timespec time;
    pascal_read_clock(CLOCK_THREAD_CPUTIME_ID, &time);
    return (uint64_t)time.tv_sec * 1000000000u + (uint64_t)time.tv_nsec;
}

static uint64_t poll_begin(const struct call *call) {
    if (!call->self) return 0;
    uint64_t now = pascal_ticks(), cpu = polling.latest && now - polling.latest > POLL_TICKS ? cpu_time() : 0;
    bool goes_on = polling.latest && (!cpu || cpu - polling.cpu < POLL_CPU_NS);
    if (!goes_on && polling.latest > polling.since + POLL_TICKS) { /* it polled in vain, and then worked */
        struct cached_site *cached = pascal_site(call->self, MPI_OTHER, 0, 0, call->code, 0);
        struct span span = pascal_begin_at(call->self, cached, polling.since, -1);
        pascal_end_at(&span, polling.latest);
    }
    if (!goes_on) polling.since = pascal_now(call->self);
    call->self->muted++;
    return polling.since;
}

static void poll_end(const struct call *call, bool succeeded) {
    if (!call->self) return;
    call->self->muted--;
    if (!succeeded && (!polling.latest || pascal_ticks() - polling.read > POLL_TICKS)) { /* a system call */
        polling.cpu = cpu_time();
        polling.read = pascal_ticks();
    }
    polling.latest = succeeded ? 0 : pascal_now(call->self);
}

/* Start and end */

/* As bind_rank.c found them, before an OpenMP runtime could bind this thread to one of them. */
static uint32_t rank_cpus(void) {
    const char *count = getenv("PASCAL_RANK_CPUS");
    cpu_set_t cpus;
    if (count) return (uint32_t)atoi(count);
    return sched_getaffinity(0, sizeof cpus, &cpus) == 0 ? (uint32_t)CPU_COUNT(&cpus) : 0;
}

/* Each rank asks rank 0 the time, and keeps the answer with the shortest round trip. An offset
 * within that trip cannot be told from none, which is the truth on one node. */
static int64_t clock_offset(int rank, int size) {
    MPI_Comm comm;
    int64_t offset = 0, shortest = INT64_MAX, theirs = 0;
    PMPI_Comm_dup(MPI_COMM_WORLD, &comm);
    for (int peer = 1; peer < size; peer++) {
        for (int i = 0; i < CLOCK_EXCHANGES && (rank == 0 || rank == peer); i++) {
            int64_t asked = (int64_t)pascal_nanoseconds();
            if (rank == 0) {
                REAL(Recv)(NULL, 0, MPI_BYTE, peer, 0, comm, MPI_STATUS_IGNORE);
                theirs = (int64_t)pascal_nanoseconds();
                REAL(Send)(&theirs, 1, MPI_INT64_T, peer, 0, comm);
                continue;
            }
            REAL(Send)(NULL, 0, MPI_BYTE, 0, 0, comm);
            REAL(Recv)(&theirs, 1, MPI_INT64_T, 0, 0, comm, MPI_STATUS_IGNORE);
            int64_t trip = (int64_t)pascal_nanoseconds() - asked;
            if (trip >= shortest) continue;
            shortest = trip;
            offset = theirs - (asked + trip / 2);
        }
    }
    PMPI_Comm_free(&comm);
    return llabs(offset) > shortest / 2 ? offset : 0;
}

/* The copies of a control must work at the same time, and launchers start them far apart. Their
 * trace folders are siblings, numbered from 0. */
static void meet_other_copies(void) {
    const char *folder = pascal_folder, *text = getenv("PASCAL_COPIES");
    int copies = text ? atoi(text) : 1;
    char path[4096];
    if (copies < 2) return;
    snprintf(path, sizeof path, "%s/ready", folder);
    close(creat(path, 0600));
    uint64_t deadline = pascal_nanoseconds() + LONGEST_START_SECONDS * 1000000000ull;
    for (int copy = 0; copy < copies && pascal_nanoseconds() < deadline;) {
        snprintf(path, sizeof path, "%s/../%d", folder, copy);
        int theirs = open(path, O_RDONLY | O_DIRECTORY); /* opening it makes NFS look again */
        if (faccessat(theirs, "ready", F_OK, 0) == 0) copy++;
        else usleep(200);
        close(theirs);
    }
}

static struct thread *mute(void) {
    struct thread *self = pascal_thread();
    if (self) self->muted++;
    pascal_hold_stack_samples();
    return self;
}

static int started(struct thread *self, int error) {
    if (!self) return error;
    if (error == MPI_SUCCESS && self->muted == 1) {
        struct header *header = &pascal_trace->header;
        PMPI_Comm_rank(MPI_COMM_WORLD, &header->rank);
        PMPI_Comm_size(MPI_COMM_WORLD, &header->world);
        header->cpus = rank_cpus();
        PMPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, free_members, &members_key, NULL);
        if (getenv("PASCAL_ALIGN_CLOCKS")) header->clock_offset = clock_offset(header->rank, header->world);
        if (header->rank == 0) meet_other_copies();
        REAL(Barrier)(MPI_COMM_WORLD); /* ranks leave MPI_Init at very different times */
        pascal_program_begin();
    }
    if (!--self->muted) pascal_release_stack_samples(pascal_takes_looks);
    return error;
}

WRAP(Init, (int *argc, char ***argv)) {
    struct thread *self = mute();
    return started(self, REAL(Init)(argc, argv));
}

WRAP(Init_thread, (int *argc, char ***argv, int required, int *provided)) {
    struct thread *self = mute();
    return started(self, REAL(Init_thread)(argc, argv, required, provided));
}

WRAP(Finalize, (void)) {
    struct call call = enter(CALLER);
    if (call.self) { /* a rank that ends early is waiting for the others, not working */
        open_span(&call, COLLECTIVE);
        REAL(Barrier)(MPI_COMM_WORLD);
        describe(call.span.event, (struct message){COLLECTIVE, -1, 0, 0, MPI_COMM_WORLD});
        leave(&call);
    }
    pascal_program_end();
    mute();
    return REAL(Finalize)();
}

/* Point to point */

#define SEND_CALL(name, COUNT)                                                                       \
    WRAP(name, (const void *data, COUNT count, MPI_Datatype type, int peer, int tag, MPI_Comm comm)) { \
        struct call call = enter(CALLER);                                                            \
        open_span(&call, SEND);                                                                      \
        int error = REAL(name)(data, count, type, peer, tag, comm);                                  \
        if (!error) describe(call.span.event, (struct message){SEND, peer, tag, bytes(count, type), comm}); \
        leave(&call);                                                                                \
        return error;                                                                                \
    }
SEND_CALL(Send, int)
SEND_CALL(Ssend, int)
SEND_CALL(Bsend, int)
SEND_CALL(Rsend, int)

/* `outgoing` is the other half of a combined call, or has no kind. */
#define RECEIVE_CALL(name, parameters, arguments, outgoing)                             \
    WRAP(name, parameters) {                                                            \
        struct call call = enter(CALLER);                                               \
        MPI_Status own;                                                                 \
        if (status == MPI_STATUS_IGNORE) status = &own;                                 \
        struct message sent = outgoing;                                                 \
        if (call.self && sent.kind) log_message(&call, pascal_now(call.self), sent);    \
        open_span(&call, RECEIVE);                                                      \
        int error = REAL(name) arguments;                                               \
        if (!error) describe(call.span.event, received(status, comm));                  \
        leave(&call);                                                                   \
        return error;                                                                   \
    }
RECEIVE_CALL(Recv, (void *data, int count, MPI_Datatype type, int peer, int tag, MPI_Comm comm, MPI_Status *status),
             (data, count, type, peer, tag, comm, status), ((struct message){0}))
RECEIVE_CALL(Sendrecv,
             (const void *out, int count, MPI_Datatype type, int to, int tag, void *in, int room,
              MPI_Datatype in_type, int from, int in_tag, MPI_Comm comm, MPI_Status *status),
             (out, count, type, to, tag, in, room, in_type, from, in_tag, comm, status),
             ((struct message){SEND_POSTED, to, tag, bytes(count, type), comm}))
RECEIVE_CALL(Sendrecv_replace,
             (void *data, int count, MPI_Datatype type, int to, int tag, int from, int in_tag, MPI_Comm comm,
              MPI_Status *status),
             (data, count, type, to, tag, from, in_tag, comm, status),
             ((struct message){SEND_POSTED, to, tag, bytes(count, type), comm}))

WRAP(Probe, (int peer, int tag, MPI_Comm comm, MPI_Status *status)) {
    struct call call = enter(CALLER);
    open_span(&call, MPI_OTHER);
    int error = REAL(Probe)(peer, tag, comm, status);
    leave(&call);
    return error;
}

/* A matched probe does the waiting, and takes the message for itself, so it stands for the receive. */
#define MATCHED_PROBE(name, parameters, arguments, found)                               \
    WRAP(name, parameters) {                                                            \
        struct call call = enter(CALLER);                                               \
        MPI_Status own;                                                                 \
        if (status == MPI_STATUS_IGNORE) status = &own;                                 \
        uint64_t start = poll_begin(&call);                                             \
        int error = REAL(name) arguments;                                               \
        if (!error && found && call.self) log_message(&call, start, received(status, comm)); \
        poll_end(&call, error || found);                                                \
        return error;                                                                   \
    }
MATCHED_PROBE(Mprobe, (int peer, int tag, MPI_Comm comm, MPI_Message *message, MPI_Status *status),
              (peer, tag, comm, message, status), true)
MATCHED_PROBE(Improbe, (int peer, int tag, MPI_Comm comm, int *found, MPI_Message *message, MPI_Status *status),
              (peer, tag, comm, found, message, status), *found)

#define MATCHED_RECEIVE(name, COUNT)                                                                     \
    WRAP(name, (void *data, COUNT count, MPI_Datatype type, MPI_Message *message, MPI_Status *status)) { \
        struct call call = enter(CALLER);                                                                \
        open_span(&call, MPI_OTHER);                                                                     \
        int error = REAL(name)(data, count, type, message, status);                                      \
        leave(&call);                                                                                    \
        return error;                                                                                    \
    }
MATCHED_RECEIVE(Mrecv, int)

WRAP(Iprobe, (int peer, int tag, MPI_Comm comm, int *found, MPI_Status *status)) {
    struct call call = enter(CALLER);
    uint64_t start = poll_begin(&call);
    int error = REAL(Iprobe)(peer, tag, comm, found, status);
    if (!error && *found && call.self) log_message(&call, start, (struct message){MPI_OTHER, -1, 0, 0, MPI_COMM_NULL});
    poll_end(&call, error || *found);
    return error;
}

/* Non-blocking calls. A message is logged where its request completes. */

static THREAD_LOCAL struct pending {
    MPI_Request request;
    struct message message;
    bool persistent;
} *pending;

static struct pending *slot_of(MPI_Request request) {
    static struct pending nowhere;
    uint64_t bits = 0;
    memcpy(&bits, &request, sizeof request);
    if (!pending && !(pending = calloc(PENDING_SLOTS, sizeof *pending))) return &nowhere;
    return &pending[(bits * 0x9E3779B97F4A7C15ull) >> 52];
}

#define POST_CALL(name, BUFFER, COUNT, KIND, persistent)                                             \
    WRAP(name, (BUFFER data, COUNT count, MPI_Datatype type, int peer, int tag, MPI_Comm comm,       \
                MPI_Request *request)) {                                                             \
        struct call call = enter(CALLER);                                                            \
        open_span(&call, KIND == SEND_WAIT && !persistent ? SEND_POSTED : MPI_OTHER);                \
        int error = REAL(name)(data, count, type, peer, tag, comm, request);                         \
        if (call.self && !error) {                                                                   \
            struct message message = {KIND, peer, tag, bytes(count, type), comm};                    \
            describe(call.span.event, message);                                                      \
            *slot_of(*request) = (struct pending){*request, message, persistent};                    \
        }                                                                                            \
        leave(&call);                                                                                \
        return error;                                                                                \
    }
POST_CALL(Isend, const void *, int, SEND_WAIT, false)
POST_CALL(Issend, const void *, int, SEND_WAIT, false)
POST_CALL(Ibsend, const void *, int, SEND_WAIT, false)
POST_CALL(Irsend, const void *, int, SEND_WAIT, false)
POST_CALL(Irecv, void *, int, RECEIVE, false)
POST_CALL(Send_init, const void *, int, SEND_WAIT, true)
POST_CALL(Recv_init, void *, int, RECEIVE, true)

#define START_CALL(name, parameters, arguments, count)                              \
    WRAP(name, parameters) {                                                        \
        struct call call = enter(CALLER);                                           \
        for (int i = 0; call.self && i < count; i++) {                              \
            struct pending known = *slot_of(requests[i]);                           \
            if (known.request != requests[i] || known.message.kind != SEND_WAIT) continue; \
            known.message.kind = SEND_POSTED;                                       \
            log_message(&call, pascal_now(call.self), known.message);               \
        }                                                                           \
        struct thread *self = mute();                                               \
        int error = REAL(name) arguments;                                           \
        if (self) self->muted--;                                                    \
        return error;                                                               \
    }
START_CALL(Start, (MPI_Request *requests), (requests), 1)
START_CALL(Startall, (int count, MPI_Request requests[]), (count, requests), count)

/* Completion nulls the requests and may discard the statuses, so both are kept here. */
struct completion {
    struct call call;
    uint64_t start;
    MPI_Request *requests, few_requests[FEW];
    MPI_Status *statuses, *allocated, few_statuses[FEW];
};

static MPI_Status *before_completion(struct completion *state, const void *caller, int count,
                                     const MPI_Request *requests, MPI_Status *statuses, bool ignored) {
    state->call = enter(caller);
    if (!state->call.self || count <= 0) return state->call.self = NULL, statuses;
    size_t size = (size_t)count;
    state->requests = count <= FEW ? state->few_requests : malloc(size * sizeof *requests);
    state->allocated = ignored && count > FEW ? malloc(size * sizeof *statuses) : NULL;
    state->statuses = !ignored ? statuses : count <= FEW ? state->few_statuses : state->allocated;
    if (!state->requests || !state->statuses) abort();
    memcpy(state->requests, requests, size * sizeof *requests);
    state->start = poll_begin(&state->call);
    return state->statuses;
}

/* `indices` says which requests completed; NULL for the first `count`. */
static void after_completion(struct completion *state, int count, const int *indices) {
    if (!state->call.self) return;
    for (int i = 0; i < count; i++) {
        MPI_Request request = state->requests[indices ? indices[i] : i];
        if (request == MPI_REQUEST_NULL) continue;
        struct pending *known = slot_of(request);
        struct message message = {MPI_OTHER, -1, 0, 0, MPI_COMM_NULL};
        if (known->request == request && known->message.kind) {
            message = known->message.kind == RECEIVE ? received(&state->statuses[i], known->message.comm)
                                                     : known->message;
            if (!known->persistent) known->message.kind = 0;
        }
        log_message(&state->call, state->start, message);
    }
    poll_end(&state->call, count != 0);
    if (state->requests != state->few_requests) free(state->requests);
    free(state->allocated);
}

#define COMPLETION(name, parameters, arguments, count, IGNORE, completed, indices)             \
    WRAP(name, parameters) {                                                                   \
        struct completion state;                                                               \
        status = before_completion(&state, CALLER, count, requests, status, status == IGNORE); \
        int error = REAL(name) arguments;                                                      \
        after_completion(&state, error ? 0 : completed, indices);                              \
        return error;                                                                          \
    }
COMPLETION(Wait, (MPI_Request *requests, MPI_Status *status), (requests, status), 1, MPI_STATUS_IGNORE, 1, NULL)
COMPLETION(Test, (MPI_Request *requests, int *done, MPI_Status *status), (requests, done, status), 1,
           MPI_STATUS_IGNORE, *done != 0, NULL)
COMPLETION(Waitall, (int count, MPI_Request requests[], MPI_Status status[]), (count, requests, status), count,
           MPI_STATUSES_IGNORE, count, NULL)
COMPLETION(Testall, (int count, MPI_Request requests[], int *done, MPI_Status status[]),
           (count, requests, done, status), count, MPI_STATUSES_IGNORE, *done ? count : 0, NULL)
COMPLETION(Waitany, (int count, MPI_Request requests[], int *index, MPI_Status *status),
           (count, requests, index, status), count, MPI_STATUS_IGNORE, *index != MPI_UNDEFINED, index)
COMPLETION(Testany, (int count, MPI_Request requests[], int *index, int *done, MPI_Status *status),
           (count, requests, index, done, status), count, MPI_STATUS_IGNORE, *done && *index != MPI_UNDEFINED, index)
COMPLETION(Waitsome, (int count, MPI_Request requests[], int *done, int indices[], MPI_Status status[]),
           (count, requests, done, indices, status), count, MPI_STATUSES_IGNORE, *done, indices)
COMPLETION(Testsome, (int count, MPI_Request requests[], int *done, int indices[], MPI_Status status[]),
           (count, requests, done, indices, status), count, MPI_STATUSES_IGNORE, *done, indices)

/* A request may outlive its communicator, which must then not be asked about. */
WRAP(Comm_free, (MPI_Comm *comm)) {
    for (int i = 0; pending && i < PENDING_SLOTS; i++)
        if (pending[i].message.comm == *comm) pending[i].message.comm = MPI_COMM_NULL;
    return REAL(Comm_free)(comm);
}

/* Collectives. The size is this rank's own part; only arguments that count on this rank are read. */

#define COLLECTIVE_CALL(name, parameters, arguments, root, size)                            \
    WRAP(name, parameters) {                                                                \
        struct call call = enter(CALLER);                                                   \
        open_span(&call, COLLECTIVE);                                                       \
        int error = REAL(name) arguments;                                                   \
        if (!error && call.span.event) describe(call.span.event, (struct message){COLLECTIVE, root, 0, size, comm}); \
        leave(&call);                                                                       \
        return error;                                                                       \
    }
#define SENT (out == MPI_IN_PLACE ? 0 : bytes(count, type))
#define GOT (in == MPI_IN_PLACE ? 0 : bytes(room, in_type))
#define REDUCTION(name)                                                                                    \
    COLLECTIVE_CALL(name, (const void *out, void *in, int count, MPI_Datatype type, MPI_Op op, MPI_Comm comm), \
                    (out, in, count, type, op, comm), -1, bytes(count, type))
#define OUT const void *out, int count, MPI_Datatype type
#define IN void *in, int room, MPI_Datatype in_type
#define OUT_V const void *out, const int counts[], const int offsets[], MPI_Datatype type
#define IN_V void *in, const int rooms[], const int in_offsets[], MPI_Datatype in_type
#define OUT_W const void *out, const int counts[], const int offsets[], const MPI_Datatype types[]
#define IN_W void *in, const int rooms[], const int in_offsets[], const MPI_Datatype in_types[]

COLLECTIVE_CALL(Barrier, (MPI_Comm comm), (comm), -1, 0)
COLLECTIVE_CALL(Bcast, (void *data, int count, MPI_Datatype type, int root, MPI_Comm comm),
                (data, count, type, root, comm), root, bytes(count, type))
COLLECTIVE_CALL(Reduce, (const void *out, void *in, int count, MPI_Datatype type, MPI_Op op, int root, MPI_Comm comm),
                (out, in, count, type, op, root, comm), root, bytes(count, type))
REDUCTION(Allreduce)
REDUCTION(Scan)
REDUCTION(Exscan)
REDUCTION(Reduce_scatter_block)
COLLECTIVE_CALL(Reduce_scatter, (const void *out, void *in, const int rooms[], MPI_Datatype type, MPI_Op op, MPI_Comm comm),
                (out, in, rooms, type, op, comm), -1, bytes(rooms[0], type))
COLLECTIVE_CALL(Gather, (OUT, IN, int root, MPI_Comm comm), (out, count, type, in, room, in_type, root, comm), root, SENT)
COLLECTIVE_CALL(Scatter, (OUT, IN, int root, MPI_Comm comm), (out, count, type, in, room, in_type, root, comm), root, GOT)
COLLECTIVE_CALL(Allgather, (OUT, IN, MPI_Comm comm), (out, count, type, in, room, in_type, comm), -1, GOT)
COLLECTIVE_CALL(Alltoall, (OUT, IN, MPI_Comm comm), (out, count, type, in, room, in_type, comm), -1, GOT)
COLLECTIVE_CALL(Gatherv, (OUT, IN_V, int root, MPI_Comm comm),
                (out, count, type, in, rooms, in_offsets, in_type, root, comm), root, SENT)
COLLECTIVE_CALL(Scatterv, (OUT_V, IN, int root, MPI_Comm comm),
                (out, counts, offsets, type, in, room, in_type, root, comm), root, GOT)
COLLECTIVE_CALL(Allgatherv, (OUT, IN_V, MPI_Comm comm), (out, count, type, in, rooms, in_offsets, in_type, comm), -1, SENT)
COLLECTIVE_CALL(Alltoallv, (OUT_V, IN_V, MPI_Comm comm),
                (out, counts, offsets, type, in, rooms, in_offsets, in_type, comm), -1, bytes(rooms[0], in_type))
COLLECTIVE_CALL(Alltoallw, (OUT_W, IN_W, MPI_Comm comm),
                (out, counts, offsets, types, in, rooms, in_offsets, in_types, comm), -1, 0)

/* A rank waits for its neighbours alone, which the replay does not know. At least the wait is no work. */
#define NEIGHBOUR_CALL(name, parameters, arguments) \
    WRAP(name, parameters) {                        \
        struct call call = enter(CALLER);           \
        open_span(&call, MPI_OTHER);                \
        int error = REAL(name) arguments;           \
        leave(&call);                               \
        return error;                               \
    }
NEIGHBOUR_CALL(Neighbor_allgather, (OUT, IN, MPI_Comm comm), (out, count, type, in, room, in_type, comm))
NEIGHBOUR_CALL(Neighbor_alltoall, (OUT, IN, MPI_Comm comm), (out, count, type, in, room, in_type, comm))
NEIGHBOUR_CALL(Neighbor_allgatherv, (OUT, IN_V, MPI_Comm comm), (out, count, type, in, rooms, in_offsets, in_type, comm))
NEIGHBOUR_CALL(Neighbor_alltoallv, (OUT_V, IN_V, MPI_Comm comm),
               (out, counts, offsets, type, in, rooms, in_offsets, in_type, comm))

/* A non-blocking collective is logged where it completes, like a message. */
#define POSTED_COLLECTIVE(name, parameters, arguments, root, size)                          \
    WRAP(name, (UNPACK parameters, MPI_Comm comm, MPI_Request *request)) {                  \
        struct call call = enter(CALLER);                                                   \
        open_span(&call, MPI_OTHER);                                                        \
        int error = REAL(name)(UNPACK arguments, comm, request);                            \
        if (call.self && !error) *slot_of(*request) = (struct pending){*request, {COLLECTIVE, root, 0, size, comm}, false}; \
        leave(&call);                                                                       \
        return error;                                                                       \
    }
#define UNPACK(...) __VA_ARGS__
#define REDUCED const void *out, void *in, int count, MPI_Datatype type, MPI_Op op

WRAP(Ibarrier, (MPI_Comm comm, MPI_Request *request)) {
    int error = REAL(Ibarrier)(comm, request);
    if (!error && pascal_hooked_thread()) *slot_of(*request) = (struct pending){*request, {COLLECTIVE, -1, 0, 0, comm}, false};
    return error;
}
POSTED_COLLECTIVE(Ibcast, (void *data, int count, MPI_Datatype type, int root), (data, count, type, root), root, bytes(count, type))
POSTED_COLLECTIVE(Ireduce, (REDUCED, int root), (out, in, count, type, op, root), root, bytes(count, type))
POSTED_COLLECTIVE(Iallreduce, (REDUCED), (out, in, count, type, op), -1, bytes(count, type))
POSTED_COLLECTIVE(Igather, (OUT, IN, int root), (out, count, type, in, room, in_type, root), root, SENT)
POSTED_COLLECTIVE(Iscatter, (OUT, IN, int root), (out, count, type, in, room, in_type, root), root, GOT)
POSTED_COLLECTIVE(Iallgather, (OUT, IN), (out, count, type, in, room, in_type), -1, GOT)
POSTED_COLLECTIVE(Ialltoall, (OUT, IN), (out, count, type, in, room, in_type), -1, GOT)
POSTED_COLLECTIVE(Iallgatherv, (OUT, IN_V), (out, count, type, in, rooms, in_offsets, in_type), -1, SENT)
POSTED_COLLECTIVE(Ialltoallv, (OUT_V, IN_V), (out, counts, offsets, type, in, rooms, in_offsets, in_type), -1, 0)

POSTED_COLLECTIVE(Iscan, (REDUCED), (out, in, count, type, op), -1, bytes(count, type))
POSTED_COLLECTIVE(Iexscan, (REDUCED), (out, in, count, type, op), -1, bytes(count, type))
POSTED_COLLECTIVE(Ireduce_scatter_block, (REDUCED), (out, in, count, type, op), -1, bytes(count, type))
POSTED_COLLECTIVE(Ireduce_scatter, (const void *out, void *in, const int rooms[], MPI_Datatype type, MPI_Op op),
                  (out, in, rooms, type, op), -1, bytes(rooms[0], type))
POSTED_COLLECTIVE(Igatherv, (OUT, IN_V, int root), (out, count, type, in, rooms, in_offsets, in_type, root), root, SENT)
POSTED_COLLECTIVE(Iscatterv, (OUT_V, IN, int root), (out, counts, offsets, type, in, room, in_type, root), root, GOT)
POSTED_COLLECTIVE(Ialltoallw, (OUT_W, IN_W), (out, counts, offsets, types, in, rooms, in_offsets, in_types), -1, 0)
NEIGHBOUR_CALL(Neighbor_alltoallw,
               (const void *out, const int counts[], const MPI_Aint offsets[], const MPI_Datatype types[], void *in,
                const int rooms[], const MPI_Aint in_offsets[], const MPI_Datatype in_types[], MPI_Comm comm),
               (out, counts, offsets, types, in, rooms, in_offsets, in_types, comm))

#include "meetings.h"

#if MPI_VERSION >= 4 /* The forms with large counts, which mpi4py calls wherever they exist. */
#define LARGE_OUT const void *out, MPI_Count count, MPI_Datatype type
#define LARGE_IN void *in, MPI_Count room, MPI_Datatype in_type
#define LARGE_OUT_V const void *out, const MPI_Count counts[], const MPI_Aint offsets[], MPI_Datatype type
#define LARGE_IN_V void *in, const MPI_Count rooms[], const MPI_Aint in_offsets[], MPI_Datatype in_type
#define LARGE_REDUCED const void *out, void *in, MPI_Count count, MPI_Datatype type, MPI_Op op

SEND_CALL(Send_c, MPI_Count)
SEND_CALL(Ssend_c, MPI_Count)
MATCHED_RECEIVE(Mrecv_c, MPI_Count)
RECEIVE_CALL(Recv_c, (void *data, MPI_Count count, MPI_Datatype type, int peer, int tag, MPI_Comm comm, MPI_Status *status),
             (data, count, type, peer, tag, comm, status), ((struct message){0}))
RECEIVE_CALL(Sendrecv_c, (LARGE_OUT, int to, int tag, LARGE_IN, int from, int in_tag, MPI_Comm comm, MPI_Status *status),
             (out, count, type, to, tag, in, room, in_type, from, in_tag, comm, status),
             ((struct message){SEND_POSTED, to, tag, bytes(count, type), comm}))
POST_CALL(Isend_c, const void *, MPI_Count, SEND_WAIT, false)
POST_CALL(Irecv_c, void *, MPI_Count, RECEIVE, false)
COLLECTIVE_CALL(Bcast_c, (void *data, MPI_Count count, MPI_Datatype type, int root, MPI_Comm comm),
                (data, count, type, root, comm), root, bytes(count, type))
COLLECTIVE_CALL(Reduce_c, (LARGE_REDUCED, int root, MPI_Comm comm), (out, in, count, type, op, root, comm), root, bytes(count, type))
COLLECTIVE_CALL(Allreduce_c, (LARGE_REDUCED, MPI_Comm comm), (out, in, count, type, op, comm), -1, bytes(count, type))
COLLECTIVE_CALL(Gather_c, (LARGE_OUT, LARGE_IN, int root, MPI_Comm comm), (out, count, type, in, room, in_type, root, comm), root, SENT)
COLLECTIVE_CALL(Scatter_c, (LARGE_OUT, LARGE_IN, int root, MPI_Comm comm), (out, count, type, in, room, in_type, root, comm), root, GOT)
COLLECTIVE_CALL(Allgather_c, (LARGE_OUT, LARGE_IN, MPI_Comm comm), (out, count, type, in, room, in_type, comm), -1, GOT)
COLLECTIVE_CALL(Alltoall_c, (LARGE_OUT, LARGE_IN, MPI_Comm comm), (out, count, type, in, room, in_type, comm), -1, GOT)
COLLECTIVE_CALL(Gatherv_c, (LARGE_OUT, LARGE_IN_V, int root, MPI_Comm comm),
                (out, count, type, in, rooms, in_offsets, in_type, root, comm), root, SENT)
COLLECTIVE_CALL(Scatterv_c, (LARGE_OUT_V, LARGE_IN, int root, MPI_Comm comm),
                (out, counts, offsets, type, in, room, in_type, root, comm), root, GOT)
COLLECTIVE_CALL(Allgatherv_c, (LARGE_OUT, LARGE_IN_V, MPI_Comm comm), (out, count, type, in, rooms, in_offsets, in_type, comm), -1, SENT)
COLLECTIVE_CALL(Alltoallv_c, (LARGE_OUT_V, LARGE_IN_V, MPI_Comm comm),
                (out, counts, offsets, type, in, rooms, in_offsets, in_type, comm), -1, bytes(rooms[0], in_type))
POSTED_COLLECTIVE(Iallreduce_c, (LARGE_REDUCED), (out, in, count, type, op), -1, bytes(count, type))
POSTED_COLLECTIVE(Ibcast_c, (void *data, MPI_Count count, MPI_Datatype type, int root), (data, count, type, root), root, bytes(count, type))
#endif
