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
        if (!text_equal(json_string_value(json_object_get(labels, key)), value) &&
            !text_equal(json_string_value(json_object_get(description, key)), value))
            return false;
    }
    return true;
}

static void add_text(struct text_list *cells, json_t *description, const char *member)
{
    scoped_free char *text = document_get_text(description, member);
    text_list_add(cells, text ?: "-");
}

static void add_row(struct text_list *cells, json_t *description)
{
    scoped_free char *cpus = text_format("%d", (int)document_get_integer(description, "cpus"));
    const char *state = json_string_value(json_object_get(description, "state"));
    add_text(cells, description, "name");
    text_list_add(cells, has_expired(description) ? "expired" : state);
    add_text(cells, description, "image");
    text_list_add(cells, cpus);
    text_list_add(cells, units_format_size(document_get_integer(description, "memory")).text);
    text_list_add(cells,
                  units_format_age(time(NULL) - document_get_integer(description, "created")).text);
    add_text(cells, description, "parent");
    add_text(cells, description, "mode");
    add_text(cells, description, "workspace");
}

int command_list(struct invocation *invocation, struct error *error)
{
    static const char *const headings[] = {"NAME", "STATE",  "IMAGE", "CPUS",     "MEMORY",
                                           "AGE",  "PARENT", "MODE",  "WORKSPACE"};
    scoped_json json_t *all = cordon_list(&invocation->runtime, error);
    scoped_text_list struct text_list cells = {0};
    scoped_json json_t *descriptions = json_array();
    if (!all)
        return -1;
    for (size_t index = 0; index < ARRAY_LENGTH(headings); index++)
        text_list_add(&cells, headings[index]);
    for (size_t index = 0; index < json_array_size(all); index++) {
        json_t *description = json_array_get(all, index);
        if (passes(description, &invocation->filters)) {
            json_array_append(descriptions, description);
            add_row(&cells, description);
        }
    }
    if (invocation->json)
        output_json(descriptions);
    else
        output_table(&cells, ARRAY_LENGTH(headings));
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
