/*
 * A pattern is a list of names, and is run over a path as a set of positions in that list, so
 * the cost is bounded by the product of their lengths whatever the guest calls its files.
 */
#include "vmm/shared/paths/rules.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "vmm/shared/paths/spelling.h"

enum {
    PATTERN_NAME_LIMIT = 60
}; /* positions are the bits of one word */

struct pattern {
    char *text;
    struct text_list names;
    struct text_list folded; /* the same, after spelling_fold */
    bool is_folded;          /* which changes none of them */
    uint64_t spanning;       /* the positions that hold `**` */
    uint64_t plain;          /* those with no wildcard or escape, which need no fnmatch */
};

struct pattern_list {
    struct pattern *items;
    size_t count;
};

struct path_rules {
    struct pattern_list deny, protect, unprotect;
    int root; /* or -1 */
};

static const char wildcards[] = "*?[\\";
static const char short_name_rule[] = "(a short name that stands for another)";

void path_rule_lists_clear(struct path_rule_lists *lists)
{
    text_list_clear(&lists->deny);
    text_list_clear(&lists->protect);
    text_list_clear(&lists->unprotect);
}

static uint64_t position(size_t index)
{
    return UINT64_C(1) << index;
}

static void add_name(struct pattern *pattern, const char *name)
{
    if (text_equal(name, "**"))
        pattern->spanning |= position(pattern->names.count);
    text_list_add(&pattern->names, name);
    text_list_add(&pattern->folded, name);
    char *folded = pattern->folded.items[pattern->folded.count - 1];
    spelling_fold(folded);
    pattern->is_folded &= text_equal(folded, name);
    if (!strpbrk(name, wildcards) && !strpbrk(folded, wildcards))
        pattern->plain |= position(pattern->names.count - 1);
}

/* fnmatch would let these two match nothing, or something else than was meant. */
static bool check_name(const char *name, struct error *error)
{
    for (const char *at = name; *at; at++) {
        if (*at == '\\' && *++at == '\0')
            return failure(error, "a name in it ends with \\; write \\\\ for a backslash");
        if (*at == '[' && (at == name || at[-1] != '\\') && !strchr(at, ']'))
            return failure(error, "a [ in it is not closed; write \\[ for a bracket");
    }
    return true;
}

static bool compile(struct pattern *pattern, const char *text, struct error *error)
{
    *pattern = (struct pattern){.text = text_copy(text), .is_folded = true};
    if (text[0] == '!')
        return failure(error, "patterns cannot be negated; write \\! for a name that starts so");
    const char *slash = strchr(text, '/');
    if (!slash || slash[strspn(slash, "/")] == '\0')
        add_name(pattern, "**");
    size_t implied = pattern->names.count;

    scoped_free char *copy = text_copy(text);
    char *rest = NULL;
    for (char *name = strtok_r(copy, "/", &rest); name; name = strtok_r(NULL, "/", &rest)) {
        if (text_equal(name, ".."))
            return failure(error, "it has \"..\"; write it relative to the shared directory");
        if (pattern->names.count == PATTERN_NAME_LIMIT)
            return failure(error, "it has more than %d parts; use **", PATTERN_NAME_LIMIT);
        if (!check_name(name, error))
            return false;
        if (!text_equal(name, "."))
            add_name(pattern, name);
    }
    if (pattern->names.count == implied)
        return failure(error, "it names nothing; use * for everything");
    /* A final `**` matches what is inside a directory, and not the directory. */
    if (pattern->spanning & position(pattern->names.count - 1))
        add_name(pattern, "*");
    return true;
}

static bool compile_list(struct pattern_list *list, const struct text_list *texts,
                         struct error *error)
{
    for (size_t i = 0; i < texts->count; i++) {
        if (!compile(array_append(list->items, list->count), texts->items[i], error))
            return failure_within(error, "bad path pattern \"%s\"", texts->items[i]);
    }
    return true;
}

struct path_rules *path_rules_create(const struct path_rule_lists *lists, struct error *error)
{
    scoped(path_rules_cleanup) struct path_rules *rules = allocate(1, sizeof *rules);
    rules->root = -1;
    if (!compile_list(&rules->deny, &lists->deny, error) ||
        !compile_list(&rules->protect, &lists->protect, error) ||
        !compile_list(&rules->unprotect, &lists->unprotect, error))
        return NULL;
    return take_pointer(&rules);
}

static void clear_list(struct pattern_list *list)
{
    for (size_t i = 0; i < list->count; i++) {
        free(list->items[i].text);
        text_list_clear(&list->items[i].names);
        text_list_clear(&list->items[i].folded);
    }
    free(list->items);
}

void path_rules_destroy(struct path_rules *rules)
{
    clear_list(&rules->deny);
    clear_list(&rules->protect);
    clear_list(&rules->unprotect);
    close_fd(&rules->root);
    free(rules);
}

void path_rules_locate(struct path_rules *rules, int directory, const char *path)
{
    close_fd(&rules->root);
    rules->root = openat(directory, path, O_PATH | O_DIRECTORY | O_CLOEXEC);
}

/* `**` may match no name at all. */
static uint64_t skip_spans(const struct pattern *pattern, uint64_t positions)
{
    for (size_t i = 0; i < pattern->names.count; i++)
        positions |= (positions & pattern->spanning & position(i)) << 1;
    return positions;
}

static uint64_t advance(const struct pattern *pattern, const struct text_list *names,
                        uint64_t positions, const char *name)
{
    uint64_t next = positions & (pattern->spanning | position(pattern->names.count));
    for (size_t i = 0; i < pattern->names.count; i++) {
        if ((positions & ~pattern->spanning & position(i)) &&
            (pattern->plain & position(i) ? strcmp(names->items[i], name)
                                          : fnmatch(names->items[i], name, 0)) == 0)
            next |= position(i + 1);
    }
    return skip_spans(pattern, next);
}

/* The positions reached after `path`. The one past the last name is a match. */
static uint64_t run(const struct pattern *pattern, const struct text_list *names, const char *path)
{
    uint64_t positions = skip_spans(pattern, position(0));
    while (*path && positions) {
        char name[NAME_MAX + 1];
        size_t length = strcspn(path, "/");
        size_t kept = length < NAME_MAX ? length : NAME_MAX;
        memcpy(name, path, kept);
        name[kept] = '\0';
        positions = advance(pattern, names, positions, name);
        path += length + (path[length] == '/');
    }
    return positions;
}

/* The positions that count. */
typedef uint64_t pattern_goal(const struct pattern *pattern);

static uint64_t whole_match(const struct pattern *pattern)
{
    return position(pattern->names.count);
}

static uint64_t any_position(const struct pattern *pattern)
{
    (void)pattern;
    return UINT64_MAX;
}

/* Positions that hold everywhere also hold wherever in the tree a link may lead. */
static uint64_t on_the_way(const struct pattern *pattern)
{
    return pattern->spanning & position(0) ? ~skip_spans(pattern, position(0)) : UINT64_MAX;
}

/* The filesystem is asked only about a path that a pattern misses by its spelling alone. */
static const char *first_match(const struct pattern_list *list, pattern_goal *goal, int root,
                               const char *path)
{
    scoped_free char *folded = root >= 0 && list->count > 0 ? text_copy(path) : NULL;
    if (folded)
        spelling_fold(folded);
    bool is_folded = text_equal(folded, path);
    const char *near_miss = NULL;
    for (size_t i = 0; i < list->count; i++) {
        const struct pattern *pattern = &list->items[i];
        if (run(pattern, &pattern->names, path) & goal(pattern))
            return pattern->text;
        if (folded && !near_miss && !(is_folded && pattern->is_folded) &&
            (run(pattern, &pattern->folded, folded) & goal(pattern)))
            near_miss = pattern->text;
    }
    return near_miss && spelling_is_ignored(root, path) ? near_miss : NULL;
}

static bool is_unprotected(const struct path_rules *rules, const char *path)
{
    return first_match(&rules->unprotect, whole_match, -1, path);
}

const char *path_rules_match(const struct path_rules *rules, enum path_rule_kind kind,
                             const char *path)
{
    if (kind == PATH_RULE_DENY && rules->root >= 0 && spelling_is_short_name(rules->root, path))
        return short_name_rule;
    if (kind == PATH_RULE_DENY)
        return first_match(&rules->deny, whole_match, rules->root, path);
    const char *rule = first_match(&rules->protect, whole_match, rules->root, path);
    return rule && !is_unprotected(rules, path) ? rule : NULL;
}

const char *path_rules_forbid_writing(const struct path_rules *rules, const char *path)
{
    const char *rule = path_rules_match(rules, PATH_RULE_DENY, path);
    return rule ? rule : path_rules_match(rules, PATH_RULE_PROTECT, path);
}

const char *path_rules_forbid_symlink(const struct path_rules *rules, const char *path)
{
    return is_unprotected(rules, path)
               ? NULL
               : first_match(&rules->protect, on_the_way, rules->root, path);
}

bool path_rules_reach_below(const struct path_rules *rules, enum path_rule_kind kind,
                            const char *path)
{
    const struct pattern_list *list = kind == PATH_RULE_DENY ? &rules->deny : &rules->protect;
    return first_match(list, any_position, rules->root, path);
}

static char *spell_from(const struct pattern *pattern, size_t first)
{
    char *text = text_copy("");
    for (size_t i = first; i < pattern->names.count; i++)
        text_append(&text, "/%s", pattern->names.items[i]);
    return text;
}

bool path_pattern_rebase(const char *text, int root, const char *path, struct text_list *patterns)
{
    struct pattern_list list = {0};
    struct pattern *pattern = array_append(list.items, list.count);
    struct error invalid;
    uint64_t reached = compile(pattern, text, &invalid) ? run(pattern, &pattern->names, path) : 0;
    scoped_free char *folded = text_copy(path);
    spelling_fold(folded);
    uint64_t nearly = pattern->names.count > 0 ? run(pattern, &pattern->folded, folded) : 0;
    if ((nearly & ~reached) && root >= 0 && spelling_is_ignored(root, path))
        reached |= nearly;
    bool matches = reached & position(pattern->names.count);
    /* What follows a `**` is covered by it. */
    reached &= ~((reached & pattern->spanning) << 1);
    if (matches)
        text_list_add(patterns, "*");
    for (size_t i = 0; !matches && i < pattern->names.count; i++) {
        scoped_free char *rest = reached & position(i) ? spell_from(pattern, i) : NULL;
        if (rest)
            text_list_add(patterns, i == 0 ? text : rest);
    }
    clear_list(&list);
    return matches;
}
