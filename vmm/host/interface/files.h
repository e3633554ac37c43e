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

bool sandbox_file_stat(struct sandbox *sandbox, const struct guest_place *place,
                       struct guest_file *file, struct error *error);

/*
 * Visits what a directory holds, down to `depth` (1: its own entries), sorted by name and each
 * directory before its contents. Links below it are not entered. More than 100,000 is an error.
 */
bool sandbox_file_list(struct sandbox *sandbox, const struct guest_place *place, uint32_t depth,
                       guest_file_visitor *visit, void *context, struct error *error);

/* Also makes missing parents. A directory that is already there has the code EEXIST. */
bool sandbox_file_make_directory(struct sandbox *sandbox, const struct guest_place *place,
                                 struct guest_file *made, struct error *error);

/* As rename does, but between filesystems too, and it makes missing parents of `destination`. */
bool sandbox_file_move(struct sandbox *sandbox, const struct guest_place *source,
                       const char *destination, struct guest_file *moved, struct error *error);

/* Removes a file or a whole tree. A missing one is a success. */
bool sandbox_file_remove(struct sandbox *sandbox, const struct guest_place *place,
                         struct error *error);

/*
 * Reading and writing are streamed. Each `open` returns a stream or -1; the caller closes it, at
 * any point. A pause breaks it.
 */

/* Of a regular file, from `offset` on. */
int sandbox_file_open_reading(struct sandbox *sandbox, const struct guest_place *place,
                              uint64_t offset, struct guest_file *file, struct error *error);

/*
 * Replaces `bytes` with the next piece, which is empty at the end. The guest decides when that
 * comes, whatever size it reported: a caller that keeps the pieces must set a limit.
 */
bool sandbox_file_read(int stream, struct wire_writer *bytes, struct error *error);

/*
 * Makes missing parents. Until sandbox_file_finish a file keeps its old contents, and a new one is
 * removed if the stream ends. `metadata` is K=V, or NULL, and replaces what the file had.
 */
int sandbox_file_open_writing(struct sandbox *sandbox, const struct guest_place *place,
                              const struct text_list *metadata, struct error *error);
bool sandbox_file_write(int stream, const void *bytes, size_t size, struct error *error);
bool sandbox_file_finish(int stream, struct guest_file *written, struct error *error);

/* Returns a stream of the changes in a directory. Closing it ends the watch. */
int sandbox_watch_open(struct sandbox *sandbox, const struct guest_place *place, bool recursive,
                       struct error *error);

/* Waits for the next change, into an empty one. Poll the stream first, so as not to wait long. */
bool sandbox_watch_next(int stream, struct guest_change *change, struct error *error);

/* A watcher collects changes inside the guest, so it lasts through pauses, until it is removed. */
bool sandbox_watcher_create(struct sandbox *sandbox, const struct guest_place *place,
                            bool recursive, uint64_t *watcher, struct error *error);

/* Lends `visit` each change since the last call. An unknown watcher has the code ENOENT. */
bool sandbox_watcher_collect(struct sandbox *sandbox, uint64_t watcher, guest_change_visitor *visit,
                             void *context, struct error *error);
bool sandbox_watcher_remove(struct sandbox *sandbox, uint64_t watcher, struct error *error);
