/* Requests that no honest kernel sends. */
#include <stdlib.h>

#include "tests/unit/devices/fs/client.h"
#include "vmm/base/files.h"

static void names_cannot_leave_the_share(unused_state)
{
    host_write("secret", "outside");
    host_write("host/file", "inside");
    scoped_client struct client client = {0};
    client_start(&client, CONFIG(SHARE()));
    uint64_t root = client.root;
    uint64_t file = client_find(&client, "file");
    const char *names[] = {"", ".", "..", "../secret", "/etc", "a/b"};
    for (size_t i = 0; i < ARRAY_LENGTH(names); i++) {
        if (!text_equal(names[i], "."))
            assert_int_not_equal(client_lookup(&client, root, names[i]), 0);
        assert_int_equal(client_create(&client, root, names[i]), EINVAL);
        assert_int_equal(client_mkdir(&client, root, names[i]), EINVAL);
        assert_int_equal(client_symlink(&client, root, names[i], "x"), EINVAL);
        assert_int_equal(client_link(&client, file, root, names[i]), EINVAL);
        assert_int_equal(client_unlink(&client, root, names[i]), EINVAL);
        assert_int_equal(client_rename(&client, root, "file", root, names[i], 0), EINVAL);
        assert_int_equal(client_rename(&client, root, names[i], root, "new", 0), EINVAL);
    }
    host_expect("secret", "outside");
}

static void symbolic_links_are_never_followed(unused_state)
{
    host_write("secret", "outside");
    scoped_client struct client client = {0};
    client_start(&client, CONFIG(SHARE()));
    assert_done(client_symlink(&client, client.root, "up", ".."));
    assert_done(client_symlink(&client, client.root, "link", "../secret"));
    uint64_t link = client_find(&client, "link");
    struct stat before;
    struct stat after;
    assert_done(stat("secret", &before));

    assert_int_equal(client_lookup(&client, client_find(&client, "up"), "secret"), ENOTDIR);
    assert_int_equal(client_open(&client, link, O_RDONLY), EINVAL);
    assert_int_equal(client_create(&client, client.root, "link"), ESTALE);
    assert_int_equal(client_chmod(&client, link, 0777), EOPNOTSUPP);
    assert_int_equal(client_send(&client, FUSE_SETATTR, link, fuse_setattr_in, .valid = FATTR_SIZE),
                     EINVAL);
    assert_done(client_send(&client, FUSE_SETATTR, link, fuse_setattr_in, .valid = FATTR_MTIME));
    assert_done(client_link(&client, link, client.root, "second"));
    assert_true(S_ISLNK(client.reply.entry.attr.mode));

    assert_done(stat("secret", &after));
    assert_memory_equal(&before, &after, sizeof before);
}

static void a_directory_moved_out_is_out_of_reach(unused_state)
{
    host_write("host/directory/file", "text");
    scoped_client struct client client = {0};
    client_start(&client, CONFIG(SHARE()));
    uint64_t directory = client_find(&client, "directory");
    uint64_t file = client_find(&client, "directory/file");
    assert_done(rename("host/directory", "away"));
    assert_done(symlink("../away", "host/directory"));
    assert_int_equal(client_lookup(&client, directory, "file"), ESTALE);
    assert_int_equal(client_create(&client, directory, "new"), ESTALE);
    assert_int_equal(client_send(&client, FUSE_READDIR, directory, fuse_read_in, .size = 4096),
                     ESTALE);
    for (int attempt = 0; attempt < 2; attempt++)
        assert_int_equal(client_open(&client, file, O_RDONLY), ESTALE);
}

static void only_plain_files_are_made_or_opened(unused_state)
{
    host_write("host/file", "text");
    assert_done(mkfifo("host/fifo", 0600));
    scoped_client struct client client = {0};
    client_start(&client, CONFIG(SHARE()));
    assert_int_equal(client_open(&client, client_find(&client, "fifo"), O_RDONLY), EINVAL);
    uint64_t file = client_find(&client, "file");
    assert_done(rename("host/fifo", "host/file"));
    assert_int_equal(client_open(&client, file, O_RDONLY), ESTALE);

    struct fuse_mknod_in device = {.mode = S_IFCHR | 0600};
    assert_int_equal(
        client_call(&client, FUSE_MKNOD, client.root, &device, sizeof device, "device", NULL),
        EPERM);
    assert_int_equal(client_rename(&client, client.root, "file", client.root, "x", RENAME_WHITEOUT),
                     EINVAL);

    struct stat status;
    assert_done(client_create(&client, client.root, "program"));
    assert_done(stat("host/program", &status));
    assert_int_equal(status.st_mode, S_IFREG | 0666);
    assert_done(client_chmod(&client, client_find(&client, "program"), 06755));
    assert_done(stat("host/program", &status));
    assert_int_equal(status.st_mode, S_IFREG | 0755);
}

static int set_attribute(struct client *client, uint64_t node, const char *name)
{
    struct fuse_setxattr_in in = {.size = 1};
    return client_call(client, FUSE_SETXATTR, node, &in, FUSE_COMPAT_SETXATTR_IN_SIZE, name, "y");
}

static void only_user_attributes_are_set(unused_state)
{
    host_write("host/file", "text");
    scoped_client struct client client = {0};
    client_start(&client, CONFIG(SHARE()));
    uint64_t file = client_find(&client, "file");
    const char *names[] = {"security.capability", "trusted.x", "system.posix_acl_access", "user"};
    for (size_t i = 0; i < ARRAY_LENGTH(names); i++)
        assert_int_equal(set_attribute(&client, file, names[i]), EOPNOTSUPP);
}

static void expect_read_only(enum fs_share_mode mode)
{
    scoped_client struct client client = {0};
    client_start(&client, CONFIG(SHARE(.mode = mode)));
    uint64_t root = client.root;
    uint64_t file = client_find(&client, "file");
    assert_int_equal(client_open(&client, file, O_WRONLY), EROFS);
    assert_int_equal(client_open(&client, file, O_RDONLY | O_TRUNC), EROFS);
    assert_int_equal(client_open(&client, file, O_RDONLY), mode == FS_SHARE_BRANCH ? ENOSYS : 0);
    assert_int_equal(client_write(&client, file, "x"), EROFS);
    assert_int_equal(
        client_send(&client, FUSE_FALLOCATE, file, fuse_fallocate_in, .fh = file, .length = 99),
        EROFS);
    assert_int_equal(client_chmod(&client, file, 0), EROFS);
    assert_int_equal(client_chmod(&client, root, 0), EROFS);
    assert_int_equal(set_attribute(&client, file, "user.x"), EROFS);
    assert_int_equal(client_create(&client, root, "new"), EROFS);
    assert_int_equal(client_mkdir(&client, root, "new"), EROFS);
    assert_int_equal(client_link(&client, file, root, "new"), EROFS);
    assert_int_equal(client_rename(&client, root, "file", root, "new", 0), EROFS);
    assert_int_equal(client_unlink(&client, root, "file"), EROFS);
    assert_done(client_read(&client, file));
    assert_string_equal(client.reply.bytes, "text");
}

static void read_only_is_enforced(unused_state)
{
    host_write("host/file", "text");
    expect_read_only(FS_SHARE_READ_ONLY);
    expect_read_only(FS_SHARE_BRANCH);
}

static void shares_are_kept_apart(unused_state)
{
    host_write("host/file", "text");
    host_write("other/file", "text");
    struct fs_share shares[] = {*SHARE(), {.name = "other", .host_path = "other"}};
    scoped_client struct client client = {0};
    client_start(&client, &(struct fs_server_config){.shares = shares, .share_count = 2});
    assert_done(client_lookup(&client, FUSE_ROOT_ID, "other"));
    uint64_t other = client.reply.entry.nodeid;
    assert_true(client_lists(&client, FUSE_ROOT_ID, "other"));
    assert_int_equal(client_rename(&client, client.root, "file", other, "new", 0), EXDEV);
    assert_int_equal(client_link(&client, client_find(&client, "file"), other, "new"), EXDEV);
    assert_int_equal(client_rename(&client, client.root, "file", FUSE_ROOT_ID, "new", 0), EXDEV);
    assert_int_equal(client_mkdir(&client, FUSE_ROOT_ID, "new"), EROFS);
}

static void the_owner_of_the_root_owns_everything(unused_state)
{
    host_write("host/file", "text");
    scoped_client struct client client = {0};
    client_start(&client, CONFIG(SHARE()));
    assert_done(client_send(&client, FUSE_SETATTR, FUSE_ROOT_ID, fuse_setattr_in,
                            .valid = FATTR_UID | FATTR_GID, .uid = 1234, .gid = 56));
    client_save_and_load(&client, CONFIG(SHARE()));
    assert_done(client_send(&client, FUSE_SETATTR, client_find(&client, "file"), fuse_setattr_in,
                            .valid = FATTR_UID, .uid = 99));
    assert_int_equal(client.reply.attributes.attr.uid, 1234);
    assert_int_equal(client.reply.attributes.attr.gid, 56);
    struct stat status;
    assert_done(stat("host/file", &status));
    assert_int_equal(status.st_uid, getuid());
}

static void bad_nodes_and_handles_are_refused(unused_state)
{
    host_write("host/file", "text");
    scoped_client struct client client = {0};
    client_start(&client, CONFIG(SHARE()));
    uint64_t file = client_find(&client, "file");
    assert_int_equal(client_read(&client, file), EBADF);
    assert_int_equal(client_read(&client, file + 1), ESTALE);
    assert_done(client_open(&client, file, O_RDONLY));
    assert_int_equal(client_send(&client, FUSE_READ, file, fuse_read_in, .fh = 999), EBADF);
    assert_int_equal(client_send(&client, FUSE_READ, file, fuse_read_in, .fh = file, .size = ~0U),
                     EINVAL);
    assert_int_equal(client_send(&client, FUSE_WRITE, file, fuse_write_in, .fh = file, .size = 9),
                     EINVAL);

    assert_done(client_send(&client, FUSE_FORGET, file, fuse_forget_in, .nlookup = UINT64_MAX));
    assert_done(client_send(&client, FUSE_FORGET, client.root, fuse_forget_in, .nlookup = 99));
    assert_done(client_read(&client, file));
    assert_done(client_send(&client, FUSE_RELEASE, file, fuse_release_in, .fh = file));
    assert_int_equal(client_read(&client, file), ESTALE);
    assert_int_not_equal(client_find(&client, "file"), file);

    fs_server_reset(client.server);
    assert_int_equal(client_lookup(&client, client.root, "file"), EIO);
}

/* Each buffer is allocated at its exact size, so that the sanitizer sees any overrun. */
static size_t send_exactly(struct client *client, const void *bytes, size_t size, size_t room)
{
    scoped_free char *in = memcpy(allocate(size + !size, 1), bytes, size);
    scoped_free char *out = allocate(room + !room, 1);
    struct iovec in_parts[] = {{in, size / 2}, {in + size / 2, size - size / 2}};
    struct iovec out_parts[] = {{out, room / 3}, {out + room / 3, room - room / 3}};
    size_t used = fs_server_handle(client->server, &(struct vectors){in_parts, 2, size},
                                   &(struct vectors){out_parts, 2, room});
    assert_true(used <= room);
    return used;
}

static void short_buffers_change_nothing(unused_state)
{
    scoped_client struct client client = {0};
    client_start(&client, CONFIG(SHARE()));
    struct {
        struct fuse_in_header header;
        struct fuse_mkdir_in in;
        char name[8];
    } request = {{.opcode = FUSE_MKDIR, .nodeid = client.root}, {.mode = 0700}, "1234567"};
    size_t needed = sizeof(struct fuse_out_header) + sizeof(struct fuse_entry_out);
    for (size_t size = 0; size < sizeof request; size++)
        send_exactly(&client, &request, size, needed);
    for (size_t room = 0; room < needed; room++)
        send_exactly(&client, &request, sizeof request, room);
    assert_false(files_exist("host/1234567"));
    assert_int_equal(send_exactly(&client, &request, sizeof request, needed), needed);
}

static uint64_t random_word(const uint64_t *nodes, size_t count)
{
    const uint64_t words[] = {0, 0, 1, 2, 0755, 4096, 'a', 'b', 'a' | 'b' << 16, ~UINT64_C(0)};
    return random() % 3 ? words[random() % ARRAY_LENGTH(words)] : nodes[random() % count];
}

static void random_requests_do_no_harm(unused_state)
{
    host_write("secret", "outside");
    host_write("host/a/b", "text");
    host_write("host/kept", "protected");
    const struct fs_server_config *config =
        CONFIG(SHARE(.rules.protect = TEXTS("kept")), .node_limit = 6);
    scoped_client struct client client = {0};
    srandom(1);
    for (int round = 0; round < 60; round++) {
        client_start(&client, config);
        uint64_t nodes[] = {client.root, client_find(&client, "kept"), FUSE_ROOT_ID, 3, 4, 5, 6};
        for (int i = 0; i < 1000; i++) {
            struct {
                struct fuse_in_header header;
                uint64_t words[12];
            } request = {.header.opcode = random() % 52};
            request.header.nodeid = nodes[random() % ARRAY_LENGTH(nodes)];
            for (size_t word = 0; word < ARRAY_LENGTH(request.words); word++)
                request.words[word] = random_word(nodes, ARRAY_LENGTH(nodes));
            if (request.header.opcode == FUSE_MKDIR)
                request.words[0] |= S_IRWXU;
            /* These would end the session, fill the disk, or lock us out of the share. */
            uint32_t opcode = request.header.opcode;
            if (opcode != FUSE_DESTROY && opcode != FUSE_FALLOCATE && opcode != FUSE_SYNCFS &&
                !(opcode == FUSE_SETATTR && (request.words[0] & FATTR_MODE)))
                send_exactly(&client, &request, sizeof request - random() % 64, random() % 600);
        }
        client_save_and_load(&client, config);
    }
    host_expect("secret", "outside");
    host_expect("host/kept", "protected");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(names_cannot_leave_the_share),
        scratch_test(symbolic_links_are_never_followed),
        scratch_test(a_directory_moved_out_is_out_of_reach),
        scratch_test(only_plain_files_are_made_or_opened),
        scratch_test(only_user_attributes_are_set),
        scratch_test(read_only_is_enforced),
        scratch_test(shares_are_kept_apart),
        scratch_test(the_owner_of_the_root_owns_everything),
        scratch_test(bad_nodes_and_handles_are_refused),
        scratch_test(short_buffers_change_nothing),
        scratch_test(random_requests_do_no_harm),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
