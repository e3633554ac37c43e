/* `verify`. */
#include "vmm/base/document.h"
#include "vmm/front/arguments/output.h"
#include "vmm/front/cli/commands.h"

int command_verify(struct invocation *invocation, struct error *error)
{
    bool named = invocation->operands.count > 0;
    if (named && (invocation->groups_used & ~(OPTIONS_JSON | OPTIONS_EVERYWHERE)))
        return output_misuse(
            "give either a sandbox's name, or the options of `run` to verify a new one");
    scoped_json json_t *results =
        cordon_verify(&invocation->runtime, named ? invocation->operands.items[0] : NULL,
                      &invocation->request, error);
    if (!results)
        return -1;
    scoped_text_list struct text_list cells = {0};
    text_list_extend(&cells, &TEXT_LIST("RESULT", "CHECK", "SUBJECT"));
    bool all_passed = true;
    document_each (result, results) {
        bool passed = document_get_flag(result, "passed");
        scoped_free char *subject = document_get_text(result, "subject");
        text_list_extend(&cells, &TEXT_LIST(passed ? "pass" : "FAIL",
                                            document_get_string(result, "check"), subject));
        all_passed &= passed;
    }
    if (invocation->json)
        output_json(results);
    else
        output_table(&cells, 3);
    return all_passed ? 0 : EXIT_FAILED;
}
