/* Cordon's own files. Whatever is created here is private to the user. */
#pragma once

#include <dirent.h>

#include "vmm/base/error.h"
#include "vmm/base/text.h"
#include "vmm/base/wire.h"

bool files_exist(const char *path);

/*
 * Whether `path` is there, is absolute, and has no link, dot entry or spare slash. If errno is then
 * ENOENT, it only fails to be there. It may also say no because the kernel cannot tell in one call.
 */
bool files_is_canonical(const char *path);

/* As realpath, which takes a system call for each name even where there is no link. Allocated. */
char *files_resolve(const char *path);

/* Whether `name` is the same file in both of these open directories. */
bool files_are_one(int directory, int other, const char *name);

/* Creates `path` and any missing parents. */
bool files_make_directories(const char *path, struct error *error);

/* Follows no symbolic link. A missing `path` is a success. */
bool files_remove_tree(const char *path, struct error *error);

/* Adds the names in a directory to `names`, and sorts them. A missing directory is empty. */
bool files_list(const char *path, struct text_list *names, struct error *error);

/* Replaces `contents` with the file's, followed by a NUL that its size does not count. */
bool files_read(const char *path, size_t limit, struct wire_writer *contents, struct error *error);

enum durability {
    DURABILITY_PROCESS, /* survives the death of any process */
    DURABILITY_POWER,   /* survives a power cut too */
};

/* Readers see the old file or the new one, whole. */
bool files_replace(const char *path, const void *bytes, size_t size, enum durability durability,
                   struct error *error);

/* Whether `path` is named like the file that a files_replace leaves if it is killed. */
bool files_is_unfinished(const char *path);

/* Flushes a file or a directory to its device. */
bool files_sync(const char *path, struct error *error);

/*
 * Opens `path`, creating it if `flags` has O_CREAT, and locks it with flock's `operation` until
 * the descriptor is closed. With LOCK_NB, a lock held elsewhere has the code EWOULDBLOCK.
 */
int files_lock(const char *path, int flags, int operation, struct error *error);

/* From each one's offset, sharing blocks where the filesystem can. Sets errno on failure. */
bool files_copy_contents(int input, int output);

/* Opens `path` below the directory `root`, following no symbolic link. Sets errno on failure. */
int files_open_beneath(int root, const char *path, int flags);

/* Takes over `fd`, an open directory. NULL if it is negative, with errno as it was. */
DIR *files_listing_of(int fd);

/* The next entry but "." and "..". NULL at the end, where errno is 0, or after a failure. */
const struct dirent *files_next_entry(DIR *directory);
