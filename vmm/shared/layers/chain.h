/* A stack of sealed layers, seen from above as one list of extents. */
#pragma once

#include "vmm/base/text.h"
#include "vmm/shared/layers/layer.h"

/* What a compaction is writing, beside the layers. */
#define FILE_MERGING "merging"

/* Zeroed, it is empty. */
struct chain {
    uint64_t block_count;
    struct extent_list extents;
    int *fds;
    size_t fd_count;
};

void chain_close(struct chain *chain);
#define scoped_chain __attribute__((cleanup(chain_close)))

/* Puts a sealed layer on top, and takes it over. It must be as large as those below. */
bool chain_push(struct chain *chain, struct layer *layer, struct error *error);

/* Pushes every file of `kind` among the sorted `names` in `directory`. There must be one. */
bool chain_open(struct chain *chain, const char *directory, const struct text_list *names,
                const char *kind, struct error *error);

/* The state and source of `block`, with the number of following blocks that share them. */
struct extent chain_locate(const struct chain *chain, uint64_t block);

enum {
    CHAIN_LENGTH_LIMIT = 12 /* beyond which it is compacted */
};

/*
 * If the sealed layers of `kind` in `directory` have grown many, merges the smaller ones.
 * Safe against a crash at any point, and invisible to other holders of the same files.
 */
bool chain_compact(const char *directory, const char *kind, bool *compacted, struct error *error);

/* The same for all of them, however few. They must be sealed. */
bool chain_merge_all(const char *directory, const char *kind, struct error *error);
