#include "tests/unit/devices/fs/client.h"

#include <libgen.h>
#include <stdlib.h>

#include "vmm/base/files.h"
#include "vmm/host/project/pin.h"
#include "vmm/shared/packs/roots.h"

void client_stop(struct client *client)
{
    if (client->server)
        fs_server_destroy(take_pointer(&client->server));
}

static void replace_server(struct client *client, const struct fs_server_config *config)
{
    struct error error;
    client_stop(client);
    assert_succeeds(client->server = fs_server_create(config, &error));
}

void client_start(struct client *client, const struct fs_server_config *config)
{
    struct error error;
    assert_succeeds(files_make_directories("host", &error));
    replace_server(client, config);
    assert_done(client_send(client, FUSE_INIT, 0, fuse_init_in, .major = 7, .minor = 41));
    if (config->share_count > 0) {
        assert_done(client_lookup(client, FUSE_ROOT_ID, config->shares[0].name));
        client->root = client->reply.entry.nodeid;
    }
}

bool client_load(struct client *client, const struct fs_server_config *config,
                 const struct wire_writer *state)
{
    struct error error;
    struct wire_reader reader = wire_reader_of(state->data, state->size);
    replace_server(client, config);
    return fs_server_restore(client->server, &reader, &error) && wire_finished(&reader);
}

void client_save_and_load(struct client *client, const struct fs_server_config *config)
{
    scoped_writer struct wire_writer state = {0};
    fs_server_save(client->server, &state);
    assert_true(client_load(client, config, &state));
}

int client_call(struct client *client, uint32_t opcode, uint64_t node, const void *fixed,
                size_t fixed_size, const char *first_text, const char *second_text)
{
    struct fuse_in_header header = {.opcode = opcode, .nodeid = node, .unique = 7, .pid = 2};
    struct iovec in[] = {
        {&header, sizeof header},
        {(void *)(fixed ? fixed : ""), fixed_size},
        {(void *)(first_text ? first_text : ""), first_text ? strlen(first_text) + 1 : 0},
        {(void *)(second_text ? second_text : ""), second_text ? strlen(second_text) + 1 : 0},
    };
    header.len = sizeof header + in[1].iov_len + in[2].iov_len + in[3].iov_len;
    struct fuse_out_header answer = {0};
    struct iovec out[] = {{&answer, sizeof answer}, {&client->reply, sizeof client->reply - 1}};
    struct vectors request = {in, ARRAY_LENGTH(in), header.len};
    struct vectors reply = {out, ARRAY_LENGTH(out), out[0].iov_len + out[1].iov_len};

    size_t size = fs_server_handle(client->server, &request, &reply);
    if (size == FS_NO_ANSWER_YET)
        return EINPROGRESS;
    assert_int_equal(size, answer.len);
    client->size = size > 0 ? size - sizeof answer : 0;
    client->reply.bytes[client->size] = '\0';
    assert_true(answer.error <= 0 && (answer.error == 0 || client->size == 0));
    return -answer.error;
}

int client_lookup(struct client *client, uint64_t parent, const char *name)
{
    return client_call(client, FUSE_LOOKUP, parent, NULL, 0, name, NULL);
}

int client_create(struct client *client, uint64_t parent, const char *name)
{
    struct fuse_create_in in = {.flags = O_RDWR, .mode = S_IFREG | 06666};
    return client_call(client, FUSE_CREATE, parent, &in, sizeof in, name, NULL);
}

int client_mkdir(struct client *client, uint64_t parent, const char *name)
{
    struct fuse_mkdir_in in = {.mode = 0755};
    return client_call(client, FUSE_MKDIR, parent, &in, sizeof in, name, NULL);
}

int client_symlink(struct client *client, uint64_t parent, const char *name, const char *target)
{
    return client_call(client, FUSE_SYMLINK, parent, NULL, 0, name, target);
}

int client_link(struct client *client, uint64_t node, uint64_t parent, const char *name)
{
    struct fuse_link_in in = {.oldnodeid = node};
    return client_call(client, FUSE_LINK, parent, &in, sizeof in, name, NULL);
}

int client_unlink(struct client *client, uint64_t parent, const char *name)
{
    return client_call(client, FUSE_UNLINK, parent, NULL, 0, name, NULL);
}

int client_rename(struct client *client, uint64_t parent, const char *name, uint64_t new_parent,
                  const char *new_name, uint32_t flags)
{
    struct fuse_rename2_in in = {.newdir = new_parent, .flags = flags};
    return client_call(client, FUSE_RENAME2, parent, &in, sizeof in, name, new_name);
}

int client_open(struct client *client, uint64_t node, uint32_t flags)
{
    return client_send(client, FUSE_OPEN, node, fuse_open_in, .flags = flags);
}

int client_read(struct client *client, uint64_t node)
{
    return client_send(client, FUSE_READ, node, fuse_read_in, .fh = node, .size = 4096);
}

int client_write(struct client *client, uint64_t node, const char *text)
{
    struct fuse_write_in in = {.fh = node, .size = strlen(text)};
    return client_call(client, FUSE_WRITE, node, &in, sizeof in, text, NULL);
}

int client_chmod(struct client *client, uint64_t node, uint32_t mode)
{
    return client_send(client, FUSE_SETATTR, node, fuse_setattr_in, .valid = FATTR_MODE,
                       .mode = mode);
}

uint64_t client_find(struct client *client, const char *path)
{
    scoped_free char *names = text_copy(path);
    uint64_t node = client->root;
    for (char *rest = names; rest; node = client->reply.entry.nodeid)
        assert_done(client_lookup(client, node, strsep(&rest, "/")));
    return node;
}

bool client_lists(struct client *client, uint64_t directory, const char *name)
{
    assert_done(client_send(client, FUSE_READDIRPLUS, directory, fuse_read_in, .size = 4096));
    for (size_t at = 0; at < client->size;) {
        const struct fuse_direntplus *entry = (const void *)(client->reply.bytes + at);
        if (entry->dirent.namelen == strlen(name) &&
            memcmp(entry->dirent.name, name, strlen(name)) == 0)
            return true;
        at += FUSE_DIRENTPLUS_SIZE(entry);
    }
    return false;
}

void host_write(const char *path, const char *text)
{
    struct error error;
    scoped_free char *copy = text_copy(path);
    assert_succeeds(files_make_directories(dirname(copy), &error));
    scoped_fd int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644);
    assert_int_equal(write(fd, text, strlen(text)), strlen(text));
}

void host_expect(const char *path, const char *text)
{
    struct error error;
    scoped_writer struct wire_writer contents = {0};
    assert_succeeds(files_read(path, 4096, &contents, &error));
    assert_string_equal((const char *)contents.data, text);
}

void host_pin(void)
{
    struct error error;
    assert_succeeds(files_make_directories("pinned", &error));
    scoped(packs_cleanup) struct packs *packs = packs_open("pinned", &error);
    scoped(packer_cleanup) struct packer *packer = packer_create(packs);
    scoped(path_rules_cleanup) struct path_rules *none =
        path_rules_create(&(struct path_rule_lists){0}, &error);
    scoped_free char *directory = realpath("host", NULL);
    const struct pin_request request = {.directory = directory, .rules = none};
    struct roots roots = {0};
    assert_succeeds(pin_project(packer, &request, &roots.lower, &error));
    roots.base = roots.lower;
    assert_succeeds(roots_write(packs, &roots, DURABILITY_PROCESS, &error));
}
