#include "vmm/host/review/files/report.h"

#include <string.h>
#include <sys/param.h>

#include "vmm/base/document.h"
#include "vmm/host/review/files/patch.h"

#define BOLD "\033[1m"
#define RED "\033[31m"
#define GREEN "\033[32m"
#define CYAN "\033[36m"
#define PLAIN "\033[m"

enum {
    PATH_COLUMN_LIMIT = 60,
    GROUP_LIMIT = 5, /* named in a note */
    DOUBTFUL_LIMIT = 20,
};

static const char *status_of(const struct change *change)
{
    return !change->before.mode ? "added" : !change->after.mode ? "deleted" : "modified";
}

static const char *plural(size_t count)
{
    return count == 1 ? "" : "s";
}

static void notify(const struct report *report, const char *label, const struct change *change,
                   const char *detail)
{
    scoped_free char *path = path_printable(change->path);
    scoped_free char *line = text_format("%s: %s (%s)", label, path, detail);
    report->notify(line);
}

static const char *color_of(const char *line, bool *in_hunks)
{
    if (line[0] == 'd' || line[0] == '@')
        *in_hunks = line[0] == '@';
    if (!*in_hunks)
        return BOLD;
    return line[0] == '@' ? CYAN : line[0] == '+' ? GREEN : line[0] == '-' ? RED : "";
}

void report_text(const struct report *report, const struct wire_writer *text)
{
    bool in_hunks = false;
    for (size_t start = 0; start < text->size;) {
        const uint8_t *line = text->data + start;
        const uint8_t *end = memchr(line, '\n', text->size - start) ?: text->data + text->size;
        scoped_free char *printable = text_printable(line, end - line, true);
        const char *color = report->color ? color_of(printable, &in_hunks) : "";
        fprintf(report->stream, "%s%s%s\n", color, printable, *color ? PLAIN : "");
        start += end - line + 1;
    }
}

bool report_patch(const struct report *report, struct error *error)
{
    scoped(patch_clear) struct patch patch = {.packs = report->comparison->packs};
    for (size_t index = 0; index < report->comparison->count && !ferror(report->stream); index++) {
        const struct change *change = &report->comparison->changes[index];
        if (!change_is_listed(change))
            continue;
        if (!patch_make(&patch, change, !report->escape, error))
            return false;
        if (report->escape)
            report_text(report, &patch.text);
        else if (patch.text.size > 0)
            fwrite(patch.text.data, 1, patch.text.size, report->stream);
        if (patch.abridged)
            notify(report, "not in the patch", change, "too large; `cordon apply` writes it");
        else if (patch.text.size == 0)
            notify(report, status_of(change), change, "an empty directory, which no patch holds");
    }
    return true;
}

static char *name_in_summary(const struct change *change)
{
    scoped_free char *path = path_printable(change->path);
    bool directory = S_ISDIR(change->after.mode ?: change->before.mode);
    return text_format("%s%s", path, directory ? "/" : "");
}

static int measure_names(const struct comparison *comparison)
{
    size_t width = 0;
    for (size_t index = 0; index < comparison->count; index++) {
        if (change_is_listed(&comparison->changes[index])) {
            scoped_free char *name = name_in_summary(&comparison->changes[index]);
            width = MAX(width, strlen(name));
        }
    }
    return (int)MIN(width, PATH_COLUMN_LIMIT);
}

static void print_summary_line(const struct report *report, const struct change *change, int width)
{
    FILE *stream = report->stream;
    scoped_free char *name = name_in_summary(change);
    fprintf(stream, " %-*s | %s", width, name, status_of(change));
    mode_t before = version_git_mode(&change->before), after = version_git_mode(&change->after);
    if (before && after && before != after)
        fprintf(stream, ", mode %06o to %06o", before, after);
    if (change->binary)
        fprintf(stream, ", binary, %s", units_format_size(change->after.size).text);
    const char *plain = report->color ? PLAIN : "";
    if (change->insertions)
        fprintf(stream, " %s+%zu%s", report->color ? GREEN : "", change->insertions, plain);
    if (change->deletions)
        fprintf(stream, " %s-%zu%s", report->color ? RED : "", change->deletions, plain);
    fputc('\n', stream);
}

void report_summary(const struct report *report)
{
    int width = measure_names(report->comparison);
    size_t files = 0, added = 0, removed = 0;
    for (size_t index = 0; index < report->comparison->count; index++) {
        const struct change *change = &report->comparison->changes[index];
        if (!change_is_listed(change))
            continue;
        print_summary_line(report, change, width);
        files++;
        added += change->insertions;
        removed += change->deletions;
    }
    if (files > 0)
        fprintf(report->stream, " %zu file%s changed, %zu insertion%s(+), %zu deletion%s(-)\n",
                files, plural(files), added, plural(added), removed, plural(removed));
}

/* Counts the changes of a class that were left out, and lists where they are. */
static size_t survey(const struct comparison *comparison, enum change_class class,
                     struct text_list *groups)
{
    size_t count = 0;
    for (size_t index = 0; index < comparison->count; index++) {
        const struct change *change = &comparison->changes[index];
        if (change->class != class || change->selected ||
            (change->spared && class == CHANGE_IGNORED) || change_is_implied(change))
            continue;
        count++;
        scoped_free char *group = text_printable(change->path, change->group_length, false);
        if (groups->count == 0 || !text_equal(groups->items[groups->count - 1], group))
            text_list_add(groups, group);
    }
    return count;
}

static void note_left_out(const struct report *report, enum change_class class, const char *what,
                          const char *option)
{
    scoped_text_list struct text_list groups = {0};
    size_t count = survey(report->comparison, class, &groups);
    if (count == 0)
        return;
    scoped_free char *places = text_copy(groups.items[0]);
    for (size_t index = 1; index < MIN(groups.count, GROUP_LIMIT + 1); index++) {
        scoped_free char *earlier = places;
        places = text_format("%s, %s", earlier, index < GROUP_LIMIT ? groups.items[index] : "...");
    }
    scoped_free char *line = text_format("left out %zu change%s %s (%s); %s includes them", count,
                                         plural(count), what, places, option);
    report->notify(line);
}

/*
 * Whatever is aimed at the host's git is worth a warning even though it is left out. But where the
 * host's `.git` is a file, the rule for that covers every commit.
 */
static bool is_noteworthy(const struct change *change)
{
    return change->selected ||
           (change->class != CHANGE_ORDINARY && change->protection &&
            (change->hazard || !text_equal(path_last_name(change->protection), ".git")));
}

static void note_doubtful(const struct report *report)
{
    const struct text_list *paths = &report->comparison->doubtful;
    size_t named = 0;
    for (size_t index = 0; index < paths->count && named < DOUBTFUL_LIMIT; index++) {
        if (path_is_in_git(paths->items[index]))
            continue;
        notify(report, "doubtful", &(struct change){.path = paths->items[index]},
               "it was being changed when the sandbox stopped");
        named++;
    }
    scoped_free char *line = text_format(
        "left out %zu change%s that may be half written%s; --doubtful includes them", paths->count,
        plural(paths->count), named < paths->count ? ", which --json lists in full" : "");
    if (paths->count > 0)
        report->notify(line);
}

void report_notes(const struct report *report)
{
    const struct comparison *comparison = report->comparison;
    if (comparison->crashed)
        report->notify(REPORT_CRASHED);
    note_doubtful(report);
    for (size_t index = 0; index < comparison->count; index++) {
        const struct change *change = &comparison->changes[index];
        if (change->spared && !path_is_in_git(change->path))
            notify(report, "left out", change,
                   "your file there is a hidden credential, and stays as it is");
        if (!is_noteworthy(change))
            continue;
        if (change->moved_to) {
            scoped_free char *name = path_printable(change->moved_to);
            scoped_free char *detail =
                text_format("on the host it is now %s, where the change goes", name);
            notify(report, "renamed", change, detail);
        }
        if (change->hazard)
            notify(report, "caution", change, change->hazard);
        if (change->protection && !change_is_implied(change))
            notify(report, "protected", change, "`cordon apply` refuses it");
        else if (change->selected && change->occupied)
            notify(report, "conflict", change, "the host has files there that must stay");
        else if (change->selected && change->conflict)
            notify(report, "conflict", change,
                   change->settled ? report->settlement : "also changed on the host");
    }
    note_left_out(report, CHANGE_IGNORED, "to git-ignored files", "--ignored");
    note_left_out(report, CHANGE_IN_GIT_DIRECTORY, "inside .git", "--git-dir");
    if (comparison->withheld > 0) {
        scoped_free char *line = text_format("left out %zu change%s at denied paths",
                                             comparison->withheld, plural(comparison->withheld));
        report->notify(line);
    }
}

static void set_bytes(json_t *object, const char *key, const void *bytes, size_t size)
{
    json_t *value = document_escaped(bytes, size);
    if (json_string_length(value) != size)
        json_object_set_new(object, "escaped", json_true());
    json_object_set_new(object, key, value);
}

static json_t *describe_mode(const struct version *version)
{
    return version->mode ? json_sprintf("%06o", version_git_mode(version)) : json_null();
}

json_t *report_name(const struct change *change)
{
    json_t *object = json_object();
    set_bytes(object, "path", change->path, strlen(change->path));
    json_object_set_new(object, "status", json_string(status_of(change)));
    return object;
}

static json_t *describe_change(const struct change *change, const struct patch *patch,
                               bool with_patch)
{
    json_t *object = report_name(change);
    json_object_update_new(
        object,
        json_pack("{so so sI sI sI sb sb sb ss?}", "old_mode", describe_mode(&change->before),
                  "new_mode", describe_mode(&change->after), "size", (json_int_t)change->after.size,
                  "insertions", (json_int_t)change->insertions, "deletions",
                  (json_int_t)change->deletions, "binary", change->binary, "conflict",
                  change->conflict || change->occupied, "protected", change->protection != NULL,
                  "caution", change->hazard));
    if (change->moved_to)
        set_bytes(object, "renamed_to", change->moved_to, strlen(change->moved_to));
    if (with_patch)
        set_bytes(object, "patch", patch->text.data, patch->text.size);
    return object;
}

static json_t *describe_left_out(const struct comparison *comparison, enum change_class class)
{
    scoped_text_list struct text_list groups = {0};
    size_t count = survey(comparison, class, &groups);
    json_t *paths = json_array();
    for (size_t index = 0; index < groups.count; index++)
        json_array_append_new(paths, json_string(groups.items[index]));
    return json_pack("{sI so}", "count", (json_int_t)count, "paths", paths);
}

static json_t *describe_doubtful(const struct text_list *doubtful)
{
    json_t *paths = json_array();
    for (size_t index = 0; index < doubtful->count; index++) {
        scoped_free char *path = path_printable(doubtful->items[index]);
        json_array_append_new(paths, json_string(path));
    }
    return json_pack("{sI so}", "count", (json_int_t)doubtful->count, "paths", paths);
}

static json_t *describe_spared(const struct comparison *comparison)
{
    json_t *names = json_array();
    for (size_t index = 0; index < comparison->count; index++) {
        if (comparison->changes[index].spared)
            json_array_append_new(names, report_name(&comparison->changes[index]));
    }
    return names;
}

json_t *report_describe(const struct comparison *comparison, bool with_patches, struct error *error)
{
    json_auto_t *changes = json_array();
    scoped(patch_clear) struct patch patch = {.packs = comparison->packs};
    for (size_t index = 0; index < comparison->count; index++) {
        const struct change *change = &comparison->changes[index];
        if (!change_is_listed(change))
            continue;
        if (with_patches && !patch_make(&patch, change, true, error))
            return NULL;
        json_array_append_new(changes, describe_change(change, &patch, with_patches));
    }
    return json_pack("{sO so so so sI so sb}", "changes", changes, "credentials",
                     describe_spared(comparison), "ignored",
                     describe_left_out(comparison, CHANGE_IGNORED), "git_dir",
                     describe_left_out(comparison, CHANGE_IN_GIT_DIRECTORY), "denied",
                     (json_int_t)comparison->withheld, "doubtful",
                     describe_doubtful(&comparison->doubtful), "crashed", comparison->crashed);
}
