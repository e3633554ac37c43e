/* `ls`, `logs` and `audit`. */
#include <errno.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/document.h"
#include "vmm/base/units.h"
#include "vmm/front/arguments/output.h"
#include "vmm/front/cli/commands.h"

static bool has_expired(json_t *description)
{
    int64_t deadline = document_get_integer(description, "expires");
    return deadline != 0 && deadline <= time(NULL);
}

static bool passes(json_t *description, const struct text_list *filters)
{
    json_t *labels = json_object_get(description, "labels");
    for (size_t index = 0; index < filters->count; index++) {
        /* The table shows this state, though to JSON such a sandbox is stopped or paused. */
        if (text_equal(filters->items[index], "state=expired") && has_expired(description))
            continue;
        scoped_free char *key = text_copy(filters->items[index]);
        char *value = strchr(key, '=');
        *value++ = '\0';
        if (!text_equal(document_get_string(labels, key), value) &&
            !text_equal(document_get_string(description, key), value))
            return false;
    }
    return true;
}

static size_t generation(json_t *description)
{
    return json_array_size(json_object_get(description, "ancestors"));
}

/*
 * Each goes under its nearest ancestor that is listed. The name of its parent would not do, since
 * that may have been removed, and its name used again.
 */
static json_t *arrange_forks(json_t *descriptions)
{
    scoped_json json_t *listed = json_object();
    document_each (description, descriptions)
        json_object_set(listed, document_get_string(description, "id"), description);
    document_each (description, descriptions) {
        json_t *ancestors = json_object_get(description, "ancestors");
        document_each (identifier, ancestors) {
            json_t *above = json_object_get(listed, json_string_value(identifier) ?: "");
            /* So that no damaged record can make a loop, which would hide its members. */
            if (above && generation(above) < generation(description))
                json_object_set(description, "above", json_object_get(above, "name"));
        }
    }
    return output_arrange_tree(descriptions, "above");
}

static void print_sandboxes(json_t *descriptions, bool as_tree)
{
    const struct column columns[] = {{"NAME", .member = as_tree ? "indented" : "name"},
                                     {"STATE", .member = "state"},
                                     {"IMAGE", .member = "image"},
                                     {"CPUS", "cpus", .kind = COLUMN_COUNT},
                                     {"MEMORY", "memory", .kind = COLUMN_SIZE},
                                     {"AGE", "created", .kind = COLUMN_AGE},
                                     {"PARENT", .member = "parent"},
                                     {"MODE", .member = "mode"},
                                     {"WORKSPACE", .member = "workspace"},
                                     {0}};
    document_each (description, descriptions) {
        if (has_expired(description))
            json_object_set_new(description, "state", json_string("expired"));
    }
    scoped_json json_t *tree = as_tree ? arrange_forks(descriptions) : NULL;
    output_rows(tree ?: descriptions, columns);
}

int command_list(struct invocation *invocation, struct error *error)
{
    /* A script may take the first column for a name. */
    bool as_tree = !invocation->json && (invocation->tree || isatty(STDOUT_FILENO));
    scoped_json json_t *all = cordon_list(&invocation->runtime, as_tree, error);
    scoped_json json_t *descriptions = json_array();
    if (!all)
        return -1;
    document_each (description, all) {
        if (passes(description, &invocation->filters))
            json_array_append(descriptions, description);
    }
    if (invocation->json)
        output_json(descriptions);
    else
        print_sandboxes(descriptions, as_tree);
    return 0;
}

int command_logs(struct invocation *invocation, struct error *error)
{
    const char *name = invocation->operands.items[0];
    scoped_writer struct wire_writer log = {0};
    if (!cordon_read_log(&invocation->runtime, name, &log, error))
        return -1;
    scoped_free char *printable = text_printable(log.data, log.size, true);
    if (invocation->json) {
        scoped_json json_t *report = json_pack("{ss ss}", "sandbox", name, "log", printable);
        output_json(report);
    } else if (isatty(STDOUT_FILENO)) {
        fputs(printable, stdout);
    } else if (log.size > 0) {
        fwrite(log.data, 1, log.size, stdout);
    }
    return 0;
}

int command_audit(struct invocation *invocation, struct error *error)
{
    bool printed = audit_print(&invocation->runtime, invocation->operands.items[0],
                               invocation->follow, STDOUT_FILENO, error);
    return printed || error->code == EPIPE ? 0 : -1;
}
