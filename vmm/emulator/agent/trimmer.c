#include "vmm/emulator/agent/trimmer.h"

#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <unistd.h>

#include "vmm/base/io.h"

enum {
    CHECK_MILLISECONDS = 250,
    NICENESS = -10, /* to keep up with whoever is walking */
};

static uint64_t count_inodes(int counter)
{
    char text[64] = "";
    return pread(counter, text, sizeof text - 1, 0) > 0 ? strtoull(text, NULL, 10) : 0;
}

static _Noreturn void trim_for_ever(int counter, int dropper, uint64_t limit)
{
    setpriority(PRIO_PROCESS, 0, NICENESS);
    struct error ignored;
    for (uint64_t threshold = limit / 2;; poll(NULL, 0, CHECK_MILLISECONDS)) {
        if (count_inodes(counter) <= threshold)
            continue;
        /* Files whose contents are cached are worth more, and go only if they must. */
        io_write_at(dropper, "2", 1, 0, &ignored);
        if (count_inodes(counter) > limit / 4)
            io_write_at(dropper, "3", 1, 0, &ignored);
        /* What remains is in use, and trying again at once would not help. */
        threshold = MAX(limit / 2, count_inodes(counter) + limit / 8);
    }
}

bool trimmer_start(uint64_t limit, struct error *error)
{
    pid_t child = fork();
    if (child != 0)
        return child > 0 || failure_errno(error, "cannot start a process");
    closefrom(3);
    trim_for_ever(open("/proc/sys/fs/inode-nr", O_RDONLY | O_CLOEXEC),
                  open("/proc/sys/vm/drop_caches", O_WRONLY | O_CLOEXEC), limit);
}
