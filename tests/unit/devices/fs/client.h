/* A guest that builds its requests by hand, and shorthands for setting the host's files up. */
#pragma once

#include <errno.h>
#include <fcntl.h>
#include <linux/fuse.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "devices/fs/server.h"
#include "tests/unit/unit.h"

struct client {
    struct fs_server *server;
    uint64_t root; /* of the first share */
    size_t size;   /* of the last reply, without its header */
    union {
        struct fuse_entry_out entry;
        struct fuse_attr_out attributes;
        struct fuse_open_out open;
        char bytes[8192];
    } reply; /* followed by a NUL */
};

void client_stop(struct client *client);
#define scoped_client scoped(client_stop)

#define TEXTS(...)                                                                                 \
    ((struct text_list){(char **)(const char *[]){__VA_ARGS__, NULL},                              \
                        ARRAY_LENGTH(((const char *[]){__VA_ARGS__}))})

/* The directory "host" as the share "share". */
#define SHARE(...) (&(struct fs_share){.name = "share", .host_path = "host", __VA_ARGS__})
#define CONFIG(share, ...)                                                                         \
    (&(struct fs_server_config){.shares = (share), .share_count = 1, __VA_ARGS__})

void client_start(struct client *client, const struct fs_server_config *config);
/* Replaces the server with a new one that has this state. */
bool client_load(struct client *client, const struct fs_server_config *config,
                 const struct wire_writer *state);
void client_save_and_load(struct client *client, const struct fs_server_config *config);

/* Those that return int give the reply's errno, 0, or EINPROGRESS for a request that is put off.
 * Either text may be NULL. */
int client_call(struct client *client, uint32_t opcode, uint64_t node, const void *fixed,
                size_t fixed_size, const char *first_text, const char *second_text);
#define client_send(client, opcode, node, type, ...)                                               \
    client_call(client, opcode, node, &(struct type){__VA_ARGS__}, sizeof(struct type), NULL, NULL)

int client_lookup(struct client *client, uint64_t parent, const char *name);
int client_create(struct client *client, uint64_t parent, const char *name);
int client_mkdir(struct client *client, uint64_t parent, const char *name);
int client_symlink(struct client *client, uint64_t parent, const char *name, const char *target);
int client_link(struct client *client, uint64_t node, uint64_t parent, const char *name);
int client_unlink(struct client *client, uint64_t parent, const char *name);
int client_rename(struct client *client, uint64_t parent, const char *name, uint64_t new_parent,
                  const char *new_name, uint32_t flags);
int client_open(struct client *client, uint64_t node, uint32_t flags);
int client_read(struct client *client, uint64_t node);
/* Writes the text at the start of the file. */
int client_write(struct client *client, uint64_t node, const char *text);
int client_chmod(struct client *client, uint64_t node, uint32_t mode);

/* These must succeed. */
uint64_t client_find(struct client *client, const char *path);
bool client_lists(struct client *client, uint64_t directory, const char *name);

/* Makes any missing directories too. */
void host_write(const char *path, const char *text);
void host_expect(const char *path, const char *text);

/* Pins "host", with what git ignores there read through, into the directory "pinned". */
void host_pin(void);

#define assert_done(call) assert_int_equal(call, 0)
