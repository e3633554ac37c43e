/* `history`. */
#include "vmm/base/document.h"
#include "vmm/front/arguments/checkpoint_summary.h"
#include "vmm/front/arguments/output.h"
#include "vmm/front/cli/commands.h"

int command_history(struct invocation *invocation, struct error *error)
{
    static const struct column columns[] = {{"CHECKPOINT", .member = "marked"},
                                            {"FROM", .member = "parent"},
                                            {"AGE", "created", .kind = COLUMN_AGE},
                                            {"STATUS", .member = "ending"},
                                            {"COMMAND", .member = "line"},
                                            {"FILES", .member = "names"},
                                            {0}};
    scoped_json json_t *checkpoints =
        cordon_history(&invocation->runtime, invocation->operands.items[0], error);
    if (!checkpoints)
        return -1;
    if (invocation->json) {
        output_json(checkpoints);
        return 0;
    }
    document_each (checkpoint, checkpoints)
        checkpoint_summarize(checkpoint);
    output_rows(checkpoints, columns);
    return 0;
}
