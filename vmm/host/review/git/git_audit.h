/* Judging the commits in a quarantine as `apply` judges files. */
#pragma once

#include "vmm/host/review/git/git_changes.h"
#include "vmm/host/review/git/git_import.h"

/* A commit of a submodule, at a path from the top of the workspace. */
struct git_link {
    char *path;
    struct git_name commit;
    bool is_removed;
};

/* Zeroed, it is empty. */
struct git_links {
    struct git_link *items; /* by path, with no two alike */
    size_t count;
};

void git_links_clear(struct git_links *links);

/*
 * Fails if they change a protected or denied path. Adds to the cautions of `import`, and fills
 * `links` with the submodule commits that they name or remove.
 */
bool git_audit(struct git_import *import, const struct git_quarantine *quarantine,
               struct git_links *links, struct error *error);
