/* Small operations on the guest's files. None waits on a FIFO that a command left in the way. */
#pragma once

#include <stddef.h>

#include "vmm/base/error.h"

/* Writes to an existing control file. `directory` is as for openat. */
bool system_write(int directory, const char *path, const char *text, struct error *error);

/* Reads the start of a file as a string, which is empty if the file cannot be read. */
void system_read(int directory, const char *path, char *text, size_t capacity);

/* Creates `path` and any missing parents, open to all users. */
bool system_make_directories(const char *path, struct error *error);

/* Adds `text` on a new line, unless the file has it. False for a file of many megabytes. */
bool system_append_once(const char *path, const char *text);

/* In a new child: closes every descriptor above stderr but `kept`. */
void system_close_others(int kept);
