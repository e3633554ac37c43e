/*
 * The result of a tool call. Some clients show a model its text and others its structured
 * content, so each of the two is complete.
 */
#pragma once

#include "vmm/host/cordon.h"

/* Zeroed, it is empty. */
struct answer {
    json_t *body; /* a string: the output, the file or the patch; or NULL */
    json_t *facts;
    struct text_list notes; /* Cordon's own words, after the body */
    bool failed;
};

void answer_clear(struct answer *answer);
#define scoped_answer __attribute__((cleanup(answer_clear)))

/* Adds a member to the structured content, and takes `value` over. */
void answer_set(struct answer *answer, const char *key, json_t *value);

/* One line. It may hold any bytes. */
printf_like(2) void answer_note(struct answer *answer, const char *format, ...);

/* Says what was refused, and why. */
void answer_note_denials(struct answer *answer, const struct outcome *outcome);

/* Puts the lines of runtime_tell before the other notes, as they came before them. */
void answer_note_reports(struct answer *answer, const struct text_list *reports);

/* MCP's CallToolResult. */
json_t *answer_encode(const struct answer *answer);

/* The same, for a call that failed for this reason. */
json_t *answer_encode_failure(const char *reason);
