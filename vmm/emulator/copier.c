#include "vmm/emulator/copier.h"

#include <errno.h>
#include <poll.h>
#include <unistd.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/io.h"

enum {
    CHUNK_SIZE = 64 << 10,
    /* The most that a pipe holds. Anything more comes from a writer that is still running. */
    FINISH_LIMIT = 1 << 20,
};

static bool wait_for_input(const struct copier *copier, bool *finishing)
{
    struct pollfd watched[] = {{.fd = copier->from, .events = POLLIN},
                               {.fd = copier->finish, .events = POLLIN}};
    if (TEMP_FAILURE_RETRY(poll(watched, ARRAY_LENGTH(watched), -1)) < 0)
        return false;
    *finishing = watched[1].revents != 0;
    /* The input is looked at again, since it may have arrived between poll's two checks. */
    return watched[0].revents != 0 || io_wait(copier->from, POLLIN, 0);
}

static void *copy(void *context)
{
    struct copier *copier = context;
    char chunk[CHUNK_SIZE];
    struct error ignored;
    bool finishing = false;
    for (size_t late = 0; late < FINISH_LIMIT && wait_for_input(copier, &finishing);) {
        ssize_t size = read(copier->from, chunk, sizeof chunk);
        if (size < 0 && (errno == EAGAIN || errno == EINTR))
            continue;
        if (size <= 0 || !io_write(copier->to, chunk, size, &ignored))
            break;
        late += finishing ? size : 0;
    }
    close_fd(&copier->from);
    close_fd(&copier->to);
    return NULL;
}

bool copier_start(struct copier *copier, struct error *error)
{
    errno = pthread_create(&copier->thread, NULL, copy, copier);
    return errno == 0 || failure_errno(error, "cannot start a thread");
}
