/* The files that the emulated host's kernel knows, each held open so that it can be renamed. */
#pragma once

#include <linux/fuse.h>
#include <stdbool.h>
#include <stddef.h>

struct nodes {
    struct node **by_descriptor;
    size_t capacity;
    void *by_identity; /* a tree, for tsearch */
    int root;
    uint32_t user, group; /* ours. Unless that is root, the emulated host sees them as root */
};

/* Each function sets errno when it fails. */
bool nodes_open(struct nodes *nodes, const char *root);

/* The O_PATH descriptor of a node, or -1. */
int nodes_descriptor(const struct nodes *nodes, uint64_t identifier);

/*
 * Takes over `fd`, an O_PATH descriptor of a file in `directory`, and counts one lookup of it.
 * If `fd` is negative, fails with errno as it was.
 */
bool nodes_enter(struct nodes *nodes, int directory, int fd, struct fuse_entry_out *entry);

void nodes_forget(struct nodes *nodes, uint64_t identifier, uint64_t lookups);

bool nodes_describe(const struct nodes *nodes, int fd, struct fuse_attr *attributes);
