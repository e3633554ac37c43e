/* `verify`. */
#include "vmm/base/document.h"
#include "vmm/front/arguments/output.h"
#include "vmm/front/cli/commands.h"

int command_verify(struct invocation *invocation, struct error *error)
{
    bool named = invocation->operands.count > 0;
    if (named && (invocation->groups_used & ~(OPTIONS_JSON | OPTIONS_EVERYWHERE))) {
        output_notice("give either a sandbox's name, or the options of `run` to verify a new one");
        return EXIT_MISUSED;
    }
    scoped_json json_t *results =
        cordon_verify(&invocation->runtime, named ? invocation->operands.items[0] : NULL,
                      &invocation->request, error);
    if (!results)
        return -1;
    scoped_text_list struct text_list cells = {0};
    text_list_add(&cells, "RESULT");
    text_list_add(&cells, "CHECK");
    text_list_add(&cells, "SUBJECT");
    bool all_passed = true;
    for (size_t index = 0; index < json_array_size(results); index++) {
        json_t *result = json_array_get(results, index);
        bool passed = json_is_true(json_object_get(result, "passed"));
        scoped_free char *subject = document_get_text(result, "subject");
        text_list_add(&cells, passed ? "pass" : "FAIL");
        text_list_add(&cells, json_string_value(json_object_get(result, "check")));
        text_list_add(&cells, subject);
        all_passed &= passed;
    }
    if (invocation->json)
        output_json(results);
    else
        output_table(&cells, 3);
    return all_passed ? 0 : EXIT_FAILED;
}
