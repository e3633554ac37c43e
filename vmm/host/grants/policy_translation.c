#include "vmm/host/grants/policy_translation.h"

#include <stdlib.h>
#include <string.h>

#include "vmm/base/files.h"
#include "vmm/host/policy/flags.h"

static void add_each(struct policy *rules, enum policy_key key, enum policy_layer layer,
                     const struct text_list *texts)
{
    for (size_t index = 0; index < texts->count; index++)
        flags_add(rules, key, layer, texts->items[index]);
}

bool translation_from_request(const struct sandbox_request *request, struct policy *rules,
                              struct error *error)
{
    scoped_policy_file struct policy_file file = {0};
    if (!policy_file_read(&file, request->policy_path, POLICY_FILE, error))
        return false;
    policy_extend(rules, &file.policy);

    /* By key, so that the order of the flags makes no other policy. */
    for (enum policy_key key = 0; request->flags && key < POLICY_KEY_COUNT; key++) {
        policy_each (flag, request->flags) {
            if (flag->key != key)
                continue;
            /* A later start may be made from another directory. */
            scoped_free char *canonical = key == POLICY_MOUNT ? files_resolve(flag->text) : NULL;
            struct policy_rule rule = *flag;
            rule.text = canonical ?: flag->text;
            policy_add(rules, &rule);
        }
    }
    for (size_t index = 0; index < request->environment.count; index++) {
        const char *pair = request->environment.items[index];
        size_t length = strcspn(pair, "=");
        struct policy_rule *rule = flags_add(rules, POLICY_SET_VARIABLE, POLICY_FLAGS, NULL);
        rule->text = text_format("%.*s", (int)length, pair);
        rule->detail = text_copy(pair + length + (pair[length] == '='));
    }
    if (request->offline)
        flags_add(rules, POLICY_ALLOW, POLICY_FLAGS, NULL)->limits = true;
    return true;
}

bool translation_from_fork(const struct sandbox_request *request, struct policy *rules,
                           struct error *error)
{
    scoped_policy struct policy asked = {0};
    if (!translation_from_request(request, &asked, error))
        return false;
    /* An exemption of the parent's would cut a hole in the fork's new protection. */
    if (policy_find(&asked, POLICY_PROTECT))
        flags_add(&asked, POLICY_UNPROTECT, POLICY_FORK, NULL);
    policy_each (rule, &asked) {
        if (request->offline && rule->key == POLICY_ALLOW && rule->text)
            continue;
        struct policy_rule *added = policy_add(rules, rule);
        added->layer = POLICY_FORK;
        /* A variable is how a fork is told its task, and gives it nothing of the host's. */
        added->limits = rule->key != POLICY_SET_VARIABLE;
        if (rule->key == POLICY_MODE && text_equal(rule->text, "ro")) {
            added->key = POLICY_READ_ONLY;
            text_replace(&added->text, "true");
        }
    }
    return true;
}

void translation_from_snapshot(const struct specification *saved, struct policy *rules)
{
    add_each(rules, POLICY_DENY_PATH, POLICY_SNAPSHOT, &saved->rules.deny);
    add_each(rules, POLICY_PROTECT, POLICY_SNAPSHOT, &saved->rules.protect);
    add_each(rules, POLICY_DENY_HOST, POLICY_SNAPSHOT, &saved->network.deny);
    policy_each (rule, rules) {
        policy_each (earlier, &saved->effective) {
            if (!rule->origin && earlier->key == rule->key && text_equal(earlier->text, rule->text))
                rule->origin = text_copy(earlier->origin);
        }
    }
    policy_each (rule, &saved->asked) {
        if (rule->key == POLICY_SET_VARIABLE)
            flags_add(rules, rule->key, POLICY_SNAPSHOT, rule->text)->detail =
                text_copy(rule->detail);
    }
}

void translation_from_machine(const struct specification *saved, const struct policy *origins,
                              struct policy *rules)
{
    scoped_policy struct policy machine = {0};
    flags_add_shape(&machine, POLICY_SNAPSHOT, &saved->shape);
    flags_add_mode(&machine, POLICY_SNAPSHOT, saved->mode);
    policy_each (rule, &machine) {
        const struct policy_rule *origin = policy_find(origins, rule->key);
        policy_add(rules, origin && text_equal(origin->text, rule->text) ? origin : rule)
            ->remembered = true;
    }
}

static bool apply_mount(const struct policy_rule *rule, struct specification *specification,
                        struct error *error)
{
    if (specification->mount_count == MOUNT_LIMIT)
        return failure(error, "the policy has more than %d mounts; mount a common parent",
                       MOUNT_LIMIT);
    char *host_path = files_resolve(rule->text) ?: text_copy(rule->text);
    specification->mounts[specification->mount_count++] =
        (struct mount_specification){host_path, text_copy(rule->detail), rule->number};
    return true;
}

static void apply_variable(const struct policy_rule *rule, struct text_list *environment)
{
    const char *value = rule->key == POLICY_SET_VARIABLE ? rule->detail : getenv(rule->text);
    if (value)
        text_list_take(environment, text_format("%s=%s", rule->text, value));
}

static bool apply_rule(const struct policy_rule *rule, struct specification *specification,
                       struct error *error)
{
    struct network_rules *network = &specification->network;
    switch (rule->key) {
    case POLICY_MODE:
        return workspace_mode_parse(rule->text, &specification->mode, error);
    case POLICY_MOUNT:
        return apply_mount(rule, specification, error);
    case POLICY_DENY_PATH:
        text_list_add(&specification->rules.deny, rule->text);
        break;
    case POLICY_PROTECT:
        text_list_add(&specification->rules.protect, rule->text);
        break;
    case POLICY_UNPROTECT:
        text_list_add(&specification->rules.unprotect, rule->text);
        break;
    case POLICY_REVEAL:
        text_list_add(&specification->reveal, rule->text);
        break;
    case POLICY_ALLOW:
        text_list_add(&network->allow, rule->text);
        break;
    case POLICY_DENY_HOST:
        text_list_add(&network->deny, rule->text);
        break;
    case POLICY_UPSTREAM_PROXY:
        network->upstream_proxy = text_copy(rule->text);
        break;
    case POLICY_UPSTREAM_CA:
        network->upstream_ca = text_copy(rule->text);
        break;
    case POLICY_SECRET:
        network_rules_add_secret(network, &rule->secret);
        break;
    case POLICY_SET_VARIABLE:
    case POLICY_PASS_VARIABLE:
        apply_variable(rule, &specification->environment);
        break;
    case POLICY_IMAGE:
        specification->shape.image = text_copy(rule->text);
        break;
    case POLICY_CPUS:
        specification->shape.cpus = (uint32_t)rule->number;
        break;
    case POLICY_CPU_BASELINE:
        return cpu_baseline_parse(rule->text, &specification->shape.cpu_baseline, error);
    case POLICY_MEMORY:
        specification->shape.memory = rule->number;
        break;
    case POLICY_DISK:
        specification->shape.disk = rule->number;
        break;
    case POLICY_WORKSPACE_WRITES:
        specification->jail.workspace_write_limit = rule->number;
        break;
    default: /* read from the rules themselves, where they are needed */
        break;
    }
    return true;
}

/* A host variable that holds a secret must not also reach the guest as itself. */
static bool check_secrets_stay_out(const struct policy *effective, struct error *error)
{
    policy_each (secret, effective) {
        if (!policy_key_is_secret(secret->key) || secret->secret.source != SECRET_FROM_ENVIRONMENT)
            continue;
        policy_each (rule, effective) {
            if (rule->key == POLICY_PASS_VARIABLE && text_equal(rule->text, secret->secret.origin))
                return failure(error,
                               "%s is a secret (%s), but environment.pass (%s) would show the "
                               "guest its value; remove one of the two",
                               rule->text, secret->origin, rule->origin);
        }
    }
    return true;
}

bool translation_apply(const struct policy_resolution *resolution,
                       struct specification *specification, struct error *error)
{
    free_pointer(&specification->shape.image);
    specification_drop_mounts(specification);
    path_rule_lists_clear(&specification->rules);
    text_list_clear(&specification->reveal);
    network_rules_clear(&specification->network);
    text_list_clear(&specification->environment);
    specification->jail =
        (struct jail_demands){.required = policy_jail_demands(&resolution->effective)};
    policy_each (rule, &resolution->effective) {
        if (!apply_rule(rule, specification, error))
            return false;
    }
    const struct policy_rule *ceiling = policy_find(&resolution->organisation.policy, POLICY_ALLOW);
    free(specification->ceiling_origin);
    specification->ceiling_origin = ceiling ? text_copy(ceiling->origin) : NULL;
    policy_each (rule, &resolution->organisation.policy) {
        specification->network.has_ceiling |= rule->key == POLICY_ALLOW;
        if (rule->key == POLICY_ALLOW && rule->text)
            text_list_add(&specification->network.ceiling, rule->text);
    }
    if (specification->mode == WORKSPACE_NONE)
        free_pointer(&specification->workspace);
    return check_secrets_stay_out(&resolution->effective, error);
}
