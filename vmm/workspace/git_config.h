/* Reading files in the syntax of git's configuration, which a guest may have written. */
#pragma once

#include "vmm/base/text.h"

/*
 * `key` is "section.name" in lower case; `qualified` says that a subsection stood between the two.
 * A key without a value has "".
 */
typedef void git_config_visitor(void *context, const char *key, bool qualified, const char *value);

/* The text of a regular file, or NULL. One of many megabytes has the errno EFBIG. Allocated. */
char *git_config_load(const char *path);

/* Visits each setting in order. Includes are not followed, and lines that git rejects are passed.
 */
void git_config_parse(const char *text, git_config_visitor *visit, void *context);

/* `value` as it must be written after the equals sign. Allocated. */
char *git_config_quote(const char *value);
