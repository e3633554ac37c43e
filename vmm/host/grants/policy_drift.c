#include "vmm/host/grants/policy_drift.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "vmm/base/checksum.h"
#include "vmm/base/io.h"
#include "vmm/host/grants/policy.h"
#include "vmm/host/grants/policy_enclosing.h"
#include "vmm/host/policy/limits.h"
#include "vmm/host/sandbox/record.h"

/* In a sandbox's directory: the fingerprint of files that were found to be no tighter. */
#define FILE_CHECKED "policy.checked"

enum {
    /* The coarsest that a filesystem keeps times. A second change this soon may not show. */
    SETTLING_SECONDS = 2
};

struct fingerprint {
    uint64_t sum;
    bool unsettled;
};

/* Returns whether it may be there. */
static bool add_path(struct fingerprint *fingerprint, const char *path)
{
    struct stat status = {0};
    bool is_absent = stat(path, &status) < 0 && errno == ENOENT;
    const uint64_t facts[] = {status.st_ino, status.st_size, status.st_ctim.tv_sec,
                              status.st_ctim.tv_nsec};
    fingerprint->sum = checksum_bytes(facts, sizeof facts, fingerprint->sum);
    fingerprint->unsettled |= status.st_ctime + SETTLING_SECONDS >= time(NULL);
    return !is_absent;
}

/* The directory shows a file that has appeared under a wrong name. */
static void add_place(struct fingerprint *fingerprint, const char *directory, const char *name)
{
    scoped_free char *path = directory ? text_format("%s/%s", directory, name) : NULL;
    if (path && add_path(fingerprint, directory))
        add_path(fingerprint, path);
}

static struct fingerprint take_fingerprint(const struct sandbox *sandbox)
{
    struct fingerprint fingerprint = {.sum = sandbox->specification.effective.count};
    const char *project = sandbox->specification.project;
    scoped_free char *user = policy_user_directory();
    scoped_free char *trust_store = store_path(sandbox->runtime, SHELF_TRUST, NULL);
    scoped_text_list struct text_list enclosing = {0};
    if (project)
        enclosing_list(project, &enclosing);
    add_path(&fingerprint, trust_store);
    add_place(&fingerprint, POLICY_ORGANISATION_DIRECTORY, POLICY_FILE_NAME);
    add_place(&fingerprint, user, POLICY_FILE_NAME);
    add_place(&fingerprint, project, POLICY_PROJECT_NAME);
    for (size_t index = 0; index < enclosing.count; index++)
        add_place(&fingerprint, enclosing.items[index], POLICY_PROJECT_NAME);
    return fingerprint;
}

static bool has_rule(const struct policy *policy, const struct policy_rule *wanted)
{
    policy_each (rule, policy) {
        if (rule->key == wanted->key && text_equal(rule->text, wanted->text))
            return true;
    }
    return false;
}

/* Takes the rule's name between two texts. */
static void add_change(struct text_list *changes, const char *before,
                       const struct policy_rule *rule, const char *after)
{
    scoped_free char *name = policy_rule_name(rule);
    text_list_take(changes, text_format("%s%s%s", before, name, after));
}

static bool has_lower_ceiling(const struct network_rules *today,
                              const struct network_rules *running)
{
    return today->has_ceiling &&
           !(running->has_ceiling && text_list_contains_all(&today->ceiling, &running->ceiling));
}

/* What its next start would take away. */
static void list_tightenings(const struct specification *running, const struct specification *today,
                             struct text_list *changes)
{
    policy_each (rule, &today->effective) {
        if (policy_key_definition(rule->key)->nature == POLICY_RESTRICTION &&
            !has_rule(&running->effective, rule))
            add_change(changes, "", rule, " is new");
    }
    policy_each (rule, &running->effective) {
        enum policy_nature nature = policy_key_definition(rule->key)->nature;
        if (nature == POLICY_CHOICE || policy_key_is_setup(rule->key) ||
            !limits_would_loosen(&today->effective, rule))
            continue;
        if (nature == POLICY_GRANT)
            add_change(changes, "", rule, " is no longer granted");
        else
            add_change(changes, "it now has ", policy_find(&today->effective, rule->key), "");
    }
    if (has_lower_ceiling(&today->network, &running->network))
        text_list_add(changes, "your organisation permits fewer hosts");
}

/* A machine that came from a snapshot never went by the files. */
static void list_smaller_machine(const struct policy *running, const struct policy *fresh,
                                 struct text_list *changes)
{
    policy_each (rule, fresh) {
        const struct policy_rule *present = policy_find(running, rule->key);
        if (present && present->layer != POLICY_SNAPSHOT && present->number > rule->number &&
            (rule->layer == POLICY_USER || rule->layer == POLICY_PROJECT))
            add_change(changes, "it now has ", rule, "");
    }
}

/* Allocated, or NULL if there is nothing to say. */
static char *compose_notice(const struct sandbox *sandbox, bool *denies_more)
{
    const char *name = sandbox->name;
    scoped_sandbox struct sandbox next = SANDBOX_CLOSED;
    scoped_resolution struct policy_resolution today = {0};
    struct error refusal;
    record_copy(&next, sandbox);
    if (!policy_for_restore(&next, &today, &refusal))
        return text_format("the policy has changed since %s started, and it runs on under the old "
                           "rules, as it would not start now: %s",
                           name, refusal.message);
    scoped_text_list struct text_list changes = {0};
    list_smaller_machine(&sandbox->specification.effective, &today.fresh_machine, &changes);
    scoped_free char *remedy =
        changes.count
            ? text_copy("a machine's mode and size are fixed, so create another sandbox")
            : text_format("to apply it, run `cordon pause %s && cordon resume %s`", name, name);
    list_tightenings(&sandbox->specification, &next.specification, &changes);
    if (changes.count == 0)
        return NULL;
    *denies_more =
        !text_list_contains_all(&sandbox->specification.rules.deny, &next.specification.rules.deny);
    scoped_free char *first = text_printable(changes.items[0], strlen(changes.items[0]), false);
    scoped_free char *more =
        changes.count > 1 ? text_format(", and %zu more", changes.count - 1) : NULL;
    return text_format("the policy has been tightened since %s started, and is not yet in force "
                       "there: %s%s; %s",
                       name, first, more ?: "", remedy);
}

bool policy_drift_report(const struct sandbox *sandbox)
{
    /* This process has only just started it. */
    if (sandbox->guest_stream >= 0 || sandbox->entry.staged || sandbox->first_pin ||
        sandbox->specification.effective.count == 0)
        return false;
    const struct fingerprint fingerprint = take_fingerprint(sandbox);
    scoped_free char *path = entry_file(&sandbox->entry, FILE_CHECKED);
    scoped_fd int checked = open(path, O_RDONLY | O_CLOEXEC);
    uint64_t harmless;
    if ((read(checked, &harmless, sizeof harmless) == sizeof harmless &&
         harmless == fingerprint.sum) ||
        sandbox_state(sandbox) != SANDBOX_RUNNING || sandbox_has_expired(sandbox))
        return false;
    bool denies_more = false;
    char *notice = compose_notice(sandbox, &denies_more);
    if (notice) {
        runtime_tell(sandbox->runtime, notice);
    } else if (!fingerprint.unsettled) {
        /* It is only a cache, and half of it matches nothing. */
        scoped_fd int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
        struct error lost;
        io_write(fd, &fingerprint.sum, sizeof fingerprint.sum, &lost);
    }
    return denies_more;
}
