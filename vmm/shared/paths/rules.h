/*
 * Path rules. Patterns are like those of gitignore: one with no slash before its end matches at
 * any depth, any other from the root; `*`, `?` and `[...]` stay within a name; `**` spans names;
 * and a match covers everything below it. A final slash is ignored, and there is no negation.
 *
 * Paths are relative to the root, with single slashes and no dot entries. The root is "".
 */
#pragma once

#include "vmm/base/cleanup.h"
#include "vmm/base/error.h"
#include "vmm/base/text.h"

struct path_rule_lists {
    struct text_list deny;      /* never readable or writable */
    struct text_list protect;   /* read-only */
    struct text_list unprotect; /* exempt from `protect`, not from `deny` */
};

void path_rule_lists_clear(struct path_rule_lists *lists);
#define scoped_path_rule_lists scoped(path_rule_lists_clear)

enum path_rule_kind {
    PATH_RULE_DENY,
    PATH_RULE_PROTECT,
};

struct path_rules;

/* Copies the lists. Fails on a malformed pattern. */
struct path_rules *path_rules_create(const struct path_rule_lists *lists, struct error *error);
void path_rules_destroy(struct path_rules *rules);
DEFINE_CLEANUP(path_rules)

/*
 * Says which directory the paths are in, as for openat. Wherever that ignores case, the deny and
 * protect patterns then do too, and the short names of FAT are denied.
 */
void path_rules_locate(struct path_rules *rules, int directory, const char *path);

/* Each of these returns the pattern responsible, borrowed, or NULL. */
const char *path_rules_match(const struct path_rules *rules, enum path_rule_kind kind,
                             const char *path);
/* Denied or protected. */
const char *path_rules_forbid_writing(const struct path_rules *rules, const char *path);
/*
 * `path` is a directory that a protect pattern names on its way, as ".git/hooks" names ".git".
 * A symbolic link there would choose what the protected path refers to.
 */
const char *path_rules_forbid_symlink(const struct path_rules *rules, const char *path);

/* False if nothing below the directory `path` can match. */
bool path_rules_reach_below(const struct path_rules *rules, enum path_rule_kind kind,
                            const char *path);

/*
 * Adds the patterns that match, from the directory `path`, what the valid `text` matches there from
 * the root. Returns whether it matches that directory itself. `root` is the open root, whose
 * filesystem may ignore case; or -1.
 */
bool path_pattern_rebase(const char *text, int root, const char *path, struct text_list *patterns);
