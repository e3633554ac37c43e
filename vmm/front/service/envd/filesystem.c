/* filesystem.Filesystem. The contents of files go by another way (contents.h). */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <time.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/io.h"
#include "vmm/front/service/envd/services.h"

enum {
    WATCHER_DIGITS = 16
};

/* A watcher's identifier ends with this if its changes are to describe their files. */
static const char with_entries_suffix[] = "-entries";

static json_t *describe_time(const struct guest_file *file)
{
    char seconds[32];
    struct tm parts;
    strftime(seconds, sizeof seconds, "%FT%T", gmtime_r(&(time_t){file->modified}, &parts));
    return json_sprintf("%s.%09" PRIu32 "Z", seconds, file->modified_nanoseconds);
}

static json_t *describe_permissions(const struct guest_file *file)
{
    char letters[] = "-rwxrwxrwx";
    for (int bit = 0; bit < 9; bit++) {
        if (!(file->mode & (S_IRUSR >> bit)))
            letters[1 + bit] = '-';
    }
    letters[0] = file->link_target ? 'L' : S_ISDIR(file->mode) ? 'd' : '-';
    return json_string(letters);
}

static json_t *describe(const struct guest_file *file)
{
    const char *type = S_ISDIR(file->mode)   ? "FILE_TYPE_DIRECTORY"
                       : S_ISLNK(file->mode) ? "FILE_TYPE_SYMLINK"
                                             : "FILE_TYPE_FILE";
    return json_pack(
        "{so ss so so si so so so so so* so*}", "name",
        document_escaped_text(guest_file_name(file)), "type", type, "path",
        document_escaped_text(file->path), "size", json_sprintf("%" PRIu64, file->size), "mode",
        (int)(file->mode & ACCESSPERMS), "permissions", describe_permissions(file), "owner",
        document_escaped_text(file->owner), "group", document_escaped_text(file->group),
        "modifiedTime", describe_time(file), "symlinkTarget",
        file->link_target ? document_escaped_text(file->link_target) : NULL, "metadata",
        file->metadata.count ? document_pairs(&file->metadata, document_escaped_text) : NULL);
}

static bool send_entry(struct rpc *rpc, const struct guest_file *file)
{
    return rpc_send(rpc, json_pack("{so}", "entry", describe(file)));
}

/* Reads which path the message is about, and returns a stream for a request about it. */
static int address(struct rpc *rpc, const char *change, struct guest_place *place,
                   struct error *error)
{
    *place = services_place("", rpc->user);
    return rpc_unpack(rpc->message, error, "{s?s}", "path", &place->path)
               ? sandbox_reach_place(rpc->sandbox, place, change, error)
               : -1;
}

static bool stat_file(struct rpc *rpc, struct error *error)
{
    struct guest_place place;
    scoped_guest_file struct guest_file file = {0};
    scoped_fd int stream = address(rpc, NULL, &place, error);
    if (stream >= 0 && guest_file_stat(stream, &place, &file, error))
        return send_entry(rpc, &file);
    /* Clients ask this to learn whether a file exists, and one below another file does not. */
    if (error->code == ENOTDIR)
        error->code = ENOENT;
    return false;
}

static bool make_directory(struct rpc *rpc, struct error *error)
{
    struct guest_place place;
    scoped_guest_file struct guest_file made = {0};
    scoped_fd int stream = address(rpc, "mkdir", &place, error);
    return stream >= 0 && guest_file_make_directory(stream, &place, &made, error) &&
           send_entry(rpc, &made);
}

static bool move(struct rpc *rpc, struct error *error)
{
    struct guest_place source = services_place(NULL, rpc->user);
    const char *destination;
    scoped_guest_file struct guest_file moved = {0};
    if (!rpc_unpack(rpc->message, error, "{ss ss}", "source", &source.path, "destination",
                    &destination))
        return false;
    scoped_fd int stream = sandbox_reach_place(rpc->sandbox, &source, "move", error);
    return stream >= 0 && guest_file_move(stream, &source, destination, &moved, error) &&
           send_entry(rpc, &moved);
}

static bool remove_tree(struct rpc *rpc, struct error *error)
{
    struct guest_place place;
    scoped_fd int stream = address(rpc, "remove", &place, error);
    return stream >= 0 && guest_file_remove(stream, &place, error) && rpc_send(rpc, json_object());
}

static bool add_entry(void *list, const struct guest_file *file)
{
    return rpc_list_add(list, describe(file));
}

static bool list(struct rpc *rpc, struct error *error)
{
    struct guest_place place;
    json_int_t depth = 1;
    scoped_rpc_list struct rpc_list entries = {0};
    if (!rpc_unpack(rpc->message, error, "{s?I}", "depth", &depth))
        return false;
    scoped_fd int stream = address(rpc, NULL, &place, error);
    return stream >= 0 &&
           guest_file_list(stream, &place, MIN(MAX(depth, 1), UINT32_MAX), add_entry, &entries,
                           error) &&
           rpc_send_list(rpc, "entries", &entries, error);
}

static json_t *describe_change(const struct guest_change *change, bool with_entry)
{
    static const char *const types[] = {
        [GUEST_CHANGE_CREATE] = "EVENT_TYPE_CREATE",    [GUEST_CHANGE_WRITE] = "EVENT_TYPE_WRITE",
        [GUEST_CHANGE_REMOVE] = "EVENT_TYPE_REMOVE",    [GUEST_CHANGE_RENAME] = "EVENT_TYPE_RENAME",
        [GUEST_CHANGE_ATTRIBUTES] = "EVENT_TYPE_CHMOD",
    };
    return json_pack("{so ss so*}", "name", document_escaped_text(change->name), "type",
                     types[change->kind], "entry",
                     with_entry && change->file.path ? describe(&change->file) : NULL);
}

/* Returns the stream on which the watch has begun. `watcher` is as for guest_watch_open. */
static int begin_watch(struct rpc *rpc, uint64_t watcher, bool *with_entries, struct error *error)
{
    struct guest_place place;
    int recursive = false;
    *with_entries = json_is_true(rpc_member(rpc->message, "includeEntry", "include_entry"));
    if (!rpc_unpack(rpc->message, error, "{s?b}", "recursive", &recursive))
        return -1;
    scoped_fd int stream = address(rpc, NULL, &place, error);
    return stream >= 0 && guest_watch_open(stream, &place, recursive, watcher, error)
               ? take_fd(&stream)
               : -1;
}

static bool watch_directory(struct rpc *rpc, struct error *error)
{
    bool with_entries;
    scoped_fd int stream = begin_watch(rpc, 0, &with_entries, error);
    if (stream < 0)
        return false;
    scoped_json json_t *keepalive = json_pack("{s{}}", "keepalive");
    rpc_send(rpc, json_pack("{s{}}", "start"));
    while (rpc_wait(rpc, stream, keepalive, error)) {
        scoped_guest_change struct guest_change change = {0};
        if (!guest_watch_next(stream, &change, error))
            return false;
        rpc_send(rpc, json_pack("{so}", "filesystem", describe_change(&change, with_entries)));
    }
    return false;
}

static bool create_watcher(struct rpc *rpc, struct error *error)
{
    bool with_entries;
    uint64_t watcher;
    io_random(&watcher, sizeof watcher);
    watcher |= 1;
    scoped_fd int stream = begin_watch(rpc, watcher, &with_entries, error);
    return stream >= 0 &&
           rpc_send(rpc, json_pack("{so}", "watcherId",
                                   json_sprintf("%0*" PRIx64 "%s", WATCHER_DIGITS, watcher,
                                                with_entries ? with_entries_suffix : "")));
}

struct collection {
    bool with_entries;
    struct rpc_list *changes;
};

static void add_change(void *context, const struct guest_change *change)
{
    struct collection *collection = context;
    rpc_list_add(collection->changes, describe_change(change, collection->with_entries));
}

/* Takes the changes of the watcher that the message names, or with NULL removes it. */
static bool call_watcher(struct rpc *rpc, struct rpc_list *changes, struct error *error)
{
    const char *text = json_string_value(rpc_member(rpc->message, "watcherId", "watcher_id")) ?: "";
    char *end;
    uint64_t watcher = strtoull(text, &end, 16);
    struct collection collection = {text_equal(end, with_entries_suffix), changes};
    if (end - text != WATCHER_DIGITS || (*end && !collection.with_entries))
        return refusal(error, ENOENT, "the sandbox has no such watcher");
    scoped_fd int stream = sandbox_reach(rpc->sandbox, error);
    return stream >= 0 && guest_watcher_collect(stream, watcher, !changes,
                                                changes ? add_change : NULL, &collection, error);
}

static bool collect(struct rpc *rpc, struct error *error)
{
    scoped_rpc_list struct rpc_list changes = {0};
    return call_watcher(rpc, &changes, error) && rpc_send_list(rpc, "events", &changes, error);
}

static bool remove_watcher(struct rpc *rpc, struct error *error)
{
    return call_watcher(rpc, NULL, error) && rpc_send(rpc, json_object());
}

const struct rpc_method filesystem_methods[] = {
    {"/filesystem.Filesystem/Stat", false, stat_file},
    {"/filesystem.Filesystem/MakeDir", false, make_directory},
    {"/filesystem.Filesystem/Move", false, move},
    {"/filesystem.Filesystem/Remove", false, remove_tree},
    {"/filesystem.Filesystem/ListDir", false, list},
    {"/filesystem.Filesystem/WatchDir", true, watch_directory},
    {"/filesystem.Filesystem/CreateWatcher", false, create_watcher},
    {"/filesystem.Filesystem/GetWatcherEvents", false, collect},
    {"/filesystem.Filesystem/RemoveWatcher", false, remove_watcher},
    {0},
};
