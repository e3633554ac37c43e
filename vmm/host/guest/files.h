/*
 * Requests about single files in a guest (vmm/shared/protocol/protocol.h), and what they report.
 * Every answer is hostile: texts are bounded, and may hold any byte but NUL.
 */
#pragma once

#include <stdint.h>

#include "vmm/base/error.h"
#include "vmm/base/wire.h"
#include "vmm/host/interface/files.h"

/*
 * Each of these takes a stream to guest-init's port, and leaves closing it to the caller. What
 * they do is told in vmm/host/interface/files.h.
 */
bool guest_file_stat(int stream, const struct guest_place *place, struct guest_file *file,
                     struct error *error);
bool guest_file_list(int stream, const struct guest_place *place, uint32_t depth,
                     guest_file_visitor *visit, void *context, struct error *error);
bool guest_file_make_directory(int stream, const struct guest_place *place, struct guest_file *made,
                               struct error *error);
bool guest_file_move(int stream, const struct guest_place *source, const char *destination,
                     struct guest_file *moved, struct error *error);
bool guest_file_remove(int stream, const struct guest_place *place, struct error *error);

bool guest_file_open_reading(int stream, const struct guest_place *place, uint64_t offset,
                             struct guest_file *file, struct error *error);
bool guest_file_read(int stream, struct wire_writer *bytes, struct error *error);

bool guest_file_open_writing(int stream, const struct guest_place *place,
                             const struct text_list *metadata, struct error *error);
bool guest_file_write(int stream, const void *bytes, size_t size, struct error *error);
bool guest_file_finish(int stream, struct guest_file *written, struct error *error);

/* With a `watcher` of 0 the changes come on this stream. */
bool guest_watch_open(int stream, const struct guest_place *place, bool recursive, uint64_t watcher,
                      struct error *error);
bool guest_watch_next(int stream, struct guest_change *change, struct error *error);
/* `visit` may be NULL. */
bool guest_watcher_collect(int stream, uint64_t watcher, bool remove, guest_change_visitor *visit,
                           void *context, struct error *error);
