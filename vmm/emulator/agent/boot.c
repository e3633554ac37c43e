#include "vmm/emulator/agent/boot.h"

#include <fcntl.h>
#include <net/if.h>
#include <poll.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/files.h"
#include "vmm/base/io.h"
#include "vmm/emulator/agent/trimmer.h"
#include "vmm/emulator/protocol.h"

#define NEW_ROOT "/outside"
#define CACHED_ROOT "/cached"

static bool load_modules(struct error *error)
{
    scoped_text_list struct text_list names = {0};
    if (!files_list("/modules", &names, error))
        return false;
    for (size_t index = 0; index < names.count; index++) {
        scoped_free char *path = text_format("/modules/%s", names.items[index]);
        scoped_fd int module = open(path, O_RDONLY | O_CLOEXEC);
        if (module < 0 || syscall(SYS_finit_module, module, "", 0) < 0)
            return failure_errno(error, "cannot load %s", path);
    }
    return true;
}

static bool mount_filesystems(struct error *error)
{
    static const struct {
        const char *source, *target, *type, *options;
    } mounts[] = {
        {EMULATOR_ROOT_TAG, NEW_ROOT, "virtiofs", NULL},
        {EMULATOR_CACHED_TAG, CACHED_ROOT, "virtiofs", NULL},
        {"proc", NEW_ROOT "/proc", "proc", NULL},
        {"sysfs", NEW_ROOT "/sys", "sysfs", NULL},
        {"cgroup2", NEW_ROOT "/sys/fs/cgroup", "cgroup2", NULL},
        {"devtmpfs", NEW_ROOT "/dev", "devtmpfs", NULL},
        {"devpts", NEW_ROOT "/dev/pts", "devpts", "ptmxmode=0666"},
        {"tmpfs", NEW_ROOT "/dev/shm", "tmpfs", "size=90%"},
    };
    for (size_t index = 0; index < ARRAY_LENGTH(mounts); index++) {
        if (!files_make_directories(mounts[index].target, error))
            return false;
        if (mount(mounts[index].source, mounts[index].target, mounts[index].type, 0,
                  mounts[index].options) < 0)
            return failure_errno(error, "cannot mount %s", mounts[index].target);
    }
    return true;
}

/* The port appears, and then connects, a moment after its driver starts. */
static int open_port(void)
{
    int port;
    while ((port = open(NEW_ROOT "/dev/vport0p1", O_RDWR | O_CLOEXEC)) < 0)
        poll(NULL, 0, 10);
    while (io_wait(port, POLLHUP, 0))
        poll(NULL, 0, 10);
    return port;
}

static bool cache_folder(const char *path, struct error *error)
{
    scoped_free char *source = text_format(CACHED_ROOT "%s", path);
    scoped_free char *target = text_format(NEW_ROOT "%s", path);
    return files_make_directories(target, error) &&
           (mount(source, target, NULL, MS_BIND, NULL) == 0 ||
            failure_errno(error, "cannot mount %s", path));
}

static bool apply_setup(int port, uint64_t *share_limit, struct error *error)
{
    scoped_writer struct wire_writer buffer = {0};
    struct wire_reader setup;
    if (!frame_send(port, EMULATOR_HELLO, NULL, error) ||
        !protocol_receive(port, EMULATOR_SETUP, -1, &buffer, &setup, error))
        return false;
    const char *name = wire_get_text(&setup);
    scoped_text_list struct text_list folders = {0};
    wire_get_text_list(&setup, &folders);
    *share_limit = wire_get_u64(&setup);
    for (size_t index = 0; index < folders.count; index++) {
        if (!cache_folder(folders.items[index], error))
            return false;
    }
    if (wire_get_u8(&setup) &&
        mount(NEW_ROOT "/dev/vda", NEW_ROOT "/usr", "erofs", MS_RDONLY, NULL) < 0)
        return failure_errno(error, "cannot mount the host's own /usr");
    return sethostname(name, strlen(name)) == 0 || failure_errno(error, "cannot set the host name");
}

/* The kernel refuses user namespaces under a plain chroot, so the mount itself moves to the top. */
static bool switch_root(struct error *error)
{
    return (chdir(NEW_ROOT) == 0 && mount(".", "/", NULL, MS_MOVE, NULL) == 0 &&
            chroot(".") == 0) ||
           failure_errno(error, "cannot enter the shared root");
}

static bool prepare_devices(struct error *error)
{
    static const char *const links[][2] = {
        {"/proc/self/fd", "/dev/fd"},
        {"fd/0", "/dev/stdin"},
        {"fd/1", "/dev/stdout"},
        {"fd/2", "/dev/stderr"},
    };
    for (size_t index = 0; index < ARRAY_LENGTH(links); index++) {
        if (symlink(links[index][0], links[index][1]) < 0)
            return failure_errno(error, "cannot create %s", links[index][1]);
    }
    return chmod("/dev/kvm", 0666) == 0 || failure_errno(error, "cannot use /dev/kvm");
}

static bool start_loopback(struct error *error)
{
    struct ifreq interface = {.ifr_name = "lo", .ifr_flags = IFF_UP};
    scoped_fd int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    return (fd >= 0 && ioctl(fd, SIOCSIFFLAGS, &interface) == 0) ||
           failure_errno(error, "cannot start the loopback interface");
}

static bool raise_descriptor_limit(struct error *error)
{
    const struct rlimit limit = {.rlim_cur = 1 << 16, .rlim_max = 1 << 20};
    return setrlimit(RLIMIT_NOFILE, &limit) == 0 ||
           failure_errno(error, "cannot raise the descriptor limit");
}

int boot_host(struct error *error)
{
    if (!load_modules(error) || !mount_filesystems(error))
        return -1;
    scoped_fd int port = open_port();
    uint64_t share_limit = 0;
    bool ready = apply_setup(port, &share_limit, error) && switch_root(error) &&
                 prepare_devices(error) && start_loopback(error) && raise_descriptor_limit(error) &&
                 trimmer_start(share_limit, error);
    protocol_send_reply(port, ready ? NULL : error);
    return ready ? take_fd(&port) : -1;
}
