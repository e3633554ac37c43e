#include "vmm/host/history/budget.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/param.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "vmm/base/files.h"
#include "vmm/base/io.h"
#include "vmm/base/units.h"
#include "vmm/host/history/checkpoints.h"
#include "vmm/host/history/thinning.h"
#include "vmm/host/store/file_names.h"
#include "vmm/host/store/footprint.h"

#define LIMIT_VARIABLE "CORDON_HISTORY_LIMIT"
#define DEFAULT_LIMIT (10 * GIBIBYTE)
#define SPARE_BYTES (64 * MEBIBYTE)
/* In the state directory: a struct account. It is only a cache. */
#define FILE_ACCOUNT "history.account"

enum {
    /* Each has a link to the image, and ext4 allows a file 65,000. */
    COUNT_LIMIT = 10000,
    /* Thinning leaves this part of the budget free, and runs again once that has been used. */
    SLACK = 8,
    SPARE_INODES = 1024,
};

struct account {
    uint64_t measured; /* bytes, after the last thinning */
    uint64_t added_bytes, added_count;
};

bool budget_exists(const struct runtime *runtime)
{
    return footprint_read_limit(runtime, LIMIT_VARIABLE, DEFAULT_LIMIT) > 0;
}

bool budget_has_room(const struct sandbox *sandbox)
{
    struct statvfs disk;
    return statvfs(sandbox->runtime->locations.home, &disk) < 0 ||
           ((uint64_t)disk.f_bavail * disk.f_frsize >=
                sandbox->specification.shape.memory + SPARE_BYTES &&
            (disk.f_files == 0 || disk.f_favail >= SPARE_INODES));
}

static uint64_t find_limit(const struct runtime *runtime, uint64_t used)
{
    return footprint_leave_room(runtime,
                                footprint_read_limit(runtime, LIMIT_VARIABLE, DEFAULT_LIMIT), used);
}

/* Adds `more` to the account, or if it `replaces` starts from that, and returns the result. */
static struct account update_account(const struct runtime *runtime, struct account more,
                                     bool replaces)
{
    scoped_free char *path = store_path(runtime, FILE_ACCOUNT, NULL);
    struct error lost;
    struct account account;
    scoped_fd int fd = files_lock(path, O_RDWR | O_CREAT, LOCK_EX, &lost);
    if (replaces || !io_read_at(fd, &account, sizeof account, 0, &lost))
        account = (struct account){more.measured, 0, 0};
    account.added_bytes += more.added_bytes;
    account.added_count += more.added_count;
    if (replaces || more.added_count)
        io_write_at(fd, &account, sizeof account, 0, &lost);
    return account;
}

size_t budget_collect(struct runtime *runtime, enum budget_effort effort)
{
    scoped_free char *shelf = store_path(runtime, SHELF_HISTORY, NULL);
    struct error busy_or_absent;
    int operation = LOCK_EX | (effort < BUDGET_WAITING ? LOCK_NB : 0);
    scoped_fd int lock = files_lock(shelf, O_RDONLY | O_DIRECTORY, operation, &busy_or_absent);
    if (lock < 0)
        return 0;
    scoped(thinning_clear) struct thinning thinning = {.runtime = runtime,
                                                       .asks_guests = effort > BUDGET_QUICK};
    thinning_survey(&thinning, effort == BUDGET_PURGING);
    uint64_t limit = find_limit(runtime, thinning.bytes);
    thinning_run(&thinning, limit - limit / SLACK, COUNT_LIMIT - COUNT_LIMIT / SLACK);
    /* What could not go must not set off another thinning after every command. */
    update_account(
        runtime, (struct account){.measured = thinning.bytes <= limit ? thinning.bytes : 0}, true);
    return thinning.erased;
}

static void charge(struct runtime *runtime, uint32_t count, uint64_t bytes,
                   enum budget_effort effort)
{
    struct account account = update_account(runtime, (struct account){0, bytes, count}, false);
    uint64_t used = account.measured + account.added_bytes;
    uint64_t limit = find_limit(runtime, used);
    if (used > limit || account.added_bytes > limit / SLACK ||
        account.added_count >= COUNT_LIMIT / SLACK)
        budget_collect(runtime, effort);
}

void budget_charge(struct runtime *runtime, uint32_t count, uint64_t bytes)
{
    charge(runtime, count, bytes, BUDGET_UNLESS_BUSY);
}

void budget_check_quickly(struct runtime *runtime)
{
    charge(runtime, 0, 0, BUDGET_QUICK);
}

bool budget_allows_rollback(const struct sandbox *sandbox, struct error *error)
{
    uint64_t limit = MAX(footprint_read_limit(sandbox->runtime, LIMIT_VARIABLE, 0), DEFAULT_LIMIT);
    return checkpoints_measure_edits(sandbox) <= limit ||
           refusal(error, EDQUOT,
                   "cannot roll %s back: its earlier rollbacks have left over %s of edits; fork it "
                   "and go on in the fork, then remove it, or run `cordon gc --purge`",
                   sandbox->name, units_format_size(limit).text);
}
