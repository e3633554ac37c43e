#include "vmm/front/arguments/options.h"

#include <stdlib.h>
#include <string.h>

#include "vmm/base/document.h"
#include "vmm/base/units.h"

enum {
    COUNT_LIMIT = 1000
};

#define APPLY(name)                                                                                \
    static bool name(struct invocation *invocation, const char *value,                             \
                     __attribute__((unused)) struct error *error)

static bool replace(char **text, const char *value)
{
    free(*text);
    *text = text_copy(value);
    return true;
}

static bool add_pair(struct text_list *list, const char *value, struct error *error)
{
    if (value[0] == '=' || !strchr(value, '='))
        return failure(error, "'%s' is not a pair; write it like KEY=VALUE", value);
    text_list_add(list, value);
    return true;
}

static bool parse_size(const char *value, uint64_t *size, struct error *error)
{
    return units_parse_size(value, size, error) &&
           (*size > 0 || failure(error, "it cannot be zero; give a size like 512M"));
}

static bool parse_count(const char *value, uint32_t most, uint32_t *count, struct error *error)
{
    uint64_t parsed;
    bool valid = units_parse_count(value, 1, most, &parsed, error);
    *count = (uint32_t)parsed;
    return valid;
}

APPLY(set_name)
{
    invocation->request.name = value;
    return true;
}

APPLY(add_label)
{
    scoped_json json_t *text = json_string(value);
    if (!text)
        return failure(error, "a label must be UTF-8 text");
    return add_pair(&invocation->request.specification.labels, value, error);
}

APPLY(set_lifetime)
{
    return units_parse_duration(value, &invocation->request.lifetime_milliseconds, error);
}

APPLY(set_workspace)
{
    return replace(&invocation->request.specification.workspace, value);
}

APPLY(set_mode)
{
    invocation->request.mode_chosen = true;
    return workspace_mode_parse(value, &invocation->request.specification.mode, error);
}

/* From the right, because the host's path may itself hold colons. */
APPLY(add_mount)
{
    struct specification *specification = &invocation->request.specification;
    scoped_free char *host = text_copy(value);
    char *colon = strrchr(host, ':');
    bool writable = text_equal(colon, ":rw");
    if (writable || text_equal(colon, ":ro")) {
        *colon = '\0';
        colon = strrchr(host, ':');
    }
    if (!colon || colon == host || colon[1] != '/')
        return failure(error, "'%s' is not a mount; write it like DIR:/data or DIR:/data:rw",
                       value);
    if (specification->mount_count == MOUNT_LIMIT)
        return failure(error, "there can be at most %d; mount a common parent", MOUNT_LIMIT);
    *colon = '\0';
    char *guest = colon + 1;
    for (size_t length = strlen(guest); length > 1 && guest[length - 1] == '/';)
        guest[--length] = '\0';
    specification->mounts[specification->mount_count++] =
        (struct mount_specification){text_copy(host), text_copy(guest), writable};
    return true;
}

APPLY(set_image)
{
    return replace(&invocation->request.specification.shape.image, value);
}

APPLY(set_entrypoint)
{
    invocation->entrypoint = value;
    return true;
}

APPLY(set_cpus)
{
    return parse_count(value, MACHINE_VCPU_LIMIT, &invocation->request.specification.shape.cpus,
                       error);
}

APPLY(set_cpu_baseline)
{
    return cpu_baseline_parse(value, &invocation->request.specification.shape.cpu_baseline, error);
}

APPLY(set_memory)
{
    return parse_size(value, &invocation->request.specification.shape.memory, error);
}

APPLY(set_disk)
{
    return parse_size(value, &invocation->request.specification.shape.disk, error);
}

APPLY(add_variable)
{
    return add_pair(&invocation->request.specification.environment, value, error);
}

APPLY(set_user)
{
    return replace(&invocation->request.specification.user, value);
}

APPLY(set_directory)
{
    invocation->command.directory = value;
    return true;
}

APPLY(set_timeout)
{
    return units_parse_duration(value, &invocation->command.timeout_milliseconds, error);
}

APPLY(set_result)
{
    invocation->result_path = value;
    return true;
}

APPLY(set_count)
{
    return parse_count(value, COUNT_LIMIT, &invocation->request.count, error);
}

APPLY(set_from)
{
    invocation->from = value;
    return true;
}

APPLY(add_filter)
{
    return add_pair(&invocation->filters, value, error);
}

APPLY(set_expiry)
{
    return units_parse_duration(value, &invocation->expiry_milliseconds, error);
}

APPLY(set_color)
{
    invocation->color = value;
    return text_equal(value, "auto") || text_equal(value, "always") || text_equal(value, "never") ||
           failure(error, "'%s' will not do; use auto, always or never", value);
}

APPLY(set_git_branch)
{
    invocation->git_branch = value;
    return true;
}

APPLY(deny_path)
{
    text_list_add(&invocation->request.specification.rules.deny, value);
    return true;
}

APPLY(protect_path)
{
    text_list_add(&invocation->request.specification.rules.protect, value);
    return true;
}

APPLY(unprotect_path)
{
    text_list_add(&invocation->request.specification.rules.unprotect, value);
    return true;
}

APPLY(reveal_path)
{
    text_list_add(&invocation->request.specification.reveal, value);
    return true;
}

APPLY(allow_host)
{
    return network_patterns_add(&invocation->request.specification.network.allow, value, error);
}

APPLY(add_secret)
{
    scoped(secret_rule_clear) struct secret_rule secret = {0};
    if (!secret_rule_parse(value, &secret, error))
        return false;
    network_rules_add_secret(&invocation->request.specification.network, &secret);
    return true;
}

APPLY(set_policy)
{
    /* Letting the last one win would silently drop the restrictions of the first. */
    if (invocation->request.policy_path)
        return failure(error, "it can be given once; join the files");
    invocation->request.policy_path = value;
    return true;
}

APPLY(set_configuration)
{
    invocation->configuration_path = value;
    return true;
}

APPLY(set_listen_address)
{
    invocation->listen_address = value;
    return true;
}

APPLY(set_most_sandboxes)
{
    return parse_count(value, UINT32_MAX, &invocation->most_sandboxes, error);
}

APPLY(set_most_bytes)
{
    return parse_size(value, &invocation->most_bytes, error);
}

APPLY(set_accelerator)
{
    invocation->runtime.accelerator_chosen = true;
    return accelerator_parse(value, &invocation->runtime.accelerator, error);
}

#define SWITCH(member) NULL, offsetof(struct invocation, member)

const struct option_definition *options_all(void)
{
    // clang-format off
    static const struct option_definition options[] = {
        {"name", 0, OPTIONS_IDENTITY, "NAME", "name the sandbox", set_name, 0},
        {"label", 0, OPTIONS_IDENTITY, "K=V", "label it, for ls --filter", add_label, 0},
        {"ttl", 0, OPTIONS_IDENTITY, "1h", "save and stop it after this long", set_lifetime, 0},
        {"ttl", 0, OPTIONS_RESUME, "1h", "give it this long from now, even if it has expired", set_lifetime, 0},
        {"count", 'n', OPTIONS_COUNT, "COUNT", "make this many; with --name, as NAME-1 and so on", set_count, 0},
        {"from", 0, OPTIONS_FROM, "SNAPSHOT", "start from a snapshot", set_from, 0},
        {"share-workspace", 0, OPTIONS_CLONING, NULL,
         "clone or roll back although it writes straight to the host", SWITCH(request.share_workspace)},
        {"workspace", 0, OPTIONS_SHARES, "DIR",
         "the directory at /workspace (default: the current one)", set_workspace, 0},
        {"workspace", 0, OPTIONS_MOVED, "DIR", "where its project is now, if you have moved it", set_workspace, 0},
        {"no-workspace", 0, OPTIONS_SHARES, NULL, "share no workspace", SWITCH(no_workspace)},
        {"mode", 0, OPTIONS_SHARES, "MODE", "branch (default: written only by apply), copy, rw or ro", set_mode, 0},
        {"mode", 0, OPTIONS_TIGHTENING, "ro", "let it change nothing on the host, even by apply", set_mode, 0},
        {"mount", 0, OPTIONS_SHARES, "DIR:GUEST[:rw]",
         "share another directory, read-only by default", add_mount, 0},
        {"deny-path", 0, OPTIONS_RULES | OPTIONS_TIGHTENING, "GLOB", "never let it read or write these", deny_path, 0},
        {"protect", 0, OPTIONS_RULES | OPTIONS_TIGHTENING, "GLOB", "never let it change these", protect_path, 0},
        {"unprotect", 0, OPTIONS_RULES, "GLOB",
         "let it change these, though protected by default", unprotect_path, 0},
        {"reveal", 0, OPTIONS_RULES, "GLOB",
         "let it see these credentials, though hidden by default", reveal_path, 0},
        {"allow", 0, OPTIONS_RULES, "HOST[:PORT]",
         "let it connect there: a name, *.suffix, CIDR, or a preset such as pypi", allow_host, 0},
        {"allow", 0, OPTIONS_TIGHTENING, "HOST[:PORT]",
         "of its parent's hosts, keep only these", allow_host, 0},
        {"secret", 0, OPTIONS_RULES, "ENVNAME@HOST",
         "use this variable's value with that host, unseen by the guest", add_secret, 0},
        {"no-network", 0, OPTIONS_RULES | OPTIONS_TIGHTENING, NULL,
         "no network and no secrets, whatever the policy grants", SWITCH(request.offline)},
        {"policy", 0, OPTIONS_RULES | OPTIONS_TIGHTENING, "FILE", "take rules from this file too", set_policy, 0},
        {"rm", 0, OPTIONS_KEEPING, NULL, "drop its changes to the workspace afterwards", SWITCH(drop_changes)},
        {"image", 0, OPTIONS_MACHINE, "NAME", "base (default), tiny, or an OCI image such as python:3.12", set_image, 0},
        {"entrypoint", 0, OPTIONS_ENTRYPOINT, "PROGRAM", "instead of the image's ENTRYPOINT; '' for none", set_entrypoint, 0},
        {"cpus", 0, OPTIONS_MACHINE, "N", "1 (default) to 32", set_cpus, 0},
        {"cpu-baseline", 0, OPTIONS_MACHINE, "LEVEL", "host (default), or x86-64-v2, -v3 or -v4 for portable snapshots", set_cpu_baseline, 0},
        {"memory", 0, OPTIONS_MACHINE, "SIZE", "RAM (default: 512M)", set_memory, 0},
        {"disk", 0, OPTIONS_MACHINE, "SIZE", "writable disk (default: 8G, sparse)", set_disk, 0},
        {"cold", 0, OPTIONS_MACHINE, NULL, "boot, instead of restoring a template", SWITCH(request.cold)},
        {"env", 'e', OPTIONS_ENVIRONMENT, "K=V", "set an environment variable", add_variable, 0},
        {"user", 0, OPTIONS_USER, "USER", "run as this user (default: the image's)", set_user, 0},
        {"workdir", 0, OPTIONS_EXECUTION, "DIR", "run there (default: /workspace)", set_directory, 0},
        {"timeout", 0, OPTIONS_EXECUTION, "30s", "end the command's whole tree after this long", set_timeout, 0},
        {"tty", 't', OPTIONS_EXECUTION, NULL,
         "give it a terminal (default when stdin and stdout are)", SWITCH(terminal)},
        {"no-tty", 0, OPTIONS_EXECUTION, NULL, "give it no terminal", SWITCH(no_terminal)},
        {"no-stdin", 0, OPTIONS_EXECUTION, NULL, "give it an empty stdin", SWITCH(no_input)},
        {"detach", 'd', OPTIONS_EXECUTION, NULL,
         "return once it has started; its output goes to the log", SWITCH(command.detach)},
        {"result", 0, OPTIONS_EXECUTION, "FILE", "write how it ended there, as JSON", set_result, 0},
        {"filter", 0, OPTIONS_FILTER, "K=V",
         "only those with this label, name, state, image, mode or parent", add_filter, 0},
        {"force", 'f', OPTIONS_REMOVAL, NULL, "drop unapplied changes; pass over missing names", SWITCH(force)},
        {"tree", 0, OPTIONS_REMOVAL, NULL, "remove their forks too, to any depth; all or none", SWITCH(tree)},
        {"purge", 0, OPTIONS_REMOVAL | OPTIONS_DISCARD, NULL,
         "erase at once, unapplied changes too; this cannot be undone", SWITCH(purge)},
        {"purge", 0, OPTIONS_COLLECTION, NULL, "erase all that `cordon undo` could bring back", SWITCH(purge)},
        {"list", 0, OPTIONS_UNDO, NULL, "undo nothing, but list what can be, newest first", SWITCH(list)},
        {"last-saved", 0, OPTIONS_RESUME, NULL,
         "if it has stopped, go back to its last pause, fork or snapshot", SWITCH(last_saved)},
        {"templates", 0, OPTIONS_COLLECTION, NULL, "remove the templates and set-ups too", SWITCH(templates)},
        {"stat", 0, OPTIONS_DIFF, NULL, "list the files, with the size of each change", SWITCH(stat)},
        {"color", 0, OPTIONS_DIFF, "WHEN", "auto (default), always or never", set_color, 0},
        {"patch", 'p', OPTIONS_APPLY, NULL, "ask about each hunk", SWITCH(patch)},
        {"conflict-markers", 0, OPTIONS_APPLY, NULL, "where edits overlap, write both between markers", SWITCH(conflict_markers)},
        {"force", 'f', OPTIONS_APPLY, NULL, "where changes conflict, let the sandbox's win", SWITCH(force)},
        {"git-branch", 0, OPTIONS_APPLY, "NAME", "bring its commits over as this branch", set_git_branch, 0},
        {"ignored", 0, OPTIONS_HIDDEN, NULL, "include the files that git ignores", SWITCH(ignored)},
        {"git-dir", 0, OPTIONS_HIDDEN, NULL, "include the inside of .git", SWITCH(git_directory)},
        {"doubtful", 0, OPTIONS_HIDDEN, NULL, "include what may have been half written when it stopped", SWITCH(doubtful)},
        {"follow", 'f', OPTIONS_FOLLOW, NULL, "go on until the sandbox is removed", SWITCH(follow)},
        {"for", 0, OPTIONS_EXPIRY, "10m", "take it back after this long", set_expiry, 0},
        {"revoke", 0, OPTIONS_TRUST, NULL, "stop trusting it", SWITCH(revoke)},
        {"config", 0, OPTIONS_SERVICE, "FILE", "take pools, limits and TLS from this file", set_configuration, 0},
        {"listen", 0, OPTIONS_SERVICE, "ADDRESS:PORT", "listen there; port 0 takes a free one", set_listen_address, 0},
        {"max-sandboxes", 0, OPTIONS_QUOTA | OPTIONS_SESSION, "N", "let it hold at most this many sandboxes", set_most_sandboxes, 0},
        {"max-storage", 0, OPTIONS_QUOTA, "SIZE", "let it store at most this much", set_most_bytes, 0},
        {"max-size", 0, OPTIONS_COPY, "SIZE", "the most to copy out (default: what the disk can spare)", set_most_bytes, 0},
        {"no-setup", 0, OPTIONS_SETUP, NULL, "pass over the policy's setup commands", SWITCH(request.skip_setup)},
        {"json", 0, OPTIONS_JSON, NULL, "print JSON", SWITCH(json)},
        {"accel", 0, OPTIONS_EVERYWHERE, "kvm|emulated",
         "where to start guests (default: $CORDON_ACCEL, or kvm)", set_accelerator, 0},
        {"help", 'h', OPTIONS_EVERYWHERE, NULL, "print this", SWITCH(help)},
        {0},
    };
    // clang-format on
    return options;
}
