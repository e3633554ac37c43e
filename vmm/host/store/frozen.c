#include "vmm/host/store/frozen.h"

#include <errno.h>
#include <pthread.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "vmm/base/files.h"
#include "vmm/shared/protocol/tree.h"

#define FILES "files"

char *frozen_path(const struct runtime *runtime, const char *identifier)
{
    scoped_free char *directory = store_path(runtime, SHELF_FROZEN, identifier);
    return text_format("%s/" FILES, directory);
}

/* Whoever loses a race to freeze the same files uses the winner's. */
static bool publish(struct entry *frozen, const struct runtime *runtime, const char *identifier,
                    struct error *error)
{
    scoped_free char *token = entry_file(frozen, FILE_FROZEN);
    if (!files_replace(token, "", 0, DURABILITY_PROCESS, error))
        return false;
    /* One call, where flushing each of a project's files would take minutes. */
    if (syncfs(frozen->lock) < 0)
        return failure_errno(error, "cannot flush %s", frozen->path);
    if (entry_publish(frozen, runtime, SHELF_FROZEN, identifier, error))
        return true;
    entry_release(frozen);
    return error->code == EEXIST &&
           store_lock(frozen, runtime, SHELF_FROZEN, identifier, LOCK_SH, error);
}

static char *token_path(const struct runtime *runtime, const char *identifier)
{
    scoped_free char *directory = store_path(runtime, SHELF_FROZEN, identifier);
    return text_format("%s/" FILE_FROZEN, directory);
}

bool frozen_pin(const struct runtime *runtime, const char *identifier, const struct entry *holder,
                struct error *error)
{
    if (!identifier)
        return true;
    scoped_free char *token = token_path(runtime, identifier);
    scoped_free char *pin = entry_file(holder, FILE_FROZEN);
    return link(token, pin) == 0 || errno == EEXIST ||
           failure_errno(error, "cannot find the frozen project %s", identifier);
}

bool frozen_collect(const struct runtime *runtime, size_t *count, struct error *error)
{
    scoped_text_list struct text_list names = {0};
    if (!store_list(runtime, SHELF_FROZEN, &names, error))
        return false;
    for (size_t index = 0; index < names.count; index++) {
        scoped_free char *token = token_path(runtime, names.items[index]);
        scoped_entry struct entry entry = ENTRY_EMPTY;
        struct error busy;
        struct stat status;
        *count += store_lock(&entry, runtime, SHELF_FROZEN, names.items[index], LOCK_EX | LOCK_NB,
                             &busy) &&
                  stat(token, &status) == 0 && status.st_nlink == 1 &&
                  entry_withdraw(&entry, runtime, &busy);
    }
    return true;
}

/* Trees are sent and received on sockets, so one end runs on a thread of its own. */
struct transfer {
    const char *path;
    bool sends;
    int ends[2];
    pthread_t thread;
    bool done;
    struct error error;
};

static void *run_transfer(void *context)
{
    struct transfer *transfer = context;
    const struct tree_destination destination = {.path = transfer->path, .source = FILES};
    transfer->done = transfer->sends
                         ? tree_send(transfer->ends[1], transfer->path, -1, &transfer->error)
                         : tree_receive(transfer->ends[1], &destination, -1, &transfer->error);
    close_fd(&transfer->ends[1]);
    return NULL;
}

static bool begin_transfer(struct transfer *transfer, struct error *error)
{
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, transfer->ends) < 0)
        return failure_errno(error, "cannot create a socket");
    errno = pthread_create(&transfer->thread, NULL, run_transfer, transfer);
    if (errno == 0)
        return true;
    close_fd(&transfer->ends[0]);
    close_fd(&transfer->ends[1]);
    return failure_errno(error, "cannot start a thread");
}

/* If our side failed only because the thread had stopped, the thread has the better reason. */
static bool end_transfer(struct transfer *transfer, bool relayed, struct error *error)
{
    close_fd(&transfer->ends[0]);
    pthread_join(transfer->thread, NULL);
    if (!transfer->done && (relayed || error->code == EPIPE || error->code == ECONNRESET))
        *error = transfer->error;
    return relayed && transfer->done;
}

bool frozen_export(const struct runtime *runtime, const char *identifier,
                   struct compressor *compressor, struct error *error)
{
    scoped_free char *path = frozen_path(runtime, identifier);
    struct transfer transfer = {.path = path, .sends = true};
    if (!begin_transfer(&transfer, error))
        return false;
    scoped_writer struct wire_writer buffer = {0};
    struct frame frame = {0};
    bool relayed = true;
    while (relayed && frame.type != TREE_END)
        relayed = frame_receive(transfer.ends[0], -1, &buffer, &frame, error) &&
                  compressor_put(compressor, frame.type, frame.payload.data, frame.payload.size,
                                 false, error);
    return end_transfer(&transfer, relayed, error);
}

/* An archive does not declare the tree's size, so it may use half of the space that is free. */
static bool relay_tree(int socket, struct frame frame, int stream, uint64_t budget,
                       struct error *error)
{
    enum {
        COST_OF_A_FRAME = 2048
    };
    scoped_writer struct wire_writer buffer = {0};
    for (;;) {
        uint64_t cost = frame.payload.size + COST_OF_A_FRAME;
        if (cost > budget)
            return failure(error, "its project would fill over half of the free space; make room");
        budget -= cost;
        const struct wire_writer payload = {(uint8_t *)frame.payload.data, frame.payload.size, 0};
        if (!frame_send(socket, frame.type, &payload, error))
            return false;
        if (frame.type == TREE_END)
            return true;
        if (!frame_receive(stream, -1, &buffer, &frame, error))
            return false;
    }
}

bool frozen_import(struct entry *frozen, const struct runtime *runtime, const struct frame *first,
                   int stream, char **identifier, struct error *error)
{
    struct statvfs space;
    if (!entry_stage(frozen, runtime, error))
        return false;
    if (fstatvfs(frozen->lock, &space) < 0)
        return failure_errno(error, "cannot measure the free space");
    scoped_free char *path = entry_file(frozen, FILES);
    struct transfer transfer = {.path = path};
    if (!begin_transfer(&transfer, error))
        return false;
    uint64_t budget = (uint64_t)space.f_bavail * space.f_frsize / 2;
    bool relayed = relay_tree(transfer.ends[0], *first, stream, budget, error);
    *identifier = store_invent_identifier();
    return end_transfer(&transfer, relayed, error) && publish(frozen, runtime, *identifier, error);
}
