#include "vmm/host/history/listing.h"

#include "vmm/base/document.h"
#include "vmm/host/history/budget.h"
#include "vmm/host/history/checkpoints.h"
#include "vmm/host/history/recording.h"

static void explain(const struct sandbox *sandbox)
{
    const char *name = sandbox->name;
    if (!recording_is_wanted(sandbox))
        runtime_tell(sandbox->runtime,
                     text_format("%s takes no checkpoints, as %s", name,
                                 sandbox->transient ? "it ends with its command"
                                 : budget_exists(sandbox->runtime)
                                     ? "the policy that it started with lacks `history: true`"
                                     : "CORDON_HISTORY_LIMIT is 0"));
    else if (!budget_has_room(sandbox))
        runtime_tell(
            sandbox->runtime,
            text_format("%s takes no checkpoints now, as the disk is nearly full; make room",
                        name));
    if (specification_writes_to_host(&sandbox->specification))
        runtime_tell(sandbox->runtime,
                     text_format("%s writes straight to a host directory; a checkpoint neither "
                                 "lists those files nor takes them back",
                                 name));
}

json_t *listing_describe_history(const struct sandbox *sandbox)
{
    size_t count;
    scoped_free struct checkpoint_name *names =
        checkpoints_list(sandbox->runtime, sandbox->identifier, &count);
    scoped_free char *head = checkpoint_read_head(sandbox);
    json_t *descriptions = json_array();
    for (size_t index = 0; index < count; index++) {
        const struct checkpoint_text name = checkpoint_name_format(names[index]);
        scoped_free char *path = checkpoints_path(sandbox->runtime, sandbox->identifier, name.text);
        scoped_json json_t *record = checkpoint_read(path);
        if (!record)
            continue;
        json_t *description =
            json_pack("{ss sI sb sb}", "checkpoint", name.text, "created",
                      (json_int_t)document_get_integer(record, "created_ms") / 1000, "current",
                      text_equal(head, name.text), "restorable", checkpoint_has_machine(path));
        const char *const members[] = {"parent",      "command", "status",
                                       "duration_ms", "files",   "more_files"};
        for (size_t member = 0; member < ARRAY_LENGTH(members); member++)
            json_object_set(description, members[member],
                            json_object_get(record, members[member]) ?: json_null());
        json_array_append_new(descriptions, description);
    }
    explain(sandbox);
    return descriptions;
}
