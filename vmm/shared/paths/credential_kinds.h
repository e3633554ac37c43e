/* What a credential looks like: its name says which kind it may be, and its bytes whether it is. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum credential_kind {
    CREDENTIAL_NONE,
    CREDENTIAL_SUSPECT, /* may hold one, but a project would go wrong without the file */
    CREDENTIAL_ALWAYS,
    CREDENTIAL_KEY_ALWAYS,
    CREDENTIAL_KEY_UNLESS_PUBLIC,
    CREDENTIAL_KEY_IF_PRIVATE,
    CREDENTIAL_SETTINGS, /* if one of them gives a password or the like */
    CREDENTIAL_JSON,     /* if it has a member that only a provider's credential has */
    /* These two stay, without their tokens (git_tokens.h). */
    CREDENTIAL_GIT_SETTINGS,
    CREDENTIAL_GIT_LOG,
};

/* `path` is below a directory that is called `top`. Case makes no difference. */
enum credential_kind credential_kind_of(const char *top, const char *path);

/* For the other kinds than git's. A NUL follows the bytes. */
bool credential_kind_confirm(enum credential_kind kind, const char *bytes, size_t size);

bool credential_is_example(const char *name);

/* Whether one of the directories in `path` is where a package manager puts other people's code. */
bool credential_is_in_dependency(const char *path);

static inline bool credential_kind_is_gits(enum credential_kind kind)
{
    return kind == CREDENTIAL_GIT_SETTINGS || kind == CREDENTIAL_GIT_LOG;
}
