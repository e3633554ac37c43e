#include "vmm/host/interface/files.h"

#include "vmm/base/document.h"
#include "vmm/base/io.h"
#include "vmm/host/commands/execute.h"
#include "vmm/host/guest/files.h"
#include "vmm/host/sandbox/audit.h"

/* A stream for one request, and its place with the sandbox's defaults. */
struct call {
    int stream;
    struct guest_place place;
};

static void call_end(struct call *call)
{
    close_fd(&call->stream);
}

#define scoped_call scoped(call_end)

static struct call call_begin(struct sandbox *sandbox, const struct guest_place *place,
                              struct error *error)
{
    struct call call = {.stream = sandbox_reach_files(sandbox, error), .place = *place};
    call.place.user = place->user ?: sandbox->specification.user;
    return call;
}

/* What changes files is on record, as the commands that could do the same are. */
static struct call call_to_change(struct sandbox *sandbox, const char *operation,
                                  const struct guest_place *place, struct error *error)
{
    struct call call = call_begin(sandbox, place, error);
    if (call.stream >= 0)
        audit_record(sandbox, "file",
                     json_pack("{ss so so}", "operation", operation, "path",
                               document_text(place->path), "user", document_text(call.place.user)));
    return call;
}

bool sandbox_file_stat(struct sandbox *sandbox, const struct guest_place *place,
                       struct guest_file *file, struct error *error)
{
    scoped_call struct call call = call_begin(sandbox, place, error);
    return call.stream >= 0 && guest_file_stat(call.stream, &call.place, file, error);
}

bool sandbox_file_list(struct sandbox *sandbox, const struct guest_place *place, uint32_t depth,
                       guest_file_visitor *visit, void *context, struct error *error)
{
    scoped_call struct call call = call_begin(sandbox, place, error);
    return call.stream >= 0 &&
           guest_file_list(call.stream, &call.place, depth, visit, context, error);
}

bool sandbox_file_make_directory(struct sandbox *sandbox, const struct guest_place *place,
                                 struct guest_file *made, struct error *error)
{
    scoped_call struct call call = call_to_change(sandbox, "mkdir", place, error);
    return call.stream >= 0 && guest_file_make_directory(call.stream, &call.place, made, error);
}

bool sandbox_file_move(struct sandbox *sandbox, const struct guest_place *source,
                       const char *destination, struct guest_file *moved, struct error *error)
{
    scoped_call struct call call = call_to_change(sandbox, "move", source, error);
    return call.stream >= 0 && guest_file_move(call.stream, &call.place, destination, moved, error);
}

bool sandbox_file_remove(struct sandbox *sandbox, const struct guest_place *place,
                         struct error *error)
{
    scoped_call struct call call = call_to_change(sandbox, "remove", place, error);
    return call.stream >= 0 && guest_file_remove(call.stream, &call.place, error);
}

int sandbox_file_open_reading(struct sandbox *sandbox, const struct guest_place *place,
                              uint64_t offset, struct guest_file *file, struct error *error)
{
    scoped_call struct call call = call_begin(sandbox, place, error);
    bool opened =
        call.stream >= 0 && guest_file_open_reading(call.stream, &call.place, offset, file, error);
    return opened ? take_fd(&call.stream) : -1;
}

bool sandbox_file_read(int stream, struct wire_writer *bytes, struct error *error)
{
    return guest_file_read(stream, bytes, error);
}

int sandbox_file_open_writing(struct sandbox *sandbox, const struct guest_place *place,
                              const struct text_list *metadata, struct error *error)
{
    scoped_call struct call call = call_to_change(sandbox, "write", place, error);
    bool opened =
        call.stream >= 0 && guest_file_open_writing(call.stream, &call.place, metadata, error);
    return opened ? take_fd(&call.stream) : -1;
}

bool sandbox_file_write(int stream, const void *bytes, size_t size, struct error *error)
{
    return guest_file_write(stream, bytes, size, error);
}

bool sandbox_file_finish(int stream, struct guest_file *written, struct error *error)
{
    return guest_file_finish(stream, written, error);
}

static int watch(struct sandbox *sandbox, const struct guest_place *place, bool recursive,
                 uint64_t watcher, struct error *error)
{
    scoped_call struct call call = call_begin(sandbox, place, error);
    bool opened =
        call.stream >= 0 && guest_watch_open(call.stream, &call.place, recursive, watcher, error);
    return opened ? take_fd(&call.stream) : -1;
}

int sandbox_watch_open(struct sandbox *sandbox, const struct guest_place *place, bool recursive,
                       struct error *error)
{
    return watch(sandbox, place, recursive, 0, error);
}

bool sandbox_watch_next(int stream, struct guest_change *change, struct error *error)
{
    return guest_watch_next(stream, change, error);
}

bool sandbox_watcher_create(struct sandbox *sandbox, const struct guest_place *place,
                            bool recursive, uint64_t *watcher, struct error *error)
{
    io_random(watcher, sizeof *watcher);
    *watcher |= 1;
    scoped_fd int stream = watch(sandbox, place, recursive, *watcher, error);
    return stream >= 0;
}

bool sandbox_watcher_collect(struct sandbox *sandbox, uint64_t watcher, guest_change_visitor *visit,
                             void *context, struct error *error)
{
    scoped_fd int stream = sandbox_reach(sandbox, error);
    return stream >= 0 && guest_watcher_collect(stream, watcher, false, visit, context, error);
}

bool sandbox_watcher_remove(struct sandbox *sandbox, uint64_t watcher, struct error *error)
{
    scoped_fd int stream = sandbox_reach(sandbox, error);
    return stream >= 0 && guest_watcher_collect(stream, watcher, true, NULL, NULL, error);
}
