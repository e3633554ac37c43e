/* From paths on the host to the patterns of path rules. Strings that are not const are allocated.
 */
#pragma once

#include "vmm/shared/paths/rules.h"

/* What follows `root` in `path`: "" for the root itself, and NULL for a path outside it. */
const char *paths_below(const char *path, const char *root);

/* `path` if it is absolute, and otherwise `path` under `base`. */
char *paths_join(const char *base, const char *path);

/*
 * Like realpath, but the path need not exist. If `links` is given, adds to it the symbolic links
 * below `root` that were passed on the way.
 */
char *paths_follow(const char *path, const char *root, struct text_list *links);

/* The absolute `path` without its dot entries, going by its spelling alone. */
char *paths_tidy(const char *path);

/*
 * Adds patterns for what the absolute `path` leads to, and for each link on the way, as far as
 * they are below `root`. `tail`, unless NULL, is a pattern that continues the path.
 */
void paths_cover(const char *root, const char *path, const char *tail, struct text_list *patterns);

/*
 * A rule goes by name, and the guest follows symbolic links by itself. This adds rules for the
 * places below `root` to which denied and protected links lead. Links that a pattern spells out
 * are always found; others only among the few thousand entries nearest to the root.
 */
bool paths_extend_rules(const char *root, struct path_rule_lists *lists, struct error *error);

/*
 * Fails if we may not look into one of our own directories between `root` and `path`. A guest can
 * close one to hide a link or a setting from the next start, and then open it again.
 */
bool paths_check_visible(const char *root, const char *path, struct error *error);
