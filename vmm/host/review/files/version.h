/* What is at a path: on the host, or in a tree. Either is read the same way. */
#pragma once

#include <sys/stat.h>

#include "vmm/base/path.h"
#include "vmm/shared/packs/packer.h"

enum {
    VERSION_SNIFFED_SIZE = 8000 /* as in git, a NUL within these bytes makes a file binary */
};

struct version {
    const char *path; /* borrowed; relative to the workspace */
    mode_t mode;      /* type and permissions; 0 if nothing is there */
    uint64_t size;
    struct timespec modified;

    int root; /* on the host, the directory that `path` starts from; otherwise -1 */
    dev_t device;
    ino_t inode;

    struct packs *packs; /* in a tree; otherwise NULL */
    struct item item;    /* on the host, only its attributes */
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
static inline mode_t version_git_mode(const struct version *version)
{
    return item_git_mode(version->mode);
}

struct version version_of_item(struct packs *packs, const char *path, const struct item *item);

/* Follows no symbolic link: whatever lies behind one is absent, as is all under a `root` of -1. */
bool version_observe(struct version *version, int root, const char *path, struct error *error);
/* Adds the names in a directory of either kind, in order. */
bool version_list(const struct version *directory, struct text_list *names, struct error *error);

/* Compares git modes and contents. */
bool version_compare(const struct version *first, const struct version *second, bool *equal,
                     struct error *error);
/* Only the contents, of two files. */
bool version_compare_contents(const struct version *first, const struct version *second,
                              bool *equal, struct error *error);

/*
 * Replaces `contents` with a file's bytes or a link's target, followed by a NUL that its size does
 * not count. The caller bounds the version's size.
 */
bool version_load(const struct version *version, struct wire_writer *contents, struct error *error);

/* Likewise, but stops at what shows that it is no text: a NUL near the start, or a hole. */
bool version_load_text(const struct version *version, struct wire_writer *contents, bool *is_text,
                       struct error *error);

/* Into an empty file, leaving holes for zeros. */
bool version_write(const struct version *version, int fd, struct error *error);

/* Gives it an item with its bytes in the packer's directory, where it may be already. */
bool version_store(const struct version *version, struct packer *packer, struct item *item,
                   struct error *error);
