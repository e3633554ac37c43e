#include "guest-init/files/usage.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "guest-init/system/system.h"
#include "vmm/base/frame.h"
#include "vmm/shared/protocol/protocol.h"

enum {
    SAMPLE_MICROSECONDS = 100000
};

struct ticks {
    uint64_t busy;
    uint64_t all;
};

static struct ticks read_ticks(void)
{
    enum {
        IDLE = 3,
        WAITING = 4,
        FIELD_COUNT = 8
    };
    char text[256] = {0};
    system_read(AT_FDCWD, "/proc/stat", text, sizeof text);
    struct ticks ticks = {0};
    char *rest = text + strlen("cpu");
    for (int field = 0; field < FIELD_COUNT; field++) {
        uint64_t count = strtoull(rest, &rest, 10);
        ticks.all += count;
        ticks.busy += field == IDLE || field == WAITING ? 0 : count;
    }
    return ticks;
}

static uint64_t find_bytes(const char *memory, const char *key)
{
    const char *found = strstr(memory, key);
    return found ? strtoull(found + strlen(key), NULL, 10) << 10 : 0;
}

bool usage_send(int socket, struct error *error)
{
    struct ticks before = read_ticks();
    usleep(SAMPLE_MICROSECONDS);
    struct ticks after = read_ticks();
    char memory[512];
    system_read(AT_FDCWD, "/proc/meminfo", memory, sizeof memory);
    struct statvfs disk;
    if (statvfs("/", &disk) < 0)
        return failure_errno(error, "cannot measure the guest's disk");

    uint64_t total = find_bytes(memory, "MemTotal:");
    uint64_t available = find_bytes(memory, "MemAvailable:");
    uint64_t busy = 1000 * (after.busy - before.busy) / MAX(after.all - before.all, 1);
    scoped_writer struct wire_writer payload = {0};
    wire_put_u32(&payload, MIN(busy, 1000));
    wire_put_u64(&payload, total);
    wire_put_u64(&payload, total - MIN(available, total));
    wire_put_u64(&payload, find_bytes(memory, "\nCached:"));
    wire_put_u64(&payload, disk.f_blocks * disk.f_frsize);
    wire_put_u64(&payload, (disk.f_blocks - disk.f_bfree) * disk.f_frsize);
    return frame_send(socket, INIT_USAGE, &payload, error);
}
