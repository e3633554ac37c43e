#include "vmm/host/commands/following.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "vmm/base/path.h"
#include "vmm/base/process.h"
#include "vmm/host/branch/pins.h"
#include "vmm/host/branch/read_through.h"
#include "vmm/host/interface/review.h"
#include "vmm/host/saves/branch_open.h"

#define FILE_COMMANDS "commands.lock"

enum {
    NAMED_LIMIT = 8,
    REASON_LIMIT = 2048
};

static int lock_commands(const struct sandbox *sandbox, int operation)
{
    scoped_free char *path = entry_file(&sandbox->entry, FILE_COMMANDS);
    struct error busy;
    return files_lock(path, O_RDONLY | O_CREAT, operation, &busy);
}

int following_hold_still(const struct sandbox *sandbox)
{
    return sandbox->following == FOLLOWING_NEVER ? -1 : lock_commands(sandbox, LOCK_SH);
}

int following_claim_idle(const struct sandbox *sandbox)
{
    return lock_commands(sandbox, LOCK_EX | LOCK_NB);
}

static bool is_untried(const struct roots *roots)
{
    return (roots->flags & (ROOTS_BEHIND | ROOTS_BLOCKED)) == ROOTS_BEHIND;
}

/* Whether the last look at the host still holds. */
static bool knows_host(const struct sandbox *sandbox, const struct roots *roots,
                       uint64_t journal_size)
{
    if (sandbox->following == FOLLOWING_NEVER ? journal_size == 0 : !roots->host.mode)
        return sandbox->following == FOLLOWING_NEVER;
    return journal_size == roots->journal_size && host_watch_is_quiet(sandbox);
}

static bool is_up_to_date(const struct sandbox *sandbox)
{
    struct error later;
    struct roots roots;
    if (!base_read_roots(sandbox, &roots, &later) || (roots.flags & ROOTS_STALE) ||
        roots.filled != sandbox->specification.branch_number)
        return false;
    return (sandbox->following == FOLLOWING_NEVER || !is_untried(&roots)) &&
           knows_host(sandbox, &roots, read_through_measure(sandbox));
}

/* The user's own git commands change .git all day, so that is not worth a word. */
static bool list_file(void *paths, const char *path, const struct item *before,
                      const struct item *after, struct error *error)
{
    (void)error;
    bool is_file =
        (before->mode && !S_ISDIR(before->mode)) || (after->mode && !S_ISDIR(after->mode));
    if (is_file && !item_is_through(after) && !path_is_in_git(path))
        text_list_add(paths, path);
    return true;
}

/* The files in which the host differs from the base, sorted. */
static void list_news(struct base *base, struct text_list *paths)
{
    struct error ignored;
    packs_walk_differences(base->packs, &base->roots.base, &base->roots.host, list_file, paths,
                           &ignored);
    text_list_sort(paths);
}

/* Those of `news` that the base has taken since, or NULL. Allocated. */
static char *name_taken(const struct sandbox *sandbox, struct base *base,
                        const struct text_list *news)
{
    scoped_text_list struct text_list left = {0};
    char *names = NULL;
    size_t count = 0;
    list_news(base, &left);
    /* A file that has come to be denied leaves the base, but has not changed on the host. */
    struct error malformed;
    scoped(path_rules_cleanup) struct path_rules *rules =
        path_rules_create(&sandbox->specification.rules, &malformed);
    for (size_t index = 0; index < news->count; index++) {
        if (text_list_holds_sorted(&left, news->items[index]) ||
            (rules && path_rules_match(rules, PATH_RULE_DENY, news->items[index])) ||
            count++ >= NAMED_LIMIT)
            continue;
        scoped_free char *printable = path_printable(news->items[index]);
        text_append(&names, "%s%s", names ? ", " : "", printable);
    }
    if (count > NAMED_LIMIT)
        text_append(&names, " and %zu more", count - NAMED_LIMIT);
    return names;
}

static bool say_once(const struct sandbox *sandbox, struct base *base, const char *reason,
                     bool blocked, struct error *error)
{
    uint64_t *flags = &base->roots.flags;
    uint64_t before = *flags;
    if (!(*flags & ROOTS_TOLD))
        runtime_tell(sandbox->runtime,
                     text_format("%s is behind the host: %s", sandbox->name, reason));
    *flags |= ROOTS_TOLD | (blocked ? ROOTS_BLOCKED : 0);
    return *flags == before || base_write(base, DURABILITY_POWER, error);
}

/* A project that cannot be pinned is no reason to refuse a command. */
static bool look_at_host(struct sandbox *sandbox, struct base *base, struct error *error)
{
    struct roots *roots = &base->roots;
    const struct roots before = *roots;
    uint64_t journal_size = read_through_measure(sandbox);
    scoped_host_watch struct host_watch watch = HOST_WATCH_CLOSED;
    if (knows_host(sandbox, roots, journal_size))
        return true;
    host_watch_begin(&watch, sandbox);
    if (!read_through_follow(sandbox, base, &watch, error))
        return false;
    roots->journal_size = journal_size;

    struct error cause;
    if (sandbox->following != FOLLOWING_NEVER &&
        !pins_take(sandbox, base->packs, &watch, &roots->host, &cause))
        return say_once(sandbox, base, cause.message, true, error);
    if (!item_same(&before.host, &roots->host))
        roots->flags = (roots->flags | ROOTS_BEHIND) & ~ROOTS_BLOCKED;
    if (memcmp(&before, roots, sizeof before) != 0 && !base_write(base, DURABILITY_POWER, error))
        return false;
    host_watch_finish(&watch);
    if (memcmp(&before.host, &roots->host, sizeof before.host) != 0)
        base_prune(base);
    return true;
}

/* Merging is in a folder above this one, so it runs as a program. */
static int run_reviewer(const struct sandbox *sandbox, char reason[REASON_LIMIT],
                        struct error *error)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0) {
        error_set_errno(error, "cannot create a pipe");
        return -1;
    }
    scoped_fd int output = ends[0];
    scoped_free char *program =
        text_format("%s/cordon-review", sandbox->runtime->locations.resources);
    const struct process_options options = {
        .arguments = (const char *[]){program, "follow", sandbox->name, NULL},
        .streams = {-1, ends[1], -1}};
    pid_t child = process_spawn(&options, error);
    close(ends[1]);
    size_t length = 0;
    for (ssize_t size;
         (size = TEMP_FAILURE_RETRY(read(output, reason + length, REASON_LIMIT - 1 - length))) > 0;)
        length += size;
    reason[length] = '\0';
    return child < 0 ? -1 : process_wait(child);
}

static bool follow(struct sandbox *sandbox, struct base *base, struct error *error)
{
    scoped_free char *remedy =
        text_format("; `cordon sync %s` merges the host's changes in", sandbox->name);
    if (sandbox->following == FOLLOWING_AFTER_SYNC) {
        scoped_free char *reason =
            text_format("it was rolled back, or a sync was undone%s", remedy);
        return say_once(sandbox, base, reason, true, error);
    }

    char cause[REASON_LIMIT] = FOLLOW_BUSY_REASON;
    int status = FOLLOW_BUSY;
    scoped_fd int idle = following_claim_idle(sandbox);
    if (idle >= 0) {
        scoped_text_list struct text_list news = {0};
        list_news(base, &news);
        base_close(base);
        close_fd(&idle);
        sandbox_unlock(sandbox);
        status = run_reviewer(sandbox, cause, error);
        if (status < 0 || !sandbox_relock(sandbox, SANDBOX_CHANGE, error) ||
            !base_open(base, sandbox, error))
            return false;
        if (status == FOLLOW_BLOCKED && news.count == 0) {
            /* It has all the files, so there is nothing to warn of. */
            base->roots.flags |= ROOTS_BLOCKED;
            return base_write(base, DURABILITY_POWER, error);
        }
        scoped_free char *names = status == 0 ? name_taken(sandbox, base, &news) : NULL;
        if (names)
            runtime_tell(sandbox->runtime,
                         text_format("the workspace changed on the host under %s: %s; the "
                                     "sandbox now has those changes",
                                     sandbox->name, names));
    }
    scoped_free char *reason = text_format("%s%s", cause[0] ? cause : "the merge failed", remedy);
    return status == 0 || say_once(sandbox, base, reason, status == FOLLOW_BLOCKED, error);
}

bool following_catch_up(struct sandbox *sandbox, struct error *error)
{
    /* A guest that this process has just configured has seen the host as it is. */
    if (!specification_has_branch(&sandbox->specification) || sandbox->guest_stream >= 0 ||
        sandbox->entry.staged || sandbox->first_pin || is_up_to_date(sandbox) ||
        sandbox_state(sandbox) != SANDBOX_RUNNING)
        return true;

    scoped_base struct base base = BASE_CLOSED;
    if (!sandbox_relock(sandbox, SANDBOX_CHANGE, error))
        return false;
    if (sandbox_state(sandbox) != SANDBOX_RUNNING)
        return true;
    if (!branch_open(sandbox, &base, error))
        return false;
    if (look_at_host(sandbox, &base, error) &&
        (sandbox->following == FOLLOWING_NEVER || !is_untried(&base.roots) ||
         follow(sandbox, &base, error)))
        return true;
    /* The command may be the very one that makes room. */
    bool is_full = error->code == ENOSPC || error->code == EDQUOT;
    if (is_full)
        runtime_tell(sandbox->runtime,
                     text_format("%s is behind the host: %s", sandbox->name, error->message));
    return is_full;
}
