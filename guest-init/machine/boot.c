#include "guest-init/machine/boot.h"

#include <errno.h>
#include <fcntl.h>
#include <net/if.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "guest-init/branch/branch.h"
#include "guest-init/machine/volumes.h"
#include "guest-init/system/image.h"
#include "guest-init/system/system.h"
#include "vmm/base/cleanup.h"

#define IMAGE_DEVICE "/dev/vda"

enum {
    NO_PRIVILEGES = MS_NOSUID | MS_NODEV,
    NO_PROGRAMS = NO_PRIVILEGES | MS_NOEXEC,
};

struct filesystem {
    const char *source;
    const char *path;
    const char *type;
    unsigned long flags;
    const char *options;
};

static bool mount_filesystem(const struct filesystem *filesystem, struct error *error)
{
    if (!system_make_directories(filesystem->path, error))
        return false;
    return mount(filesystem->source, filesystem->path, filesystem->type, filesystem->flags,
                 filesystem->options) == 0 ||
           failure_errno(error, "cannot mount %s on %s", filesystem->source, filesystem->path);
}

static bool mount_image(struct error *error)
{
    static const struct filesystem erofs = {IMAGE_DEVICE, "/image", "erofs", MS_RDONLY | MS_SILENT,
                                            NULL};
    static const struct filesystem ext4 = {IMAGE_DEVICE, "/image", "ext4", MS_RDONLY | MS_SILENT,
                                           "noload"};
    if (mount_filesystem(&erofs, error) || mount_filesystem(&ext4, error))
        return true;
    errno = error->code;
    return failure_errno(error, "the image is damaged, or is neither erofs nor ext4");
}

static bool assemble_root(struct error *error)
{
    static const struct filesystem devices = {"devtmpfs", "/dev", "devtmpfs", MS_NOSUID, NULL};
    static const struct filesystem disk = {"/dev/vdb", "/disk", "ext4", MS_NOATIME,
                                           "noinit_itable,discard"};
    /* Without redirect_dir, renaming one of the image's directories fails. */
    static const struct filesystem root = {
        "overlay", "/root", "overlay", MS_NOATIME,
        "lowerdir=/image,upperdir=/disk/upper,workdir=/disk/work,redirect_dir=on,xino=auto"};
    return mount_filesystem(&devices, error) && mount_image(error) &&
           mount_filesystem(&disk, error) && system_make_directories("/disk/upper", error) &&
           system_make_directories("/disk/work", error) && mount_filesystem(&root, error);
}

/* These stay in the initramfs: still in our namespace, as binding requires, but covered. */
static bool mount_hidden(int *hidden, struct error *error)
{
    static const struct filesystem filesystems[] = {
        {INIT_TAG_LIVE, "/" INIT_TAG_LIVE, "virtiofs", NO_PRIVILEGES, NULL},
        {INIT_TAG_BASE, "/" INIT_TAG_BASE, "virtiofs", NO_PRIVILEGES, NULL},
        {"/dev/vdc", "/" BRANCH_DISK, "ext4", MS_NOATIME, "noinit_itable,discard"},
    };
    for (size_t index = 0; index < ARRAY_LENGTH(filesystems); index++) {
        if (!mount_filesystem(&filesystems[index], error))
            return false;
        /* Asking waits for the FUSE handshake, which then need not be repeated by every clone. */
        struct stat status;
        if (stat(filesystems[index].path, &status) < 0)
            return failure_errno(error, "%s does not answer", filesystems[index].path);
    }
    *hidden = open("/", O_PATH | O_DIRECTORY | O_CLOEXEC);
    return (*hidden >= 0 || failure_errno(error, "cannot open the initramfs")) &&
           system_make_directories("/" BRANCH_MERGED, error);
}

/* The kernel refuses user namespaces under a plain chroot, so the root moves on top of the old. */
static bool switch_root(struct error *error)
{
    return (chdir("/root") == 0 && mount(".", "/", NULL, MS_MOVE, NULL) == 0 && chroot(".") == 0 &&
            chdir("/") == 0) ||
           failure_errno(error, "cannot switch to the image");
}

static bool mount_kernel_filesystems(struct error *error)
{
    static const struct filesystem filesystems[] = {
        {"proc", "/proc", "proc", NO_PROGRAMS, NULL},
        {"sysfs", "/sys", "sysfs", NO_PROGRAMS, NULL},
        {"cgroup2", "/sys/fs/cgroup", "cgroup2", NO_PROGRAMS, NULL},
        {"devtmpfs", "/dev", "devtmpfs", MS_NOSUID, NULL},
        {"devpts", "/dev/pts", "devpts", MS_NOSUID | MS_NOEXEC, "gid=5,mode=620,ptmxmode=666"},
        {"tmpfs", "/dev/shm", "tmpfs", NO_PRIVILEGES, "mode=1777"},
        {"mqueue", "/dev/mqueue", "mqueue", NO_PROGRAMS, NULL},
    };
    for (size_t index = 0; index < ARRAY_LENGTH(filesystems); index++) {
        if (!mount_filesystem(&filesystems[index], error))
            return false;
    }
    return true;
}

/* An OCI image may have prepared directories in /run for its daemons, which Docker leaves there. */
static bool mount_runtime_directories(const struct image_defaults *image, struct error *error)
{
    static const struct filesystem whole = {"tmpfs", "/run", "tmpfs", NO_PRIVILEGES, "mode=755"};
    static const struct filesystem ours = {"tmpfs", "/run/cordon", "tmpfs", NO_PRIVILEGES,
                                           "mode=755"};
    static const struct filesystem locks = {"tmpfs", "/run/lock", "tmpfs", NO_PRIVILEGES,
                                            "mode=1777"};
    if (!image_defaults_exist(image))
        return mount_filesystem(&whole, error);
    return mount_filesystem(&ours, error) && mount_filesystem(&locks, error);
}

static bool make_customary_files(struct error *error)
{
    static const char *const links[][2] = {
        {"/proc/self/fd", "/dev/fd"},
        {"/proc/self/fd/0", "/dev/stdin"},
        {"/proc/self/fd/1", "/dev/stdout"},
        {"/proc/self/fd/2", "/dev/stderr"},
    };
    static const char *const public_directories[] = {"/tmp", "/run/lock"};
    static const char *const public_devices[] = {"/dev/fuse", "/dev/net/tun"};
    for (size_t index = 0; index < ARRAY_LENGTH(links); index++) {
        if (symlink(links[index][0], links[index][1]) < 0)
            return failure_errno(error, "cannot create %s", links[index][1]);
    }
    for (size_t index = 0; index < ARRAY_LENGTH(public_directories); index++) {
        if (mkdir(public_directories[index], 0) == 0)
            chmod(public_directories[index], 01777);
    }
    for (size_t index = 0; index < ARRAY_LENGTH(public_devices); index++)
        chmod(public_devices[index], 0666);
    /* Nearly every sandbox needs it, and creating it here keeps the disk out of their start. */
    return system_make_directories("/workspace", error);
}

/*
 * In the image's own file, and not through a variable, which sudo and older versions of git would
 * ignore. Shared files belong to one user, whichever user runs git. No failure here is fatal.
 */
static void configure_git_in(const char *folder)
{
    scoped_free char *path = text_format("%s/gitconfig", folder);
    struct error ignored;
    system_make_directories(folder, &ignored);
    system_append_once(path, "[safe]\n\tdirectory = *\n");
    system_append_once(path, "[include]\n\tpath = /run/cordon/gitconfig\n");
}

static void configure_git(void)
{
    configure_git_in("/etc");
    /* One that was built from source looks under its own prefix. */
    if (access("/usr/local/bin/git", X_OK) == 0)
        configure_git_in("/usr/local/etc");
}

static bool set_limits(struct error *error)
{
    static const char *const settings[][2] = {
        /* File watchers and language runtimes outgrow the defaults of a small machine. */
        {"/proc/sys/fs/inotify/max_user_watches", "524288"},
        {"/proc/sys/fs/inotify/max_user_instances", "1024"},
        {"/proc/sys/fs/file-max", "2097152"},
        {"/proc/sys/vm/max_map_count", "1048576"},
        /* It would wake an idle guest twice a second, and moving a page unshares it. */
        {"/proc/sys/vm/compaction_proactiveness", "0"},
        /* An ordinary user may ping, and serve on port 80. */
        {"/proc/sys/net/ipv4/ping_group_range", "0 2147483647"},
        {"/proc/sys/net/ipv4/ip_unprivileged_port_start", "0"},
    };
    for (size_t index = 0; index < ARRAY_LENGTH(settings); index++) {
        if (!system_write(AT_FDCWD, settings[index][0], settings[index][1], error))
            return false;
    }
    struct rlimit files = {.rlim_cur = 65536, .rlim_max = 1048576};
    return setrlimit(RLIMIT_NOFILE, &files) == 0 ||
           failure_errno(error, "cannot raise the limit on open files");
}

/* Each read of a share is a round trip to the host, so it asks for all that a request can hold. */
static bool widen_read_ahead(int hidden, const char *tag, struct error *error)
{
    struct stat status;
    if (fstatat(hidden, tag, &status, 0) < 0)
        return failure_errno(error, "%s does not answer", tag);
    scoped_free char *path = text_format("/sys/class/bdi/%u:%u/read_ahead_kb", major(status.st_dev),
                                         minor(status.st_dev));
    return system_write(AT_FDCWD, path, "1024", error);
}

static bool raise_loopback(struct error *error)
{
    struct ifreq request = {.ifr_name = "lo", .ifr_flags = IFF_UP | IFF_LOOPBACK | IFF_RUNNING};
    scoped_fd int control = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    return (control >= 0 && ioctl(control, SIOCSIFFLAGS, &request) == 0) ||
           failure_errno(error, "cannot bring the loopback interface up");
}

bool boot_machine(int *hidden, struct error *error)
{
    umask(022);
    if (!assemble_root(error))
        return false;
    volumes_mount("/disk", "/root");
    scoped_image_defaults struct image_defaults image = {0};
    if (!image_defaults_read(IMAGE_DEVICE, &image, error) || !mount_hidden(hidden, error) ||
        !switch_root(error))
        return false;
    configure_git();
    return mount_kernel_filesystems(error) && mount_runtime_directories(&image, error) &&
           make_customary_files(error) && image_adopt(&image, error) && set_limits(error) &&
           widen_read_ahead(*hidden, INIT_TAG_LIVE, error) &&
           widen_read_ahead(*hidden, INIT_TAG_BASE, error) && raise_loopback(error);
}
