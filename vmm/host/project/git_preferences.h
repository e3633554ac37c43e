/* The only settings of the user's git that a guest is given. None holds a secret or runs a program.
 */
#pragma once

#include "vmm/base/text.h"

enum git_preference {
    GIT_USER_NAME,
    GIT_USER_EMAIL,
    GIT_AUTOCRLF,
    GIT_EOL,
    GIT_SAFECRLF,
    /* These name files, whose contents the guest gets. */
    GIT_EXCLUDES_FILE,
    GIT_ATTRIBUTES_FILE,
    GIT_PREFERENCE_COUNT
};

/* For `git config --get-regexp`. */
#define GIT_PREFERENCES_PATTERN                                                                    \
    "^(user\\.(name|email)|core\\.(autocrlf|eol|safecrlf|excludesfile|attributesfile))$"

/* Zeroed, none is set. */
struct git_preferences {
    char *values[GIT_PREFERENCE_COUNT];
};

void git_preferences_clear(struct git_preferences *preferences);

/* `key` is in lower case. GIT_PREFERENCE_COUNT if it is none of them. */
enum git_preference git_preference_named(const char *key);

void git_preferences_set(struct git_preferences *preferences, enum git_preference which,
                         const char *value);

/* Makes the paths of the files absolute or NULL, and supplies git's defaults for them. */
void git_preferences_locate(struct git_preferences *preferences);

/* Both allocate. A file in the user's folder of git's, or NULL; and `path` with its ~/ expanded. */
char *git_user_file(const char *name);
char *git_expand_home(const char *path);

/* Adds the names and contents, in turn, of "gitconfig" and what it finds beside it in `folder`. */
void git_preferences_export(const struct git_preferences *preferences, const char *folder,
                            struct text_list *files);
