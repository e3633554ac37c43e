/* `doctor`. */

#include <stdio.h>

#include "vmm/base/document.h"
#include "vmm/front/arguments/output.h"
#include "vmm/front/cli/commands.h"
#include "vmm/front/cli/self_test.h"

static void print_row(const json_t *row)
{
    const char *remedy = document_get_string(row, "remedy");
    const char *name = document_get_string(row, "name");
    const char *status = document_get_flag(row, "ok")         ? "ok"
                         : document_get_flag(row, "required") ? "FAILED"
                         : document_get_flag(row, "advisory") ? "warning"
                         : strstr(name, "jail")               ? "missing"
                                                              : "unused";
    printf("%-7s %-19s %s\n", status, name, document_get_string(row, "detail"));
    if (remedy)
        printf("%-27s remedy: %s\n", "", remedy);
}

static void print_verdict(enum accelerator chosen, const bool usable[static 2])
{
    enum accelerator other = chosen == ACCELERATOR_KVM ? ACCELERATOR_EMULATED : ACCELERATOR_KVM;
    printf("\nSandboxes %s run with --accel %s.\n", usable[chosen] ? "can" : "cannot",
           accelerator_name(chosen));
    if (!usable[chosen] && usable[other])
        printf("They can with --accel %s%s.\n", accelerator_name(other),
               other == ACCELERATOR_EMULATED ? ", which is slow and is no security boundary" : "");
}

static void print_fact(const char *name, const json_t *value)
{
    scoped_free char *encoded = json_dumps(value, JSON_ENCODE_ANY);
    printf("%-27s %s\n", name, json_is_null(value) ? "unknown" : json_string_value(value) ?: encoded);
}

static void print_facts(json_t *facts)
{
    const char *name;
    json_t *value;
    json_object_foreach(facts, name, value)
    {
        if (!json_is_object(value))
            print_fact(name, value);
    }
    json_object_foreach(json_object_get(facts, "vulnerabilities"), name, value)
        print_fact(name, value);
    putchar('\n');
}

static void print_step(const json_t *step)
{
    bool passed = document_get_flag(step, "ok");
    printf("%-7s %-9s %6lld ms %s\n", passed ? "ok" : "FAILED", document_get_string(step, "name"),
           json_integer_value(json_object_get(step, "ms")), document_get_string(step, "what"));
    if (!passed)
        printf("%-27s %s\n", "", document_get_string(step, "error"));
    fflush(stdout);
}

/* Rows that only say where a file is are left out, as are those of the other accelerator. */
static json_t *select_for_pasting(const struct trial *trial, json_t *rows)
{
    json_t *selected = json_array();
    document_each (row, rows) {
        bool failed = document_get_flag(row, "required") && !document_get_flag(row, "ok");
        if (!failed && !document_get_flag(row, "advisory") &&
            !strstr(document_get_string(row, "name"), "jail"))
            continue;
        for (const char *const *key = (const char *[]){"detail", "remedy", NULL}; *key; key++) {
            const char *text = document_get_string(row, *key);
            scoped_free char *concealed = text ? trial_conceal(trial, text) : NULL;
            json_object_set_new(row, *key, document_text(concealed));
        }
        json_array_append(selected, row);
    }
    return selected;
}

/* Of the user's policy, only this is kept: the rest could share files or run commands. */
static const char *choose_policy(json_t *rows)
{
    document_each (row, rows) {
        if (text_equal(document_get_string(row, "name"), "accept-weak"))
            return "jail: {accept_weak: true}\n";
    }
    return NULL;
}

/* Fills `report`. False only if the steps could not even be tried. */
static bool examine_and_try(struct invocation *invocation, struct trial *trial, json_t *report,
                            struct error *error)
{
    bool usable[2];
    json_t *facts = cordon_describe_host();
    json_object_set_new(facts, "accel", json_string(accelerator_name(trial->accelerator)));
    scoped_json json_t *rows = cordon_examine(&invocation->runtime, usable);
    json_t *checks = select_for_pasting(trial, rows), *steps = json_array();
    json_object_update_new(
        report, json_pack("{so so so}", "host", facts, "checks", checks, "steps", steps));
    if (!invocation->json) {
        print_facts(facts);
        document_each (row, checks)
            print_row(row);
        if (!usable[trial->accelerator])
            print_verdict(trial->accelerator, usable);
        else
            putchar('\n');
        fflush(stdout);
    }
    if (!trial_isolate(trial, choose_policy(rows), error))
        return false;
    bool passed = usable[trial->accelerator] &&
                  self_test_run(trial, steps, invocation->json ? NULL : print_step);
    json_object_set_new(report, "ok", json_boolean(passed));
    return true;
}

static int test_self(struct invocation *invocation, json_t *report, struct error *error)
{
    scoped(trial_clear) struct trial trial;
    bool tried = trial_open(&trial, invocation->runtime.accelerator, error) &&
                 examine_and_try(invocation, &trial, report, error);
    struct error later;
    if (!trial_close(&trial, &TEXT_LIST(SELF_TEST_SANDBOXES), tried ? error : &later) || !tried) {
        scoped_free char *reason = trial_conceal(&trial, error->message);
        json_object_update_new(
            report, json_pack("{sb so}", "ok", false, "error", document_escaped_text(reason)));
        json_object_update_missing_new(report,
                                       json_pack("{s{} s[] s[]}", "host", "checks", "steps"));
        if (invocation->json)
            output_json(report);
        return -1;
    }
    bool passed = document_get_flag(report, "ok");
    if (invocation->json)
        output_json(report);
    else
        printf("\nThe self-test %s.\n", passed ? "passed" : "FAILED");
    return passed ? 0 : EXIT_FAILED;
}

int command_doctor(struct invocation *invocation, struct error *error)
{
    enum accelerator chosen = invocation->runtime.accelerator;
    scoped_json json_t *report =
        json_pack("{sb ss}", "ok", false, "accel", accelerator_name(chosen));
    if (invocation->self_test)
        return test_self(invocation, report, error);
    bool usable[2];
    json_t *rows = cordon_examine(&invocation->runtime, usable);
    json_object_update_new(report, json_pack("{sb so}", "ok", usable[chosen], "checks", rows));
    if (invocation->json) {
        output_json(report);
    } else {
        document_each (row, rows)
            print_row(row);
        print_verdict(chosen, usable);
    }
    return usable[chosen] ? 0 : EXIT_FAILED;
}
