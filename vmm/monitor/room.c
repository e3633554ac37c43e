#include "vmm/monitor/room.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

static void mark(int cause)
{
    scoped_fd int running = open(FILE_RUNNING, O_WRONLY | O_CLOEXEC);
    /* If even this fails, the guest waits all the same. */
    if (running >= 0)
        TEMP_FAILURE_RETRY(ftruncate(running, cause));
}

void room_note_wait(struct monitor *monitor, int cause)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    monitor->waiting_disks += cause ? 1 : -1;
    if (cause || monitor->waiting_disks == 0)
        mark(cause);
    pthread_mutex_unlock(&lock);
}
