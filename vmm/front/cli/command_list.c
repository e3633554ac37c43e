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
#include "vmm/host/sandbox/audit.h"

static bool passes(const struct sandbox *sandbox, json_t *description,
                   const struct text_list *filters)
{
    json_t *labels = json_object_get(description, "labels");
    for (size_t index = 0; index < filters->count; index++) {
        /* The table shows this state, though to JSON such a sandbox is stopped or paused. */
        if (text_equal(filters->items[index], "state=expired") && sandbox_has_expired(sandbox))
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

static void add_row(struct text_list *cells, const struct sandbox *sandbox, json_t *description)
{
    const struct specification *specification = &sandbox->specification;
    scoped_free char *cpus = text_format("%u", specification->shape.cpus);
    const char *state = json_string_value(json_object_get(description, "state"));
    text_list_add(cells, sandbox->name);
    text_list_add(cells, sandbox_has_expired(sandbox) ? "expired" : state);
    text_list_add(cells, specification->shape.image);
    text_list_add(cells, cpus);
    text_list_add(cells, units_format_size(specification->shape.memory).text);
    text_list_add(cells, units_format_age(time(NULL) - sandbox->created).text);
    text_list_add(cells, sandbox->parent ?: "-");
    text_list_add(cells, workspace_mode_name(specification->mode));
    text_list_add(cells, specification->workspace ?: "-");
}

int command_list(struct invocation *invocation, struct error *error)
{
    static const char *const headings[] = {"NAME", "STATE",  "IMAGE", "CPUS",     "MEMORY",
                                           "AGE",  "PARENT", "MODE",  "WORKSPACE"};
    scoped_text_list struct text_list names = {0};
    scoped_text_list struct text_list cells = {0};
    scoped_json json_t *descriptions = json_array();
    if (!sandbox_list(&invocation->runtime, &names, error))
        return -1;
    for (size_t index = 0; index < ARRAY_LENGTH(headings); index++)
        text_list_add(&cells, headings[index]);
    for (size_t index = 0; index < names.count; index++) {
        scoped_sandbox struct sandbox sandbox = SANDBOX_CLOSED;
        if (!sandbox_open(&sandbox, &invocation->runtime, names.items[index], SANDBOX_PEEK,
                          error)) {
            if (error->code != ENOENT)
                output_notice(error->message);
            continue;
        }
        scoped_json json_t *description = sandbox_describe(&sandbox);
        if (passes(&sandbox, description, &invocation->filters)) {
            json_array_append(descriptions, description);
            add_row(&cells, &sandbox, description);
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
    scoped_sandbox struct sandbox sandbox = SANDBOX_CLOSED;
    scoped_writer struct wire_writer log = {0};
    if (!sandbox_open(&sandbox, &invocation->runtime, invocation->operands.items[0], SANDBOX_PEEK,
                      error))
        return -1;
    sandbox_read_log(&sandbox, &log);
    scoped_free char *printable = text_printable(log.data, log.size, true);
    if (invocation->json) {
        scoped_json json_t *report =
            json_pack("{ss ss}", "sandbox", sandbox.name, "log", printable);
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
