/*
 * Files in a running sandbox. guest-init does the work, so the image needs no shell.
 *
 * An error's code is
 * EAGAIN if the sandbox is paused, ECONNREFUSED if it is stopped or removed, EPIPE if one of those
 * happened meanwhile, and EUSERS if it has no such user; otherwise the guest's own, such as ENOENT,
 * EEXIST, EISDIR, EACCES or ENOSPC, or 0. A `struct guest_file *` that receives a result starts
 * zeroed.
 */
#pragma once

#include "vmm/host/interface/sandboxes.h"
#include "vmm/shared/protocol/file_record.h"

/* Is lent each file of a listing. Returns false to end the listing early, which is no failure. */
typedef bool guest_file_visitor(void *context, const struct guest_file *file);
typedef void guest_change_visitor(void *context, const struct guest_change *change);

/*
 * As sandbox_reach, for one of the requests below that take `place`, which gets the sandbox's user
 * if it names none. For a request that changes files, `change` is its name in the audit log.
 */
int sandbox_reach_place(struct sandbox *sandbox, struct guest_place *place, const char *change,
                        struct error *error);

bool guest_file_stat(int stream, const struct guest_place *place, struct guest_file *file,
                     struct error *error);

/*
 * Visits what a directory holds, down to `depth` (1: its own entries), sorted by name and each
 * directory before its contents. Links below it are not entered. More than 100,000 is an error.
 */
bool guest_file_list(int stream, const struct guest_place *place, uint32_t depth,
                     guest_file_visitor *visit, void *context, struct error *error);

/* Also makes missing parents. A directory that is already there has the code EEXIST. */
bool guest_file_make_directory(int stream, const struct guest_place *place, struct guest_file *made,
                               struct error *error);

/* As rename does, but between filesystems too, and it makes missing parents of `destination`. */
bool guest_file_move(int stream, const struct guest_place *source, const char *destination,
                     struct guest_file *moved, struct error *error);

/* Removes a file or a whole tree. A missing one is a success. */
bool guest_file_remove(int stream, const struct guest_place *place, struct error *error);

/*
 * Reading and writing are streamed. Each `open` returns a stream or -1; the caller closes it, at
 * any point. A pause breaks it.
 */

/* Of a regular file, from `offset` on. */
int sandbox_file_open_reading(struct sandbox *sandbox, struct guest_place place, uint64_t offset,
                              struct guest_file *file, struct error *error);

/*
 * Replaces `bytes` with the next piece, which is empty at the end. The guest decides when that
 * comes, whatever size it reported: a caller that keeps the pieces must set a limit.
 */
bool guest_file_read(int stream, struct wire_writer *bytes, struct error *error);

/*
 * Makes missing parents. Until guest_file_finish a file keeps its old contents, and a new one is
 * removed if the stream ends. `metadata` is K=V, or NULL, and replaces what the file had.
 */
int sandbox_file_open_writing(struct sandbox *sandbox, struct guest_place place,
                              const struct text_list *metadata, struct error *error);
bool guest_file_write(int stream, const void *bytes, size_t size, struct error *error);
bool guest_file_finish(int stream, struct guest_file *written, struct error *error);

/*
 * Watches a directory. With a `watcher` of 0 the changes come on this stream, until it is closed.
 * Any other names a watcher, which collects them inside the guest, and so lasts through pauses.
 */
bool guest_watch_open(int stream, const struct guest_place *place, bool recursive, uint64_t watcher,
                      struct error *error);

/* Waits for the next change, into an empty one. Poll the stream first, so as not to wait long. */
bool guest_watch_next(int stream, struct guest_change *change, struct error *error);

/*
 * On a stream from sandbox_reach. Lends `visit`, which may be NULL, each change since the last
 * call, or with `remove` ends the watcher. An unknown one has the code ENOENT.
 */
bool guest_watcher_collect(int stream, uint64_t watcher, bool remove, guest_change_visitor *visit,
                           void *context, struct error *error);
