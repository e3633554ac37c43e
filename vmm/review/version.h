/* What is at a path: on the host, or in a changeset. Either is read the same way. */
#pragma once

#include <sys/stat.h>

#include "vmm/base/error.h"
#include "vmm/base/path.h"
#include "vmm/base/wire.h"

struct version {
    const char *path; /* borrowed; relative to the workspace */
    mode_t mode;      /* type and permissions; 0 if nothing is there */
    uint64_t size;
    struct timespec modified;

    int root; /* on the host, the directory that `path` starts from; otherwise -1 */
    dev_t device;
    ino_t inode;

    struct wire_reader contents; /* in a changeset: a file's data frames, or a link's target */
};

static inline struct version version_absent(const char *path)
{
    return (struct version){.path = path, .root = -1};
}

static inline bool version_has_contents(const struct version *version)
{
    return S_ISREG(version->mode) || S_ISLNK(version->mode);
}

/* All that git keeps of a mode, and so all that counts as a change. */
mode_t version_git_mode(const struct version *version);

/* Follows no symbolic link: whatever lies behind one is absent. */
bool version_observe(struct version *version, int root, const char *path, struct error *error);

/* Compares git modes and contents. */
bool version_compare(const struct version *first, const struct version *second, bool *equal,
                     struct error *error);

/*
 * Replaces `contents` with a file's bytes or a link's target, followed by a NUL that its size does
 * not count. The caller bounds the version's size.
 */
bool version_load(const struct version *version, struct wire_writer *contents, struct error *error);

/* Into an empty file, leaving holes for zeros. */
bool version_write(const struct version *version, int fd, struct error *error);
