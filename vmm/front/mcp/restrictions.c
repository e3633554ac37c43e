#include "vmm/front/mcp/restrictions.h"

#include <string.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/document.h"
#include "vmm/host/cordon.h"

enum {
    LIST_LENGTH_LIMIT = 160
};

static void append(char **text, const char *separator, const char *more)
{
    scoped_free char *printable = text_printable(more, strlen(more), false);
    text_append(text, "%s%s", *text ? separator : "", printable);
}

static void append_member(char **text, const char *separator, json_t *row, const char *key)
{
    scoped_free char *member = document_get_text(row, key);
    if (member)
        append(text, separator, member);
}

/* The values of the rules with this key, or NULL if there are none. */
static char *values_of(json_t *rules, const char *key)
{
    char *text = NULL;
    size_t unlisted = 0;
    document_each (row, rules) {
        if (!text_equal(document_get_string(row, "key"), key) ||
            json_object_get(row, "overruled_by"))
            continue;
        if (text && strlen(text) > LIST_LENGTH_LIMIT)
            unlisted++;
        else
            append_member(&text, ", ", row, "value");
    }
    if (unlisted > 0)
        text_append(&text, " and %zu more (see the policy tool)", unlisted);
    return text;
}

/* A sentence, if there are such rules. */
static bool add_sentence(char **text, const char *opening, json_t *rules, const char *key)
{
    scoped_free char *values = values_of(rules, key);
    if (values)
        text_append(text, "%s%s %s.", *text ? " " : "", opening, values);
    return values != NULL;
}

static const char *describe_workspace(const char *mode)
{
    if (text_equal(mode, "branch") || text_equal(mode, "copy"))
        return "/workspace is a private branch of the user's project: changes to it reach the "
               "host only when the user applies them.";
    if (text_equal(mode, "rw"))
        return "/workspace is the user's project: changes to it reach the host at once, and no "
               "rollback undoes them.";
    if (text_equal(mode, "ro"))
        return "/workspace is the user's project, read-only.";
    return "There is no workspace.";
}

char *restrictions_on_files(json_t *rules)
{
    scoped_free char *mode = values_of(rules, "workspace.mode");
    char *text = text_copy(describe_workspace(mode));
    add_sentence(&text, "Also shared:", rules, "mounts");
    append(&text, " ", "No other file of the host is visible.");
    add_sentence(&text, "Denied paths, never readable:", rules, "paths.deny");
    scoped_free char *credentials = values_of(rules, "paths.credentials");
    if (credentials)
        append(&text, " ", "The user's untracked credentials, such as .env, are hidden.");
    add_sentence(&text, "Revealed all the same:", rules, "paths.reveal");
    add_sentence(&text, "Protected paths, never changed on the host:", rules, "paths.protect");
    return text;
}

char *restrictions_on_network(json_t *rules)
{
    char *text = NULL;
    if (!add_sentence(&text, "The network is closed, except to", rules, "network.allow"))
        append(&text, " ", "There is no network access.");
    add_sentence(&text, "Refused in any case:", rules, "network.deny");
    add_sentence(&text, "Revoked:", rules, "network.revoke");
    add_sentence(&text,
                 "These variables hold stand-ins for secrets, good only with their host:", rules,
                 "secrets");
    return text;
}

char *restrictions_on_resources(json_t *rules)
{
    char *text = NULL;
    add_sentence(&text, "Image:", rules, "image");
    add_sentence(&text, "CPUs:", rules, "resources.cpus");
    add_sentence(&text, "Memory:", rules, "resources.memory");
    add_sentence(&text, "Disk:", rules, "resources.disk");
    add_sentence(&text, "Lifetime:", rules, "lifetime");
    return text ?: text_copy("");
}

char *restrictions_in_full(json_t *rules)
{
    char *text = NULL;
    document_each (row, rules) {
        append_member(&text, "\n", row, "key");
        append_member(&text, ": ", row, "value");
        append_member(&text, " in ", row, "share");
        scoped_free char *narrowing = policy_report_narrowing(row);
        append(&text, "", narrowing);
        append_member(&text, ", overruled by ", row, "overruled_by");
    }
    return text ?: text_copy("");
}
