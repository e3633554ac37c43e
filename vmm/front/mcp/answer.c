#include "vmm/front/mcp/answer.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "vmm/base/document.h"

enum {
    NOTE_LIMIT = 2048,
    DENIALS_SHOWN = 10,
};

void answer_clear(struct answer *answer)
{
    json_decref(answer->body);
    json_decref(answer->facts);
    text_list_clear(&answer->notes);
    *answer = (struct answer){0};
}

void answer_set(struct answer *answer, const char *key, json_t *value)
{
    answer->facts = answer->facts ?: json_object();
    json_object_set_new(answer->facts, key, value);
}

void answer_note(struct answer *answer, const char *format, ...)
{
    char note[NOTE_LIMIT];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(note, sizeof note, format, arguments);
    va_end(arguments);
    text_list_take(&answer->notes, text_printable(note, strlen(note), true));
}

void answer_note_denials(struct answer *answer, const struct outcome *outcome)
{
    size_t count = json_array_size(outcome->denials);
    for (size_t index = 0; index < count && index < DENIALS_SHOWN; index++) {
        json_t *denial = json_array_get(outcome->denials, index);
        scoped_free char *subject = document_get_text(denial, "subject");
        scoped_free char *rule = document_get_text(denial, "rule");
        scoped_free char *origin = document_get_text(denial, "origin");
        scoped_free char *remedy = document_get_text(denial, "remedy");
        scoped_free char *named = origin ? text_format("%s (%s)", rule, origin) : text_copy(rule);
        answer_note(answer, "denied: %.300s, by the rule %.900s. %s%.500s", subject, named,
                    remedy && remedy[0] ? "Only the user can grant it; they would "
                                        : "It cannot be granted.",
                    remedy ?: "");
    }
    if (count > DENIALS_SHOWN)
        answer_note(answer, "and at least %zu more denials", count - DENIALS_SHOWN);
}

/* A report ends with the user's remedy, where the agent has one of its own. */
static void note_report(struct answer *answer, const char *report)
{
    static const struct {
        const char *start, *users, *agents;
    } remedies[] = {
        {"removed ", "; `cordon undo ",
         "; the user can bring it back with `cordon undo` and its name"},
        {"", "; `cordon undo ", "; the undo tool takes that back"},
        {"", "; `cordon sync ", "; the sync tool merges the host's changes in"},
    };
    for (size_t index = 0; index < ARRAY_LENGTH(remedies); index++) {
        const char *remedy = strstr(report, remedies[index].users);
        if (remedy && text_starts_with(report, remedies[index].start)) {
            answer_note(answer, "%.*s%s", (int)(remedy - report), report, remedies[index].agents);
            return;
        }
    }
    answer_note(answer, "%s", report);
}

void answer_note_reports(struct answer *answer, const struct text_list *reports)
{
    scoped_text_list struct text_list later = answer->notes;
    answer->notes = (struct text_list){0};
    for (size_t index = 0; index < reports->count; index++)
        note_report(answer, reports->items[index]);
    text_list_extend(&answer->notes, &later);
}

static json_t *text_block(json_t *text)
{
    return json_pack("{ss so}", "type", "text", "text", text);
}

/* The notes are a block of their own, so that a file's text stays exact. */
json_t *answer_encode(const struct answer *answer)
{
    json_t *content = json_array();
    if (json_string_length(answer->body) > 0)
        json_array_append_new(content, text_block(json_incref(answer->body)));
    scoped_free char *lines = NULL;
    for (size_t index = 0; index < answer->notes.count; index++)
        text_append(&lines, "%s[%s]", index ? "\n" : "", answer->notes.items[index]);
    if (lines)
        json_array_append_new(content, text_block(json_string(lines)));

    json_t *structured = json_copy(answer->facts) ?: json_object();
    json_object_set_new(structured, "notes", document_text_list(&answer->notes));
    return json_pack("{so so sb}", "content", content, "structuredContent", structured, "isError",
                     answer->failed);
}

json_t *answer_encode_failure(const char *reason)
{
    scoped_answer struct answer answer = {.failed = true};
    answer_note(&answer, "%s", reason);
    return answer_encode(&answer);
}
