/*
 * A branched workspace: an overlay of the branch disk on a read-only share. `hidden` is the
 * initramfs, to which no path leads; the disk, the base and the overlay are all mounted in it.
 */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "vmm/base/error.h"
#include "vmm/base/wire.h"
#include "vmm/shared/protocol/protocol.h"

#define BRANCH_DISK "branch"
#define BRANCH_MERGED "merged"

/* Mounts the overlay at BRANCH_MERGED, with the changes made under `number`. Drops all others. */
bool branch_mount(int hidden, const char *share, uint32_t number, struct error *error);
void branch_unmount(int hidden);

/* Mounts the set-up's output over a live share, read-only, in the same place. */
bool branch_has_setup(int hidden);
bool branch_mount_setup_only(int hidden, const char *share, struct error *error);

/*
 * Mounts a template's first branch ahead, so that branch_mount has only to claim it. `share` is a
 * stand-in, of which nothing but the root is looked at. If it is empty, this is undone instead.
 */
bool branch_prepare(int hidden, const char *share, struct error *error);

bool branch_has_changes(int hidden, uint32_t number);

struct branch_request {
    enum init_message type; /* one of INIT_BRANCH_ */
    const char *share;
    uint32_t number;
    struct wire_reader payload; /* after the version */
    bool by_successor;
};

/* An open branch. */
struct branch_layers {
    int upper, work, merged;
    uid_t user; /* with `group`, the owner of the share */
    gid_t group;
};

#define BRANCH_LAYERS_CLOSED ((struct branch_layers){.upper = -1, .work = -1, .merged = -1})
void branch_close_layers(struct branch_layers *layers);

/* Opens `upper` and `work` of the branch with the highest number, which is the one in use. */
bool branch_open_newest(int hidden, struct branch_layers *layers);

bool branch_serves(uint32_t type);

/* Answers on `socket`, in a worker whose current directory is the hidden one. */
bool branch_serve(int socket, const struct branch_request *request, struct error *error);
