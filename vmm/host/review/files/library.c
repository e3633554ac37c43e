#include "vmm/host/review/files/library.h"

#include "vmm/host/review/files/version.h"

void library_start(void)
{
    git_libgit2_init();
    /* That check keeps git from running another user's hooks, and libgit2 runs nothing. */
    git_libgit2_opts(GIT_OPT_SET_OWNER_VALIDATION, 0);
    /* Neither changes how objects, branches or the index are stored. */
    const char *extensions[] = {"partialclone", "worktreeconfig"};
    git_libgit2_opts(GIT_OPT_SET_EXTENSIONS, extensions, ARRAY_LENGTH(extensions));
}

bool library_failure(const char *what, struct error *error)
{
    const git_error *last = git_error_last();
    scoped_free char *reason = path_printable(last ? last->message : "libgit2 gave no reason");
    return failure(error, "%s: %s", what, reason);
}
