/*
 * Mounts the file server through /dev/fuse, so that it can be tested without a guest. It needs
 * the right to mount: run it as root, or under `unshare -Urm`. It then drops its capabilities,
 * and meets file modes as an ordinary user does.
 *
 * It prints a line when it is ready, serves until its input ends, and answers each byte of input
 * with a line:
 *   c   the requests since the last `c`, as OPCODE=COUNT
 *   r   saves the session, and restores it in a new process image
 */
#include <errno.h>
#include <fcntl.h>
#include <getopt.h>
#include <linux/capability.h>
#include <linux/fuse.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "devices/fs/server.h"
#include "vmm/base/files.h"
#include "vmm/base/io.h"
#include "vmm/host/project/pin.h"
#include "vmm/shared/packs/roots.h"

enum {
    BUFFER_SIZE = (1 << 20) + 4096,
    OPCODE_LIMIT = 64,
    STATE_LIMIT = 1 << 30,
    /* Where a new process image finds them. */
    DEVICE_FD = 100,
    STATE_FD = 101,
};

static const char usage[] =
    "usage: fuse-mount [--hide DIR] [--node-limit N] [--cache MILLISECONDS] SHARE... MOUNTPOINT\n"
    "SHARE: --rw|--ro|--branch NAME=DIR [--deny|--protect|--unprotect GLOB]... [--baseline FILE]\n"
    "       [--pinned DIR], into which the share is pinned unless that exists";

struct mounting {
    char **arguments;
    const char *mount_point;
    struct fs_share shares[FS_SHARE_LIMIT];
    struct fs_server_config config;
    struct fs_server *server;
    unsigned long counts[OPCODE_LIMIT];
    uint8_t request[BUFFER_SIZE], reply[BUFFER_SIZE];
};

static bool add_share(struct mounting *mounting, enum fs_share_mode mode, const char *argument)
{
    const char *equals = strchr(argument, '=');
    if (!equals || mounting->config.share_count == FS_SHARE_LIMIT)
        return false;
    mounting->shares[mounting->config.share_count++] = (struct fs_share){
        .name = text_format("%.*s", (int)(equals - argument), argument),
        .host_path = equals + 1,
        .mode = mode,
    };
    return true;
}

static bool apply_share_option(struct fs_share *share, int option, const char *argument)
{
    if (option == 'd')
        text_list_add(&share->rules.deny, argument);
    else if (option == 'p')
        text_list_add(&share->rules.protect, argument);
    else if (option == 'u')
        text_list_add(&share->rules.unprotect, argument);
    else if (option == 'j')
        share->baseline_path = argument;
    else if (option == 'i')
        share->pinned_path = argument;
    else
        return false;
    return true;
}

static bool apply_option(struct mounting *mounting, int option, const char *argument)
{
    struct fs_server_config *config = &mounting->config;
    switch (option) {
    case 'w':
        return add_share(mounting, FS_SHARE_READ_WRITE, argument);
    case 'r':
        return add_share(mounting, FS_SHARE_READ_ONLY, argument);
    case 'b':
        return add_share(mounting, FS_SHARE_BRANCH, argument);
    case 'h':
        text_list_add(&config->hidden_paths, argument);
        return true;
    case 'n':
        config->node_limit = strtoul(argument, NULL, 10);
        return true;
    case 'c':
        config->live_cache_milliseconds = strtoul(argument, NULL, 10);
        return true;
    default:
        return config->share_count > 0 &&
               apply_share_option(&mounting->shares[config->share_count - 1], option, argument);
    }
}

static bool pin(const struct fs_share *share, struct error *error)
{
    if (!share->pinned_path || files_exist(share->pinned_path))
        return true;
    scoped(packs_cleanup) struct packs *packs = files_make_directories(share->pinned_path, error)
                                                    ? packs_open(share->pinned_path, error)
                                                    : NULL;
    scoped(path_rules_cleanup) struct path_rules *rules = path_rules_create(&share->rules, error);
    scoped_free char *directory = realpath(share->host_path, NULL);
    if (!packs || !rules || !directory)
        return failure(error, "cannot pin %s", share->host_path);
    scoped(packer_cleanup) struct packer *packer = packer_create(packs);
    const struct pin_request request = {.directory = directory, .rules = rules};
    struct roots roots = {0};
    if (!pin_project(packer, &request, &roots.lower, error))
        return false;
    roots.base = roots.lower;
    return roots_write(packs, &roots, DURABILITY_PROCESS, error);
}

static bool parse(struct mounting *mounting, int count, struct error *error)
{
    static const struct option options[] = {
        {"rw", required_argument, NULL, 'w'},       {"ro", required_argument, NULL, 'r'},
        {"branch", required_argument, NULL, 'b'},   {"deny", required_argument, NULL, 'd'},
        {"protect", required_argument, NULL, 'p'},  {"unprotect", required_argument, NULL, 'u'},
        {"baseline", required_argument, NULL, 'j'}, {"pinned", required_argument, NULL, 'i'},
        {"hide", required_argument, NULL, 'h'},     {"node-limit", required_argument, NULL, 'n'},
        {"cache", required_argument, NULL, 'c'},    {0},
    };
    mounting->config.shares = mounting->shares;
    for (int option; (option = getopt_long(count, mounting->arguments, "", options, NULL)) >= 0;) {
        if (!apply_option(mounting, option, optarg))
            return failure(error, "%s", usage);
    }
    for (size_t index = 0; index < mounting->config.share_count; index++) {
        if (!pin(&mounting->shares[index], error))
            return false;
    }
    mounting->mount_point = mounting->arguments[optind];
    return optind == count - 1 || failure(error, "%s", usage);
}

static bool mount_device(const char *mount_point, struct error *error)
{
    scoped_fd int fd = open("/dev/fuse", O_RDWR | O_NONBLOCK);
    if (fd < 0 || dup2(fd, DEVICE_FD) < 0)
        return failure_errno(error, "cannot open /dev/fuse");
    /* The last two are how a guest mounts virtio-fs. */
    scoped_free char *options =
        text_format("fd=%d,rootmode=40000,user_id=%u,group_id=%u,default_permissions,allow_other",
                    DEVICE_FD, getuid(), getgid());
    if (mount("cordon", mount_point, "fuse", MS_NOSUID | MS_NODEV, options) < 0)
        return failure_errno(error, "cannot mount on %s", mount_point);
    return true;
}

static bool drop_capabilities(struct error *error)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {0};
    return syscall(SYS_capset, &header, none) == 0 ||
           failure_errno(error, "cannot drop capabilities");
}

static bool restore(struct fs_server *server, struct error *error)
{
    scoped_writer struct wire_writer state = {0};
    scoped_free char *path = text_format("/proc/self/fd/%d", STATE_FD);
    if (!files_read(path, STATE_LIMIT, &state, error))
        return false;
    close(STATE_FD);
    struct wire_reader reader = wire_reader_of(state.data, state.size);
    return fs_server_restore(server, &reader, error);
}

static bool start_again(struct mounting *mounting, struct error *error)
{
    scoped_writer struct wire_writer state = {0};
    fs_server_save(mounting->server, &state);
    fs_server_destroy(take_pointer(&mounting->server));
    scoped_fd int fd = memfd_create("state", MFD_CLOEXEC);
    if (fd < 0 || dup2(fd, STATE_FD) < 0)
        return failure_errno(error, "cannot keep the state");
    if (!io_write(fd, state.data, state.size, error))
        return false;
    execv("/proc/self/exe", mounting->arguments);
    return failure_errno(error, "cannot start again");
}

/* Serves the requests that are waiting. False once the filesystem is unmounted. */
static bool serve_requests(struct mounting *mounting)
{
    ssize_t size;
    while ((size = read(DEVICE_FD, mounting->request, BUFFER_SIZE)) > 0) {
        struct fuse_in_header header;
        memcpy(&header, mounting->request, sizeof header);
        mounting->counts[header.opcode % OPCODE_LIMIT]++;
        struct vectors request = {&(struct iovec){mounting->request, size}, 1, size};
        struct vectors reply = {&(struct iovec){mounting->reply, BUFFER_SIZE}, 1, BUFFER_SIZE};
        size_t length = fs_server_handle(mounting->server, &request, &reply);
        /* ENOENT: the caller was killed. */
        if (length > 0 && write(DEVICE_FD, mounting->reply, length) < 0 && errno != ENOENT)
            perror("fuse-mount: a reply was refused");
    }
    return errno != ENODEV;
}

static void print_counts(struct mounting *mounting)
{
    for (int opcode = 0; opcode < OPCODE_LIMIT; opcode++) {
        if (mounting->counts[opcode] > 0)
            dprintf(STDOUT_FILENO, "%d=%lu ", opcode, mounting->counts[opcode]);
    }
    dprintf(STDOUT_FILENO, "\n");
    memset(mounting->counts, 0, sizeof mounting->counts);
}

static bool serve(struct mounting *mounting, struct error *error)
{
    struct pollfd sources[] = {{DEVICE_FD, POLLIN, 0}, {STDIN_FILENO, POLLIN, 0}};
    dprintf(STDOUT_FILENO, "ready\n");
    while (poll(sources, ARRAY_LENGTH(sources), -1) > 0 && serve_requests(mounting)) {
        char command = 0;
        if (sources[1].revents && read(STDIN_FILENO, &command, 1) <= 0)
            break;
        if (command == 'c')
            print_counts(mounting);
        if (command == 'r')
            return start_again(mounting, error);
    }
    return true;
}

static bool run(struct mounting *mounting, int count, struct error *error)
{
    bool restarted = fcntl(STATE_FD, F_GETFD) >= 0;
    if (!parse(mounting, count, error) ||
        (!restarted && !mount_device(mounting->mount_point, error)) || !drop_capabilities(error))
        return false;
    mounting->server = fs_server_create(&mounting->config, error);
    return mounting->server && (!restarted || restore(mounting->server, error)) &&
           serve(mounting, error);
}

int main(int count, char **arguments)
{
    static struct mounting mounting;
    struct error error;
    mounting.arguments = arguments;
    if (run(&mounting, count, &error))
        return 0;
    dprintf(STDERR_FILENO, "fuse-mount: %s\n", error.message);
    return 1;
}
