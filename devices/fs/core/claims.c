/* The file holds the table slot by slot, each as two u64s. */
#include "devices/fs/core/claims.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "devices/fs/core/tree.h"
#include "vmm/base/io.h"
#include "vmm/shared/paths/hash.h"

enum {
    CLAIM_LIMIT = 16384,
    SLOT_SIZE = 2 * sizeof(uint64_t),
};

/* An inode number alone would pass on to the user's next file. A rename changes none of this. */
static struct fs_claim claim_on(const struct fs_tree *tree, const struct stat *status)
{
    return (struct fs_claim){
        fs_hash_words(fs_identify(tree, status).device, status->st_ino),
        fs_hash_words(status->st_size, status->st_mtim.tv_sec, status->st_mtim.tv_nsec)};
}

static struct fs_claim *find(const struct fs_server *server, uint64_t file)
{
    for (size_t index = 0; index < server->claim_count; index++) {
        if (server->claims[index].file == file)
            return &server->claims[index];
    }
    return NULL;
}

static void put_claim(struct wire_writer *writer, struct fs_claim claim)
{
    wire_put_u64(writer, claim.file);
    wire_put_u64(writer, claim.stamp);
}

static struct fs_claim get_claim(struct wire_reader *reader)
{
    uint64_t file = wire_get_u64(reader);
    return (struct fs_claim){file, wire_get_u64(reader)};
}

static void store(struct fs_server *server, struct fs_claim claim)
{
    struct fs_claim *slot = find(server, claim.file);
    if (!slot)
        slot = server->claim_count < CLAIM_LIMIT
                   ? array_append(server->claims, server->claim_count)
                   : &server->claims[server->next_claim++ % CLAIM_LIMIT];
    *slot = claim;
    scoped_writer struct wire_writer bytes = {0};
    struct error ignored;
    put_claim(&bytes, claim);
    if (server->claims_fd >= 0)
        io_write_at(server->claims_fd, bytes.data, bytes.size, (slot - server->claims) * SLOT_SIZE,
                    &ignored);
}

void fs_claims_open(struct fs_server *server, const char *path)
{
    server->claims_fd = path ? open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600) : -1;
    uint8_t bytes[SLOT_SIZE];
    while (server->claims_fd >= 0 && server->claim_count < CLAIM_LIMIT &&
           read(server->claims_fd, bytes, sizeof bytes) == sizeof bytes) {
        struct wire_reader reader = wire_reader_of(bytes, sizeof bytes);
        *array_append(server->claims, server->claim_count) = get_claim(&reader);
    }
}

void fs_claims_close(struct fs_server *server)
{
    close_fd(&server->claims_fd);
    free(server->claims);
}

void fs_claims_add(struct fs_tree *tree, const struct stat *status)
{
    store(tree->server, claim_on(tree, status));
}

bool fs_claims_hold(const struct fs_tree *tree, const struct stat *status)
{
    struct fs_claim now = claim_on(tree, status);
    const struct fs_claim *claim = find(tree->server, now.file);
    return claim && claim->stamp == now.stamp;
}

void fs_claims_save(const struct fs_server *server, struct wire_writer *state)
{
    wire_put_u32(state, server->claim_count);
    for (size_t index = 0; index < server->claim_count; index++)
        put_claim(state, server->claims[index]);
}

/* After a rollback, the file knows better how the guest last left things. */
bool fs_claims_restore(struct fs_server *server, struct wire_reader *state)
{
    uint32_t count = wire_get_u32(state);
    state->failed |= count > CLAIM_LIMIT;
    for (; count > 0 && !state->failed; count--) {
        struct fs_claim saved = get_claim(state);
        if (!find(server, saved.file))
            store(server, saved);
    }
    return !state->failed;
}
