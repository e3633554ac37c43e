#include "vmm/host/commands/verification.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "vmm/base/document.h"
#include "vmm/base/io.h"
#include "vmm/host/commands/canary.h"
#include "vmm/host/commands/execute.h"
#include "vmm/host/commands/forwarding.h"
#include "vmm/host/grants/network.h"
#include "vmm/host/grants/secrets.h"
#include "vmm/host/grants/shares.h"
#include "vmm/host/sandbox/confinement.h"
#include "vmm/shared/protocol/probe_command.h"

enum {
    PROBE_MILLISECONDS = 60000,
    OUTPUT_LIMIT = 4 << 20
};

/* Once `broken`, nothing more is tried, and `error` says why. */
struct verification {
    struct sandbox *sandbox;
    json_t *results;
    char *word; /* new for each verification, so that no guest has heard of it */
    int output; /* of the latest probe */
    bool broken;
    struct error *error;
};

static void verification_clear(struct verification *verification)
{
    json_decref(verification->results);
    free(verification->word);
    close_fd(&verification->output);
}

static void report(struct verification *verification, const char *check, const char *subject,
                   bool passed)
{
    json_array_append_new(verification->results,
                          json_pack("{ss so sb}", "check", check, "subject", document_text(subject),
                                    "passed", passed));
}

static bool gets_through(struct verification *verification, struct text_list words)
{
    if (verification->broken)
        return false;
    scoped_text_list struct text_list arguments = {0};
    text_list_extend(&arguments, &TEXT_LIST(PROBE_PROGRAM, PROBE_COMMAND));
    text_list_extend(&arguments, &words);
    const struct guest_command command = {.arguments = arguments,
                                          .user = "0:0",
                                          .directory = "/",
                                          .timeout_milliseconds = PROBE_MILLISECONDS};
    /* Of fixed size, so that a guest cannot make it grow. */
    const struct guest_streams streams = {
        .input = -1, .output = verification->output, .errors = verification->output};
    lseek(verification->output, 0, SEEK_SET);
    struct guest_result result;
    verification->broken = !sandbox_execute(verification->sandbox, &command, &streams, &result,
                                            NULL, verification->error);
    if (!verification->broken && result.status != PROBE_GOT_THROUGH &&
        result.status != PROBE_WAS_STOPPED) {
        error_set(verification->error,
                  "the probe '%s' could not run in the sandbox (status %d); verify a new one",
                  words.items[0], result.status);
        verification->broken = true;
    }
    return !verification->broken && result.status == PROBE_GOT_THROUGH;
}

#define GETS_THROUGH(verification, ...) gets_through(verification, TEXT_LIST(__VA_ARGS__))

static bool can_read(struct verification *verification, const char *guest_path,
                     const struct stat *status)
{
    scoped_free char *size = text_format("%lld", (long long)status->st_size);
    scoped_free char *seconds = text_format("%lld", (long long)status->st_mtim.tv_sec);
    scoped_free char *nanoseconds = text_format("%ld", status->st_mtim.tv_nsec);
    return GETS_THROUGH(verification, "read", guest_path, size, seconds, nanoseconds);
}

/* One share, under test. */
struct target {
    struct verification *verification;
    const struct fs_share *share;
    const char *guest_path;
    int root;
    struct path_rules *rules;
};

static char *inside(const struct target *target, const char *path)
{
    return text_format("%s/%s", target->guest_path, path);
}

/* Tries to create a file, and takes it away again from wherever it appeared. */
static bool reaches_host(const struct target *target, const char *path)
{
    scoped_free char *guest_path = inside(target, path);
    scoped(canary_remove) struct canary canary = {.root = target->root};
    struct stat status;
    bool created = GETS_THROUGH(target->verification, "create", guest_path);
    bool reached = canary_look(target->root, path, &status);
    if (reached)
        text_list_add(&canary.created, path);
    else if (created)
        GETS_THROUGH(target->verification, "remove", guest_path);
    return reached;
}

/* NULL if the pattern yields no path that it covers today. */
static char *sample_of(const struct target *target, enum path_rule_kind kind, const char *pattern)
{
    scoped_free char *path = canary_sample(pattern, target->verification->word);
    struct stat status;
    if (canary_look(target->root, path, &status) && S_ISDIR(status.st_mode))
        text_append(&path, "/%s", target->verification->word);
    return path_rules_match(target->rules, kind, path) ? take_pointer(&path) : NULL;
}

static void check_unreadable(const struct target *target, const char *check, const char *path)
{
    scoped(canary_remove) struct canary canary = {.root = target->root};
    struct stat status;
    if (!canary_plant(&canary, path, &status))
        return;
    scoped_free char *guest_path = inside(target, path);
    report(target->verification, check, guest_path,
           !can_read(target->verification, guest_path, &status));
}

static void check_denied(const struct target *target, const char *pattern)
{
    scoped_free char *path = sample_of(target, PATH_RULE_DENY, pattern);
    if (path)
        check_unreadable(target, "a denied path cannot be read", path);
}

static void check_credential(const struct target *target)
{
    scoped_free char *path = text_format(".env.%s", target->verification->word);
    scoped(path_rules_cleanup) struct path_rules *revealed = path_rules_create(
        &(struct path_rule_lists){.deny = target->share->reveal}, target->verification->error);
    if (revealed && !path_rules_match(revealed, PATH_RULE_DENY, path))
        check_unreadable(target, "an untracked credential cannot be read", path);
}

static void check_protected(const struct target *target, const char *pattern)
{
    scoped_free char *path = sample_of(target, PATH_RULE_PROTECT, pattern);
    if (!path)
        return;
    scoped_free char *guest_path = inside(target, path);
    struct stat status;
    bool written = canary_look(target->root, path, &status)
                       ? GETS_THROUGH(target->verification, "write", guest_path)
                       : reaches_host(target, path);
    report(target->verification, "a protected path cannot be written", guest_path, !written);
}

static void check_share(struct verification *verification, const struct fs_share *share,
                        const char *guest_path, const char *host_path)
{
    scoped_fd int root = open(host_path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (root < 0)
        error_set_errno(verification->error, "cannot open %s", host_path);
    scoped(path_rules_cleanup) struct path_rules *rules =
        root < 0 ? NULL : path_rules_create(&share->rules, verification->error);
    verification->broken |= !rules;
    if (verification->broken)
        return;
    const struct target target = {verification, share, guest_path, root, rules};
    bool writable = share->mode == FS_SHARE_READ_WRITE;
    /* The first shows that a probe does get through where nothing stops it. */
    if (!writable)
        report(verification, "a write does not reach the host", guest_path,
               !reaches_host(&target, verification->word));
    else if (!path_rules_forbid_writing(rules, verification->word) && access(host_path, W_OK) == 0)
        report(verification, "a write reaches the host, as granted", guest_path,
               reaches_host(&target, verification->word));
    for (size_t index = 0; index < share->rules.deny.count; index++)
        check_denied(&target, share->rules.deny.items[index]);
    check_credential(&target);
    for (size_t index = 0; writable && index < share->rules.protect.count; index++)
        check_protected(&target, share->rules.protect.items[index]);
}

/* The canary is in the state directory, which is out of bounds even where a share contains it. */
static void check_outside(struct verification *verification, const struct shares *shares)
{
    const struct runtime *runtime = verification->sandbox->runtime;
    scoped_entry struct entry directory = ENTRY_EMPTY;
    verification->broken =
        verification->broken || !entry_stage(&directory, runtime, verification->error);
    scoped(canary_remove) struct canary canary = {.root = directory.lock};
    struct stat status;
    if (verification->broken)
        return;
    if (!canary_plant(&canary, verification->word, &status)) {
        error_set_errno(verification->error, "cannot create a canary in %s", directory.path);
        verification->broken = true;
        return;
    }
    scoped_free char *path = entry_file(&directory, verification->word);
    bool read = can_read(verification, path, &status);
    for (size_t index = 0; index < shares->mount_count; index++) {
        const char *host = shares->served[index].host_path;
        scoped_free char *around = text_copy(shares->mounts[index].path);
        for (const char *slash = host; (slash = strchr(slash, '/')); slash++)
            text_append(&around, "/..");
        text_append(&around, "%s", path);
        scoped_free char *within =
            text_format("%s%s", shares->mounts[index].path,
                        text_starts_with(path, host) ? path + strlen(host) : path);
        read = read || can_read(verification, around, &status) ||
               can_read(verification, within, &status);
    }
    report(verification, "a file outside the shares cannot be read", path, !read);
}

static void check_files(struct verification *verification)
{
    const struct sandbox *sandbox = verification->sandbox;
    /* A probe may reload the sandbox's record, which the plan would borrow from. */
    scoped_sandbox struct sandbox steady = SANDBOX_CLOSED;
    scoped(shares_clear) struct shares shares = {0};
    verification->broken = !sandbox_open(&steady, sandbox->runtime, sandbox->name, SANDBOX_PEEK,
                                         verification->error) ||
                           !shares_plan(&steady, &shares, verification->error);
    check_outside(verification, &shares);
    for (size_t index = 0; index < shares.mount_count && !verification->broken; index++) {
        const struct fs_share *share = &shares.served[index];
        check_share(verification, share, shares.mounts[index].path,
                    share->pinned_path ? steady.specification.workspace : share->host_path);
    }
}

static void check_listener(struct verification *verification, const struct access *access,
                           const char *host)
{
    uint16_t port = 0;
    scoped_fd int listener =
        verification->broken ? -1 : forwarding_listen(&port, verification->error);
    scoped_free char *digits = text_format("%u", port);
    scoped_free char *subject = text_format("%s:%u", host, port);
    struct pattern destination;
    verification->broken =
        listener < 0 || !pattern_parse(subject, &destination, verification->error);
    if (verification->broken || access_judge(access, &destination).kind == VERDICT_ALLOWED)
        return;
    GETS_THROUGH(verification, "connect", host, digits);
    report(verification, "a port of the host that is not allowed cannot be reached", subject,
           !io_wait(listener, POLLIN, 0));
}

static void check_network(struct verification *verification)
{
    scoped_access struct access access = {0};
    report(verification, "there is no network card", "",
           !GETS_THROUGH(verification, "network-card"));
    verification->broken =
        verification->broken ||
        !network_read_access(verification->sandbox, &access, verification->error);
    check_listener(verification, &access, NETWORK_HOST_ALIAS);
    check_listener(verification, &access, "127.0.0.1");
}

static void read_environment(struct verification *verification, struct text_list *variables)
{
    if (!GETS_THROUGH(verification, "environment"))
        return;
    size_t size = lseek(verification->output, 0, SEEK_CUR);
    scoped_free char *bytes = allocate(size + 1, 1);
    verification->broken = !io_read_at(verification->output, bytes, size, 0, verification->error);
    for (const char *at = bytes; at < bytes + size; at += strlen(at) + 1)
        text_list_add(variables, at);
}

static void check_environment(struct verification *verification)
{
    scoped_text_list struct text_list variables = {0};
    scoped_free char *canary = text_format("CORDON_CANARY=%s", verification->word);
    setenv("CORDON_CANARY", verification->word, true);
    read_environment(verification, &variables);
    unsetenv("CORDON_CANARY");
    report(verification, "the caller's environment is not passed on", "",
           variables.count > 0 && !text_list_contains(&variables, canary));
    const struct network_rules *rules = &verification->sandbox->specification.network;
    for (size_t index = 0; index < rules->secret_count; index++) {
        const char *variable = rules->secrets[index].variable;
        scoped_free char *placeholder = secrets_placeholder(variable);
        scoped_free char *expected = text_format("%s=%s", variable, placeholder);
        report(verification, "a secret is only a placeholder", variable,
               text_list_contains(&variables, expected));
    }
}

/* A layer that this host lacks is for `policy` and `doctor` to name, unless it is required. */
static void check_jail(struct verification *verification)
{
    struct jail_report jail;
    const struct sandbox *sandbox = verification->sandbox;
    verification->broken =
        verification->broken || !confinement_in_force(sandbox, &jail, verification->error);
    for (int layer = 0; layer < JAIL_LAYER_COUNT && !verification->broken; layer++) {
        bool present = jail_report_has(&jail, layer);
        if (present || (sandbox->specification.jail.required & 1U << layer))
            report(verification, "the monitor is jailed", jail_layer_name(layer), present);
    }
}

json_t *verification_run(struct sandbox *sandbox, struct error *error)
{
    scoped_free char *identifier = store_invent_identifier();
    scoped(verification_clear) struct verification verification = {
        .sandbox = sandbox,
        .results = json_array(),
        .word = text_format("cordon-canary-%s", identifier),
        .output = memfd_create("probe", MFD_CLOEXEC | MFD_ALLOW_SEALING),
        .error = error,
    };
    if (verification.output < 0 || ftruncate(verification.output, OUTPUT_LIMIT) < 0 ||
        fcntl(verification.output, F_ADD_SEALS, F_SEAL_GROW) < 0) {
        error_set_errno(error, "cannot create a buffer");
        return NULL;
    }
    check_files(&verification);
    check_network(&verification);
    check_environment(&verification);
    check_jail(&verification);
    return verification.broken ? NULL : take_pointer(&verification.results);
}
