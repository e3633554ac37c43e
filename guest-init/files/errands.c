#include "guest-init/files/errands.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <sys/stat.h>

#include "guest-init/files/events.h"
#include "guest-init/system/replies.h"
#include "vmm/base/cleanup.h"
#include "vmm/shared/protocol/protocol.h"

enum {
    LISTER_LIMIT = 8,
    STACK_SIZE = 128 << 10,
};

struct listers {
    int base;
    const struct text_list *directories;
    size_t next; /* atomic */
};

/* The kernel keeps the attributes that come with each name. */
static void *list_some(void *context)
{
    struct listers *listers = context;
    for (size_t index; (index = __atomic_fetch_add(&listers->next, 1, __ATOMIC_RELAXED)) <
                       listers->directories->count;) {
        scoped_fd int fd = openat(listers->base, listers->directories->items[index],
                                  O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
        char entries[2048];
        while (fd >= 0 && getdents64(fd, entries, sizeof entries) > 0)
            continue;
    }
    return NULL;
}

/* This races the program that walks, so it goes first, and keeps as many requests in flight. */
static void list_directories(const struct text_list *directories)
{
    scoped_fd int base = open(INIT_TAG_BASE, O_PATH | O_DIRECTORY | O_CLOEXEC);
    struct listers listers = {base, directories, 0};
    sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){.sched_priority = 1});
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_SIZE);
    pthread_t threads[LISTER_LIMIT - 1];
    size_t count = 0;
    while (count < ARRAY_LENGTH(threads) && count + 1 < directories->count &&
           pthread_create(&threads[count], &attributes, list_some, &listers) == 0)
        count++;
    list_some(&listers);
    while (count > 0)
        pthread_join(threads[--count], NULL);
    pthread_attr_destroy(&attributes);
}

/*
 * Opening a handle makes the file's name expire, and asking for its attributes makes those last no
 * longer than the server now says. Neither passes through a directory, where it would have to wait.
 */
static bool expire(int shares, uint64_t node, struct error *error)
{
    scoped_fd int file = events_open_node(shares, node);
    struct statx status;
    if (file >= 0 &&
        statx(file, "", AT_EMPTY_PATH | AT_STATX_FORCE_SYNC, STATX_BASIC_STATS, &status) == 0)
        return true;
    /* Any other error is the server's: the file has gone, or is out of bounds. */
    return (errno != ENOMEM && errno != ENFILE && errno != EMFILE) ||
           failure_errno(error, "cannot drop what is cached of a file");
}

bool errands_run(struct wire_reader request, struct error *error)
{
    scoped_text_list struct text_list directories = {0};
    wire_get_text_list(&request, &directories);
    if (directories.count > 0)
        list_directories(&directories);
    uint32_t count = wire_get_u32(&request);
    scoped_fd int shares = count ? open(INIT_TAG_LIVE, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
    if (count > 0 && shares < 0)
        return failure_errno(error, "cannot open the shares");
    for (; count > 0 && !request.failed; count--) {
        if (!expire(shares, wire_get_u64(&request), error))
            return false;
    }
    return replies_check_decoded(&request, error);
}
