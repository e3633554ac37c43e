#include "vmm/host/policy/origins.h"

#include <string.h>

#include "vmm/base/document.h"
#include "vmm/host/policy/stored_rules.h"
#include "vmm/host/project/paths.h"

enum {
    LINK_RULE_LIMIT = 32 /* each may take a search of the directory */
};

static bool is_path_rule(const struct policy_rule *rule)
{
    return rule->key == POLICY_DENY_PATH || rule->key == POLICY_PROTECT;
}

static struct text_list *list_for(struct path_rule_lists *lists, enum policy_key key)
{
    return key == POLICY_DENY_PATH ? &lists->deny : &lists->protect;
}

const struct policy_rule *origins_find_link_rule(const struct policy *policy, const char *directory,
                                                 enum policy_key key, const char *pattern)
{
    size_t tried = 0;
    policy_each (rule, policy) {
        if (!is_path_rule(rule) || tried++ >= LINK_RULE_LIMIT)
            continue;
        scoped_path_rule_lists struct path_rule_lists lists = {0};
        struct error unreadable;
        text_list_add(list_for(&lists, rule->key), rule->text);
        paths_extend_rules(directory, &lists, &unreadable);
        if (text_list_contains(list_for(&lists, key), pattern))
            return rule;
    }
    return NULL;
}

/* Whether `said` is how the monitor or the proxy names the rule. */
static bool is_named(const struct policy_rule *rule, const char *said)
{
    const struct policy_key_definition *key = policy_key_definition(rule->key);
    scoped_free char *value = policy_rule_value(rule);
    if (rule->key == POLICY_SECRET) {
        scoped_free char *opening = text_format("the secret rule %s ", value);
        return text_starts_with(said, opening);
    }
    scoped_free char *quoted = text_shell_quote(value);
    scoped_free char *name = is_path_rule(rule) ? text_format("%s %s", key->flag, quoted)
                                                : text_format("%s %s", key->name, value);
    return text_equal(said, name);
}

/* The share's own patterns start with a slash, so one is quoted whole or not at all. */
static const struct policy_rule *find_behind_link(const struct specification *specification,
                                                  const char *said)
{
    /* Of those that protect, nearly all are git's defaults, which no search would explain. */
    const char *pattern = strchr(said, '/');
    if (!pattern || !specification->workspace || strstr(pattern, "/.git"))
        return NULL;
    scoped_free char *bare = text_format("%.*s", (int)strcspn(pattern, "'"), pattern);
    enum policy_key key = text_starts_with(said, "--protect ") ? POLICY_PROTECT : POLICY_DENY_PATH;
    return origins_find_link_rule(&specification->effective, specification->workspace, key, bare);
}

static void explain_by(const struct policy_rule *rule, struct denial *denial)
{
    static const char *const remedies[POLICY_LAYER_COUNT] = {
        [POLICY_USER] = "remove the rule from that file, and start the sandbox again",
        [POLICY_PROJECT] = "remove the rule from that file, and start the sandbox again",
        [POLICY_SNAPSHOT] = "create a sandbox without --from, as the rule came with the snapshot",
        [POLICY_FILE] = "remove the rule from that file, and create another sandbox",
        [POLICY_FORK] = "fork its parent again without that rule",
        [POLICY_ORGANISATION] = "ask an administrator to change that file",
    };
    bool from_file = rule->origin && rule->origin[0] == '/';
    if (from_file)
        text_replace(&denial->origin, rule->origin);
    if (from_file && is_path_rule(rule)) {
        text_replace(&denial->rule, policy_key_definition(rule->key)->name);
        text_append(&denial->rule, " %s", rule->text);
    }
    /* An exemption is the narrower remedy, and a secret's refusal has its own. */
    bool can_be_exempted = rule->key == POLICY_PROTECT && rule->layer != POLICY_ORGANISATION &&
                           rule->layer != POLICY_FORK;
    if (remedies[rule->layer] && !can_be_exempted && rule->key != POLICY_SECRET)
        text_replace(&denial->remedy, remedies[rule->layer]);
}

static bool can_refuse(const struct policy_rule *rule)
{
    return is_path_rule(rule) || rule->key == POLICY_DENY_HOST || rule->key == POLICY_SECRET;
}

void origins_explain(const struct specification *specification, struct denial *denial)
{
    policy_each (rule, &specification->effective) {
        if (can_refuse(rule) && is_named(rule, denial->rule)) {
            explain_by(rule, denial);
            return;
        }
    }
    const struct policy_rule ceiling = {
        .key = POLICY_ALLOW, .layer = POLICY_ORGANISATION, .origin = specification->ceiling_origin};
    const struct policy_rule *cause = NULL;
    if (text_starts_with(denial->rule, "network ceiling ") && ceiling.origin)
        cause = &ceiling;
    else if (text_starts_with(denial->rule, "--"))
        cause = find_behind_link(specification, denial->rule);
    if (cause)
        explain_by(cause, denial);
}

json_t *origins_describe(const struct denial *denial)
{
    return json_pack("{so so so so so}", "kind", document_text(denial->kind), "subject",
                     document_text(denial->subject), "rule", document_text(denial->rule), "origin",
                     document_text(denial->origin), "remedy",
                     document_text(denial->remedy[0] ? denial->remedy : NULL));
}

json_t *origins_encode(const struct specification *specification)
{
    scoped_policy struct policy rules = {0};
    policy_each (rule, &specification->effective) {
        if (can_refuse(rule))
            policy_add(&rules, rule);
    }
    return json_pack("{so so so}", "rules", policy_record_encode(&rules), "workspace",
                     document_text(specification->workspace), "ceiling",
                     document_text(specification->ceiling_origin));
}

bool origins_decode(json_t *object, struct specification *specification, struct error *error)
{
    specification->workspace = document_get_text(object, "workspace");
    specification->ceiling_origin = document_get_text(object, "ceiling");
    return policy_record_decode(json_object_get(object, "rules"), &specification->effective, error);
}
