#include "tests/fuzz/devices/fs/guest.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/fuse.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "tests/fuzz/script.h"

enum {
    DATA_LIMIT = 3 * 4096,
    REPLY_ROOM = 4096 + sizeof(struct fuse_out_header),
    PART_COUNT = 3,
};

/*
 * The fields of each request. These take a number from the script:
 *   4, 8  an integer of that size     n  a node     t  a name     s  the size of the data
 * and these do not:
 *   _  four bytes of zeros     h  the handle of the last node     d  the data
 */
static const struct layout {
    const char *fields;
    bool changes; /* the host's files */
    bool gives_entry;
} layouts[] = {
    [FUSE_LOOKUP] = {"t", .gives_entry = true},
    [FUSE_FORGET] = {.fields = "8"},
    [FUSE_SETATTR] = {"4___8__88__44_4_44_", .changes = true},
    [FUSE_SYMLINK] = {"tt", true, true},
    [FUSE_MKNOD] = {"44__t", true, true},
    [FUSE_MKDIR] = {"4_t", true, true},
    [FUSE_UNLINK] = {"t", .changes = true},
    [FUSE_RMDIR] = {"t", .changes = true},
    [FUSE_RENAME] = {"ntt", .changes = true},
    [FUSE_LINK] = {"nt", true, true},
    [FUSE_OPEN] = {"4_", .changes = true},
    [FUSE_READ] = {.fields = "h84_____"},
    [FUSE_WRITE] = {"h8s4__4_d", .changes = true},
    [FUSE_RELEASE] = {.fields = "h____"},
    [FUSE_FSYNC] = {.fields = "h4_"},
    [FUSE_SETXATTR] = {"s4td", .changes = true},
    [FUSE_GETXATTR] = {.fields = "4_t"},
    [FUSE_LISTXATTR] = {.fields = "4_"},
    [FUSE_REMOVEXATTR] = {"t", .changes = true},
    [FUSE_INIT] = {.fields = "44_44"},
    [FUSE_READDIR] = {.fields = "__84_____"},
    [FUSE_FSYNCDIR] = {.fields = "____"},
    [FUSE_CREATE] = {"44__t", true, true},
    [FUSE_BATCH_FORGET] = {.fields = "4_n8n8"},
    [FUSE_FALLOCATE] = {"h884_", .changes = true},
    [FUSE_READDIRPLUS] = {.fields = "__84_____"},
    [FUSE_RENAME2] = {"n4_tt", .changes = true},
    [FUSE_LSEEK] = {.fields = "h84_"},
    [FUSE_COPY_FILE_RANGE] = {"h8nh88__", .changes = true},
};

const char *guest_name(uint64_t choice)
{
    static const char *const names[NAME_LONGEST] = {
        [NAME_A] = "a",
        [NAME_B] = "b",
        [NAME_FILE] = "file",
        [NAME_DIR] = "dir",
        [NAME_LINK] = "link",
        [NAME_PROGRAM] = "program",
        [NAME_ENV] = ".env",
        [NAME_ENV_ALIAS] = "env-alias",
        [NAME_KEYS] = "keys",
        [NAME_GIT] = ".git",
        [NAME_CONFIG] = "config",
        [NAME_CONFIG_ALIAS] = "config-alias",
        [NAME_HOOKS] = "hooks",
        [NAME_FREE] = "free",
        [NAME_ABSENT] = "absent",
        [NAME_STATE] = "state",
        [NAME_OWN] = "own",
        [NAME_HEAD] = "HEAD",
        [NAME_OBJECTS] = "objects",
        [NAME_WORK] = "work",
        [NAME_OTHER] = "other",
        [NAME_EMPTY] = "",
        [NAME_DOT] = ".",
        [NAME_DOTS] = "..",
        [NAME_SLASH] = "/",
        [NAME_OUTSIDE] = "../outside",
        [NAME_OUTSIDE_FILE] = "../outside/file",
        [NAME_THROUGH_LINK] = "link/file",
        [NAME_BESIDE] = "../a",
        [NAME_ATTRIBUTE] = "user.a",
        [NAME_OTHER_ATTRIBUTE] = "user.b",
        [NAME_FORBIDDEN_ATTRIBUTE] = "security.a",
    };
    static char too_long[NAME_MAX + 2];
    choice %= NAME_COUNT;
    if (choice < NAME_LONGEST)
        return names[choice];
    return (char *)memset(too_long, 'x', NAME_MAX + 1) + (choice == NAME_LONGEST);
}

uint64_t guest_node(const struct guest *guest, uint64_t choice)
{
    if (choice > UINT8_MAX)
        return choice;
    if (choice == NODE_ROOT || guest->node_count == 0)
        return FUSE_ROOT_ID;
    if (choice == NODE_WORK)
        return guest->nodes[0];
    return guest->nodes[guest->node_count - 1 - (choice - NODE_LAST) % guest->node_count];
}

void guest_learn(struct guest *guest, uint64_t id)
{
    if (id != 0 && guest->node_count < GUEST_NODE_LIMIT)
        guest->nodes[guest->node_count++] = id;
}

static void put_fields(const struct guest *guest, const char *fields, uint64_t node,
                       struct wire_reader *script, struct wire_writer *request)
{
    uint64_t data_size = 0;
    for (const char *field = fields; field && *field; field++) {
        uint64_t number = strchr("48nts", *field) ? script_next(script) : 0;
        if (*field == 's')
            data_size = MIN(number, DATA_LIMIT);
        if (*field == 'n')
            node = guest_node(guest, number);
        if (*field == 'n' || *field == 'h')
            wire_put_u64(request, node);
        else if (*field == '8')
            wire_put_u64(request, number + (number == WORLD_SECRET_TIME));
        else if (*field == 't')
            wire_put_raw(request, guest_name(number), strlen(guest_name(number)) + 1);
        else if (*field == 'd')
            memset(wire_extend(request, data_size), 'd', data_size);
        else
            wire_put_u32(request, number);
    }
}

/* Each part is an allocation of its own, so that ASan sees a step past it. */
struct buffers {
    struct iovec parts[PART_COUNT], consumed[PART_COUNT];
    struct vectors vectors;
};

static void buffers_clear(struct buffers *buffers)
{
    for (size_t index = 0; index < PART_COUNT; index++)
        free(buffers->parts[index].iov_base);
}

static void buffers_fill(struct buffers *buffers, const uint8_t *bytes, size_t size,
                         uint16_t division)
{
    const size_t wanted[PART_COUNT] = {division & UINT8_MAX, division >> 8, SIZE_MAX};
    buffers->vectors = (struct vectors){buffers->consumed, 0, size};
    for (size_t index = 0, done = 0; index < PART_COUNT; index++) {
        size_t length = MIN(wanted[index], size - done);
        if (length == 0)
            continue;
        buffers->parts[index] = (struct iovec){allocate(length, 1), length};
        if (bytes)
            memcpy(buffers->parts[index].iov_base, bytes + done, length);
        buffers->consumed[buffers->vectors.count++] = buffers->parts[index];
        done += length;
    }
}

static void take_entry(struct guest *guest, struct wire_reader *reply)
{
    struct fuse_entry_out entry;
    wire_get_raw(reply, &entry, sizeof entry);
    fuzz_require(!reply->failed && entry.attr.mtime != WORLD_SECRET_TIME);
    guest_learn(guest, entry.nodeid);
}

static void take_listing(struct guest *guest, struct wire_reader listing, bool plus)
{
    while (listing.size > 0) {
        struct fuse_dirent head;
        char name[NAME_MAX + 8] = "";
        if (plus)
            take_entry(guest, &listing);
        wire_get_raw(&listing, &head, FUSE_NAME_OFFSET);
        fuzz_require(head.namelen > 0 && head.namelen <= NAME_MAX);
        wire_get_raw(&listing, name, FUSE_DIRENT_ALIGN(head.namelen));
        fuzz_require(!listing.failed && !text_equal(name, guest_name(NAME_ENV)) &&
                     !text_equal(name, "outside"));
    }
}

static int take_reply(struct guest *guest, uint32_t opcode, const struct layout *layout,
                      const struct buffers *room, size_t size)
{
    scoped_writer struct wire_writer bytes = {0};
    for (size_t index = 0; index < PART_COUNT; index++)
        wire_put_raw(&bytes, room->parts[index].iov_base, room->parts[index].iov_len);
    /* Even what lies beyond the reply is in the guest's memory. */
    if (bytes.size > 0 && memmem(bytes.data, bytes.size, guest->world->secret, WORLD_SECRET_SIZE))
        fuzz_fail("the reply to request %u gives a secret away", opcode);
    if (size == 0)
        return 0;
    fuzz_require(size <= bytes.size);
    struct wire_reader reply = wire_reader_of(bytes.data, size);
    struct fuse_out_header header;
    wire_get_raw(&reply, &header, sizeof header);
    /* Linux refuses any other error. */
    fuzz_require(!reply.failed && header.len == size && header.error <= 0 && header.error > -512);
    if (header.error < 0) {
        fuzz_require(reply.size == 0);
    } else if (layout->gives_entry) {
        take_entry(guest, &reply);
    } else if (opcode == FUSE_GETATTR || opcode == FUSE_SETATTR) {
        struct fuse_attr_out attributes;
        wire_get_raw(&reply, &attributes, sizeof attributes);
        fuzz_require(wire_finished(&reply) && attributes.attr.mtime != WORLD_SECRET_TIME);
    } else if (opcode == FUSE_READDIR || opcode == FUSE_READDIRPLUS) {
        take_listing(guest, reply, opcode == FUSE_READDIRPLUS);
    }
    return -header.error;
}

int guest_request(struct guest *guest, uint32_t opcode, struct wire_reader *script)
{
    const struct layout *layout = &layouts[opcode < ARRAY_LENGTH(layouts) ? opcode : 0];
    const struct fuse_in_header header = {.opcode = opcode,
                                          .nodeid = guest_node(guest, script_next(script))};
    scoped_writer struct wire_writer bytes = {0};
    wire_put_raw(&bytes, &header, sizeof header);
    put_fields(guest, layout->fields, header.nodeid, script, &bytes);
    guest->world->used |= layout->changes && guest->world->writable;

    scoped(buffers_clear) struct buffers request = {0}, room = {0};
    buffers_fill(&request, bytes.data, bytes.size - MIN(guest->request_shortfall, bytes.size),
                 guest->division);
    buffers_fill(&room, NULL, REPLY_ROOM - MIN(guest->room_shortfall, REPLY_ROOM), guest->division);
    guest->request_shortfall = guest->room_shortfall = 0;
    size_t size = fs_server_handle(guest->server, &request.vectors, &room.vectors);
    return size == FS_NO_ANSWER_YET ? -EINPROGRESS : take_reply(guest, opcode, layout, &room, size);
}
