/* Reading files in the syntax of git's configuration, which a guest may have written. */
#pragma once

#include "vmm/base/wire.h"

/*
 * `key` is "section.name" in lower case; `qualified` says that a subsection stood between the two.
 * A key without a value has "".
 */
typedef void git_config_visitor(void *context, const char *key, bool qualified, const char *value);

/*
 * Fills the empty `bytes` with a regular file's, and a NUL that its size does not count. The path
 * is as for openat. A file above the limit has the errno EFBIG.
 */
bool git_config_load_bytes(int directory, const char *path, size_t limit,
                           struct wire_writer *bytes);

/* The text of a regular file, or NULL. One of many megabytes has the errno EFBIG. Allocated. */
char *git_config_load(const char *path);

/* Visits each setting in order. Includes are not followed, and lines that git rejects are passed.
 */
void git_config_visit(const char *text, git_config_visitor *visit, void *context);

/* Given what a visitor is, returns whether the setting stays. */
typedef bool git_config_judge(void *context, const char *key, bool qualified, const char *value);

/* Takes settings out of `text`, and leaves every other byte. Returns whether it took any. */
bool git_config_filter(char *text, git_config_judge *keeps, void *context);

/* `value` as it must be written after the equals sign. Allocated. */
char *git_config_quote(const char *value);
