/* What every user of libgit2 here needs. */
#pragma once

#include <git2.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/error.h"
#include "vmm/host/interface/review.h"

/* Fails with `what`, and libgit2's reason. */
bool library_failure(const char *what, struct error *error);

/* Declares a pointer to a libgit2 object that is freed with its scope. */
/* NOLINTNEXTLINE(bugprone-macro-parentheses): a declaration, not an expression */
#define scoped_git(type) scoped(type##_release) type

#define DEFINE_GIT_RELEASE(type)                                                                   \
    static inline void type##_release(struct type **object)                                        \
    {                                                                                              \
        type##_free(*object);                                                                      \
    }

DEFINE_GIT_RELEASE(git_config)
DEFINE_GIT_RELEASE(git_indexer)
DEFINE_GIT_RELEASE(git_object)
DEFINE_GIT_RELEASE(git_odb)
DEFINE_GIT_RELEASE(git_odb_object)
DEFINE_GIT_RELEASE(git_patch)
DEFINE_GIT_RELEASE(git_reference)
DEFINE_GIT_RELEASE(git_repository)
