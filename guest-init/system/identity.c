#include "guest-init/system/identity.h"

#include <fcntl.h>
#include <linux/random.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "guest-init/system/system.h"
#include "vmm/base/cleanup.h"
#include "vmm/base/clock.h"
#include "vmm/base/hex.h"
#include "vmm/base/io.h"
#include "vmm/base/wire.h"

enum {
    NANOSECONDS_PER_SECOND = 1000000000,
    HOSTS_LIMIT = 1 << 20,
};

static const char own_address[] = "127.0.1.1\t";

static bool bind_file(const char *name, int *fd, struct error *error)
{
    scoped_free char *source = text_format("/run/cordon/%s", name);
    scoped_free char *target = text_format("/etc/%s", name);
    struct stat status;
    if (lstat(target, &status) < 0 || !S_ISREG(status.st_mode)) {
        unlink(target);
        mknod(target, S_IFREG | 0644, 0);
    }
    *fd = open(source, O_RDWR | O_CREAT | O_CLOEXEC, 0644);
    return (*fd >= 0 && mount(source, target, NULL, MS_BIND, NULL) == 0) ||
           failure_errno(error, "cannot provide %s", target);
}

static bool rewrite(int fd, const void *bytes, size_t size, struct error *error)
{
    return io_write_at(fd, bytes, size, 0, error) &&
           (ftruncate(fd, (off_t)size) == 0 || failure_errno(error, "cannot truncate"));
}

bool identity_provide_file(const char *name, const char *contents, struct error *error)
{
    scoped_fd int fd = -1;
    return bind_file(name, &fd, error) && rewrite(fd, contents, strlen(contents), error);
}

bool identity_open(struct identity *identity, struct error *error)
{
    static const char local[] = "127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n";
    identity->random = open("/dev/urandom", O_WRONLY | O_CLOEXEC);
    if (identity->random < 0)
        return failure_errno(error, "cannot open /dev/urandom");
    return system_make_directories("/etc", error) &&
           system_make_directories("/run/cordon", error) &&
           bind_file("hostname", &identity->hostname, error) &&
           bind_file("hosts", &identity->hosts, error) &&
           bind_file("machine-id", &identity->machine_id, error) &&
           rewrite(identity->hosts, local, strlen(local), error);
}

bool identity_reseed(const struct identity *identity, const uint8_t entropy[INIT_ENTROPY_SIZE],
                     struct error *error)
{
    scoped_free struct rand_pool_info *pool = allocate(1, sizeof *pool + INIT_ENTROPY_SIZE);
    pool->entropy_count = INIT_ENTROPY_SIZE * 8;
    pool->buf_size = INIT_ENTROPY_SIZE;
    memcpy(pool->buf, entropy, INIT_ENTROPY_SIZE);
    /* Added entropy alone would not reach the generator for up to a minute. */
    return (ioctl(identity->random, RNDADDENTROPY, pool) == 0 &&
            ioctl(identity->random, RNDRESEEDCRNG) == 0) ||
           failure_errno(error, "cannot reseed the guest's random number generator");
}

/* Replaces our own line, and keeps those that commands have added. */
static bool update_hosts(int fd, const char *hostname, struct error *error)
{
    off_t size = lseek(fd, 0, SEEK_END);
    if (size < 0 || size > HOSTS_LIMIT)
        return true;
    scoped_free char *previous = allocate(size + 1, 1);
    if (pread(fd, previous, size, 0) < 0)
        return failure_errno(error, "cannot read");
    scoped_writer struct wire_writer hosts = {0};
    for (char *rest = previous; rest && *rest;) {
        const char *line = strsep(&rest, "\n");
        if (!text_starts_with(line, own_address)) {
            wire_put_raw(&hosts, line, strlen(line));
            wire_put_u8(&hosts, '\n');
        }
    }
    scoped_free char *own_line = text_format("%s%s\n", own_address, hostname);
    wire_put_raw(&hosts, own_line, strlen(own_line));
    return rewrite(fd, hosts.data, hosts.size, error);
}

bool identity_set_hostname(const struct identity *identity, const char *hostname,
                           struct error *error)
{
    if (sethostname(hostname, strlen(hostname)) < 0)
        return failure_errno(error, "cannot name the guest '%s'", hostname);
    scoped_free char *line = text_format("%s\n", hostname);
    return (rewrite(identity->hostname, line, strlen(line), error) &&
            update_hosts(identity->hosts, hostname, error)) ||
           failure_within(error, "cannot record the guest's name");
}

bool identity_set_machine_id(const struct identity *identity,
                             const uint8_t machine_id[INIT_MACHINE_ID_SIZE], struct error *error)
{
    scoped_free char *digits = hex_encode(machine_id, INIT_MACHINE_ID_SIZE);
    scoped_free char *line = text_format("%s\n", digits);
    return rewrite(identity->machine_id, line, strlen(line), error) ||
           failure_within(error, "cannot record the guest's machine-id");
}

bool identity_write_files(const struct text_list *files, struct error *error)
{
    for (size_t index = 0; index + 1 < files->count; index += 2) {
        if (text_equal(files->items[index], INIT_FILE_SMALL_PAGES))
            continue;
        scoped_free char *path = text_format("/run/cordon/%s", files->items[index]);
        const char *contents = files->items[index + 1];
        unlink(path);
        scoped_fd int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
        if (fd < 0)
            return failure_errno(error, "cannot create %s", path);
        if (!io_write(fd, contents, strlen(contents), error))
            return failure_within(error, "%s", path);
    }
    return true;
}

void identity_set_clock(uint64_t nanoseconds)
{
    struct timespec now = {.tv_sec = (time_t)(nanoseconds / NANOSECONDS_PER_SECOND),
                           .tv_nsec = (long)(nanoseconds % NANOSECONDS_PER_SECOND)};
    clock_settime(CLOCK_REALTIME, &now);
}

void identity_correct_clock(uint64_t nanoseconds)
{
    int64_t difference = (int64_t)(nanoseconds - clock_nanoseconds(CLOCK_REALTIME));
    /* The message took time to come, so a clock that is behind it is surely slow. */
    if (difference > NANOSECONDS_PER_SECOND / 100 || difference < -NANOSECONDS_PER_SECOND / 2)
        identity_set_clock(nanoseconds);
}
