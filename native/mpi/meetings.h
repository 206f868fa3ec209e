/* A part of mpi.c: the calls on communicators, windows and files in which a rank may wait for others.
 *
 * Those that all members make are recorded as collectives of the group that the object belongs to. */

/* As members_of gives it for a communicator of that group, which is then freed. */
static uint32_t identity_of(MPI_Group group) {
    MPI_Group world;
    uint32_t identity = 0;
    int size = 0;
    PMPI_Comm_group(MPI_COMM_WORLD, &world);
    PMPI_Group_size(group, &size);
    for (int rank = 0, in_world; rank < size; rank++) {
        PMPI_Group_translate_ranks(group, 1, &rank, world, &in_world);
        identity = identity * 31 + (uint32_t)in_world + 1;
    }
    PMPI_Group_free(&group);
    PMPI_Group_free(&world);
    return identity;
}

static uint32_t window_identity(MPI_Win window) {
    MPI_Group group;
    return window != MPI_WIN_NULL && PMPI_Win_get_group(window, &group) == MPI_SUCCESS ? identity_of(group) : 0;
}

static uint32_t file_identity(MPI_File file) {
    MPI_Group group;
    return file != MPI_FILE_NULL && PMPI_File_get_group(file, &group) == MPI_SUCCESS ? identity_of(group) : 0;
}

/* The identity is read first, since the call may free its object. */
#define MEETING(name, parameters, arguments, group_identity)        \
    WRAP(name, parameters) {                                        \
        struct call call = enter(CALLER);                           \
        open_span(&call, COLLECTIVE);                               \
        if (call.span.event) {                                      \
            call.span.event->collective.root = -1;                  \
            call.span.event->collective.communicator = group_identity; \
        }                                                           \
        int error = REAL(name) arguments;                           \
        leave(&call);                                               \
        return error;                                               \
    }
#define ON_COMMUNICATOR(name, parameters, arguments) MEETING(name, parameters, arguments, members_of(comm)->identity)
#define ON_WINDOW(name, parameters, arguments) MEETING(name, parameters, arguments, window_identity(window))
#define ON_FILE(name, parameters, arguments) MEETING(name, parameters, arguments, file_identity(file))

ON_COMMUNICATOR(Comm_dup, (MPI_Comm comm, MPI_Comm *made), (comm, made))
ON_COMMUNICATOR(Comm_dup_with_info, (MPI_Comm comm, MPI_Info info, MPI_Comm *made), (comm, info, made))
ON_COMMUNICATOR(Comm_create, (MPI_Comm comm, MPI_Group group, MPI_Comm *made), (comm, group, made))
ON_COMMUNICATOR(Comm_split, (MPI_Comm comm, int colour, int key, MPI_Comm *made), (comm, colour, key, made))
ON_COMMUNICATOR(Comm_split_type, (MPI_Comm comm, int kind, int key, MPI_Info info, MPI_Comm *made),
                (comm, kind, key, info, made))
ON_COMMUNICATOR(Cart_create, (MPI_Comm comm, int rank, const int sizes[], const int periodic[], int reorder, MPI_Comm *made),
                (comm, rank, sizes, periodic, reorder, made))
ON_COMMUNICATOR(Cart_sub, (MPI_Comm comm, const int kept[], MPI_Comm *made), (comm, kept, made))
ON_COMMUNICATOR(Graph_create, (MPI_Comm comm, int nodes, const int index[], const int edges[], int reorder, MPI_Comm *made),
                (comm, nodes, index, edges, reorder, made))
ON_COMMUNICATOR(Dist_graph_create,
                (MPI_Comm comm, int count, const int sources[], const int degrees[], const int targets[],
                 const int weights[], MPI_Info info, int reorder, MPI_Comm *made),
                (comm, count, sources, degrees, targets, weights, info, reorder, made))
ON_COMMUNICATOR(Dist_graph_create_adjacent,
                (MPI_Comm comm, int ins, const int sources[], const int in_weights[], int outs, const int targets[],
                 const int out_weights[], MPI_Info info, int reorder, MPI_Comm *made),
                (comm, ins, sources, in_weights, outs, targets, out_weights, info, reorder, made))

#define WINDOW_SIZE MPI_Aint size, int unit, MPI_Info info, MPI_Comm comm
ON_COMMUNICATOR(Win_create, (void *base, WINDOW_SIZE, MPI_Win *made), (base, size, unit, info, comm, made))
ON_COMMUNICATOR(Win_allocate, (WINDOW_SIZE, void *base, MPI_Win *made), (size, unit, info, comm, base, made))
ON_COMMUNICATOR(Win_allocate_shared, (WINDOW_SIZE, void *base, MPI_Win *made), (size, unit, info, comm, base, made))
ON_COMMUNICATOR(Win_create_dynamic, (MPI_Info info, MPI_Comm comm, MPI_Win *made), (info, comm, made))
ON_WINDOW(Win_fence, (int promises, MPI_Win window), (promises, window))
MEETING(Win_free, (MPI_Win *window), (window), window_identity(*window))

#define DATA(BUFFER) BUFFER data, int count, MPI_Datatype type, MPI_Status *status
#define FILE_ACCESS(verb, BUFFER)                                                                          \
    ON_FILE(File_##verb##_all, (MPI_File file, DATA(BUFFER)), (file, data, count, type, status))           \
    ON_FILE(File_##verb##_ordered, (MPI_File file, DATA(BUFFER)), (file, data, count, type, status))       \
    ON_FILE(File_##verb##_at_all, (MPI_File file, MPI_Offset at, DATA(BUFFER)), (file, at, data, count, type, status)) \
    ON_FILE(File_##verb##_all_end, (MPI_File file, BUFFER data, MPI_Status *status), (file, data, status)) \
    ON_FILE(File_##verb##_at_all_end, (MPI_File file, BUFFER data, MPI_Status *status), (file, data, status))
FILE_ACCESS(read, void *)
FILE_ACCESS(write, const void *)
ON_COMMUNICATOR(File_open, (MPI_Comm comm, const char *name, int mode, MPI_Info info, MPI_File *made),
                (comm, name, mode, info, made))
ON_FILE(File_set_view, (MPI_File file, MPI_Offset at, MPI_Datatype unit, MPI_Datatype type, const char *form, MPI_Info info),
        (file, at, unit, type, form, info))
ON_FILE(File_set_size, (MPI_File file, MPI_Offset size), (file, size))
ON_FILE(File_sync, (MPI_File file), (file))
MEETING(File_close, (MPI_File *file), (file), file_identity(*file))

/* In these a rank waits for some others, and the replay does not know which. At least the wait is no work. */
#define ON_SOME NEIGHBOUR_CALL
ON_SOME(Comm_create_group, (MPI_Comm comm, MPI_Group group, int tag, MPI_Comm *made), (comm, group, tag, made))
ON_SOME(Intercomm_create, (MPI_Comm comm, int leader, MPI_Comm peers, int remote, int tag, MPI_Comm *made),
        (comm, leader, peers, remote, tag, made))
ON_SOME(Intercomm_merge, (MPI_Comm comm, int high, MPI_Comm *made), (comm, high, made))
ON_SOME(Win_start, (MPI_Group group, int promises, MPI_Win window), (group, promises, window))
ON_SOME(Win_complete, (MPI_Win window), (window))
ON_SOME(Win_wait, (MPI_Win window), (window))
ON_SOME(Win_lock, (int kind, int rank, int promises, MPI_Win window), (kind, rank, promises, window))
ON_SOME(Win_lock_all, (int promises, MPI_Win window), (promises, window))
ON_SOME(Win_unlock, (int rank, MPI_Win window), (rank, window))
ON_SOME(Win_unlock_all, (MPI_Win window), (window))
ON_SOME(Win_flush, (int rank, MPI_Win window), (rank, window))
ON_SOME(Win_flush_all, (MPI_Win window), (window))
ON_SOME(Win_flush_local, (int rank, MPI_Win window), (rank, window))
ON_SOME(Win_flush_local_all, (MPI_Win window), (window))

WRAP(Win_test, (MPI_Win window, int *done)) {
    struct call call = enter(CALLER);
    uint64_t start = poll_begin(&call);
    int error = REAL(Win_test)(window, done);
    if (!error && *done && call.self) log_message(&call, start, (struct message){MPI_OTHER, -1, 0, 0, MPI_COMM_NULL});
    poll_end(&call, error || *done);
    return error;
}

#if MPI_VERSION >= 4
#define LARGE_WINDOW MPI_Aint size, MPI_Aint unit, MPI_Info info, MPI_Comm comm
#define LARGE_DATA(BUFFER) BUFFER data, MPI_Count count, MPI_Datatype type, MPI_Status *status
#define LARGE_FILE_ACCESS(verb, BUFFER)                                                                    \
    ON_FILE(File_##verb##_all_c, (MPI_File file, LARGE_DATA(BUFFER)), (file, data, count, type, status))   \
    ON_FILE(File_##verb##_at_all_c, (MPI_File file, MPI_Offset at, LARGE_DATA(BUFFER)), (file, at, data, count, type, status))
ON_COMMUNICATOR(Win_create_c, (void *base, LARGE_WINDOW, MPI_Win *made), (base, size, unit, info, comm, made))
ON_COMMUNICATOR(Win_allocate_c, (LARGE_WINDOW, void *base, MPI_Win *made), (size, unit, info, comm, base, made))
LARGE_FILE_ACCESS(read, void *)
LARGE_FILE_ACCESS(write, const void *)
#endif
