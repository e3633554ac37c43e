/* A guest's kernel that builds FUSE requests from a script, and checks the form of each reply. */
#pragma once

#include "devices/fs/server.h"
#include "tests/fuzz/devices/fs/world.h"

/*
 * Names come from a table. That makes them meet each other and the rules, and keeps a server with
 * a bug away from the machine's own files.
 */
enum guest_name {
    NAME_A,
    NAME_B,
    NAME_FILE,
    NAME_DIR,
    NAME_LINK,
    NAME_PROGRAM,
    NAME_ENV,
    NAME_ENV_ALIAS,
    NAME_KEYS,
    NAME_GIT,
    NAME_CONFIG,
    NAME_CONFIG_ALIAS,
    NAME_HOOKS,
    NAME_FREE,
    NAME_ABSENT,
    NAME_STATE,
    NAME_OWN,
    NAME_HEAD,
    NAME_OBJECTS,
    NAME_WORK,
    NAME_OTHER,
    NAME_EMPTY,
    NAME_DOT,
    NAME_DOTS,
    NAME_SLASH,
    NAME_OUTSIDE,
    NAME_OUTSIDE_FILE,
    NAME_THROUGH_LINK,
    NAME_BESIDE,
    NAME_ATTRIBUTE,
    NAME_OTHER_ATTRIBUTE,
    NAME_FORBIDDEN_ATTRIBUTE,
    NAME_LONGEST,
    NAME_TOO_LONG,
    NAME_COUNT,
};

const char *guest_name(uint64_t choice);

/* How a script names a node. NODE_LAST + 1 is the one before it, and so on. */
enum {
    NODE_ROOT,
    NODE_WORK,
    NODE_LAST, /* the newest that the guest has learned of */
};

enum {
    GUEST_NODE_LIMIT = 256
};

struct guest {
    struct fs_server *server;
    struct world *world;
    uint64_t nodes[GUEST_NODE_LIMIT];
    size_t node_count;
    uint16_t division; /* where buffers are cut */
    /* For the next request alone: bytes to leave off its end, and off the room for its reply. */
    size_t request_shortfall, room_shortfall;
};

uint64_t guest_node(const struct guest *guest, uint64_t choice);
void guest_learn(struct guest *guest, uint64_t id);

/* Takes a node and then the fields of the request from `script`. Returns the errno, or 0. */
int guest_request(struct guest *guest, uint32_t opcode, struct wire_reader *script);
