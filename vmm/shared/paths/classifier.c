#include "vmm/shared/paths/classifier.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "vmm/base/clock.h"
#include "vmm/base/path.h"
#include "vmm/shared/paths/git_tokens.h"
#include "vmm/shared/paths/host.h"

enum {
    SIZE_LIMIT = 1 << 20, /* no key or list of settings is larger */
    GIT_SIZE_LIMIT = 64 << 20,
    TOP_ENTRY_LIMIT = 4096,
    STAND_IN_LIMIT = 64,
    SURVEY_ENTRY_LIMIT = 500000,
    SURVEY_REST_FACTOR = 10,
    SURVEY_FREE_NANOSECONDS = 5000000, /* a quicker one is repeated whenever it might be wrong */
};

/* A file that is a credential by the way it is used, whatever it is called. */
struct stand_in {
    char *path;
    enum credential_kind kind;
    char *link; /* that leads to it, or NULL */
};

struct classifier {
    struct classifier_description description;
    char *host_path;
    struct path_rules *reveal;

    bool knows_stand_ins;
    struct stand_in stand_ins[STAND_IN_LIMIT];
    size_t stand_in_count;

    /* Those that are withheld and have several names. */
    struct fs_identity_list linked;
    int64_t surveyed, next_survey; /* on the clock of file times */
    bool is_surveying;
};

struct classifier *classifier_open(const struct classifier_description *description,
                                   struct error *error)
{
    struct path_rules *reveal =
        path_rules_create(&(struct path_rule_lists){.deny = *description->reveal}, error);
    if (!reveal)
        return NULL;
    struct classifier *classifier = allocate(1, sizeof *classifier);
    classifier->description = *description;
    classifier->host_path = text_copy(description->host_path ?: "");
    classifier->reveal = reveal;
    return classifier;
}

void classifier_destroy(struct classifier *classifier)
{
    for (size_t index = 0; index < classifier->stand_in_count; index++) {
        free(classifier->stand_ins[index].path);
        free(classifier->stand_ins[index].link);
    }
    path_rules_destroy(classifier->reveal);
    free(classifier->linked.items);
    free(classifier->host_path);
    free(classifier);
}

bool classifier_reveal(const struct classifier *classifier, const char *path)
{
    return path_rules_match(classifier->reveal, PATH_RULE_DENY, path);
}

static enum credential_kind kind_by_name(const struct classifier *classifier, const char *path)
{
    return credential_kind_of(path_last_name(classifier->host_path), path);
}

static int open_file(const struct classifier *classifier, const char *path)
{
    return fs_host_open(classifier->description.root, path, O_RDONLY | O_NONBLOCK | O_NOCTTY);
}

static bool load(int fd, size_t limit, struct wire_writer *contents)
{
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0 || !S_ISREG(status.st_mode) ||
        (uint64_t)status.st_size > limit)
        return false;
    ssize_t size = pread(fd, wire_extend(contents, status.st_size + 1), status.st_size, 0);
    if (size < 0) {
        wire_writer_clear(contents);
        return false;
    }
    contents->data[contents->size = size] = '\0';
    return true;
}

/* Where `target` leads from `directory`, going by its spelling. NULL if that is outside. */
static char *follow(const struct classifier *classifier, const char *directory, const char *target)
{
    bool is_absolute = target[0] == '/';
    if (is_absolute && !path_is_within(target, classifier->host_path))
        return NULL;
    scoped_free char *names = text_copy(target + (is_absolute ? strlen(classifier->host_path) : 0));
    scoped_free char *path = text_copy(is_absolute ? "" : directory);
    for (char *rest = names; rest;) {
        const char *name = strsep(&rest, "/");
        if (!*name || text_equal(name, "."))
            continue;
        if (text_equal(name, "..") && !*path)
            return NULL;
        scoped_free char *before = path;
        path = text_equal(name, "..") ? path_parent(before) : path_join(before, name);
    }
    return take_pointer(&path);
}

static void add_stand_in(struct classifier *classifier, const char *directory, const char *target,
                         enum credential_kind kind, const char *link)
{
    char *path =
        classifier->stand_in_count < STAND_IN_LIMIT ? follow(classifier, directory, target) : NULL;
    if (path)
        classifier->stand_ins[classifier->stand_in_count++] =
            (struct stand_in){path, kind, text_copy(link)};
}

static void find_link_targets(struct classifier *classifier)
{
    scoped_directory DIR *directory = fs_host_list(classifier->description.root, "");
    const struct dirent *entry;
    for (int seen = 0; directory && seen < TOP_ENTRY_LIMIT && (entry = readdir(directory));
         seen++) {
        char target[PATH_MAX] = "";
        enum credential_kind kind = entry->d_type == DT_LNK || entry->d_type == DT_UNKNOWN
                                        ? kind_by_name(classifier, entry->d_name)
                                        : CREDENTIAL_NONE;
        if (kind && !classifier_reveal(classifier, entry->d_name) &&
            readlinkat(dirfd(directory), entry->d_name, target, sizeof target - 1) > 0 &&
            !credential_is_example(path_last_name(target)))
            add_stand_in(classifier, "", target, kind, entry->d_name);
    }
}

/* Any setting that is called `path` is taken for an include: masking the wrong file does no harm.
 */
static void find_includes(struct classifier *classifier, const char *file)
{
    scoped_fd int fd = open_file(classifier, file);
    scoped_writer struct wire_writer text = {0};
    scoped_free char *directory = path_parent(file);
    for (char *rest = load(fd, SIZE_LIMIT, &text) ? (char *)text.data : NULL; rest;) {
        char *line = strsep(&rest, "\n");
        line += strspn(line, " \t");
        if (strncasecmp(line, "path", strlen("path")) != 0)
            continue;
        line += strlen("path");
        line += strspn(line, " \t=\"");
        add_stand_in(classifier, directory, strsep(&line, "\"\r"), CREDENTIAL_GIT_SETTINGS, NULL);
    }
}

static void find_stand_ins(struct classifier *classifier)
{
    classifier->knows_stand_ins = true;
    find_includes(classifier, ".git/config");
    for (size_t index = 0; index < classifier->stand_in_count; index++)
        find_includes(classifier, classifier->stand_ins[index].path);
    find_link_targets(classifier);
}

enum credential_kind classifier_kind(struct classifier *classifier, const char *path)
{
    if (!classifier->knows_stand_ins)
        find_stand_ins(classifier);
    enum credential_kind kind = kind_by_name(classifier, path);
    for (size_t index = 0; index < classifier->stand_in_count; index++) {
        const struct stand_in *stand_in = &classifier->stand_ins[index];
        /* The earlier a kind, the less it asks of the contents. */
        if (text_equal(stand_in->path, path) &&
            (!kind || (stand_in->kind > CREDENTIAL_SUSPECT &&
                       (kind == CREDENTIAL_SUSPECT || stand_in->kind < kind))))
            kind = stand_in->kind;
    }
    return kind;
}

const char *classifier_link_target(struct classifier *classifier, const char *path)
{
    if (!classifier->knows_stand_ins)
        find_stand_ins(classifier);
    for (size_t index = 0; index < classifier->stand_in_count; index++) {
        if (text_equal(classifier->stand_ins[index].link, path))
            return classifier->stand_ins[index].path;
    }
    return NULL;
}

bool classifier_heed_links(const char *path)
{
    return !path_is_in_git(path) && !credential_is_in_dependency(path);
}

static bool may_be_another_name(const struct classifier *classifier, const char *path,
                                const struct stat *status)
{
    return status->st_nlink > 1 && status->st_size <= SIZE_LIMIT && !classifier->is_surveying &&
           classifier_heed_links(path);
}

bool classifier_concern(struct classifier *classifier, const char *path, const struct stat *status)
{
    return S_ISREG(status->st_mode) &&
           (classifier_kind(classifier, path) || may_be_another_name(classifier, path, status));
}

static void note_if_linked(void *context, const char *path, enum credential_verdict verdict)
{
    struct classifier *classifier = context;
    struct stat status;
    if (verdict != CREDENTIAL_EXPOSED &&
        fs_host_status(classifier->description.root, path, &status) == 0 && status.st_nlink > 1)
        fs_identity_add(&classifier->linked, &status);
}

static bool is_within_survey(void *context, size_t entries)
{
    (void)context;
    return entries < SURVEY_ENTRY_LIMIT;
}

/* Making a link sets the change time. But builds make many, so surveys get a share of the time. */
static bool is_another_name(struct classifier *classifier, const struct stat *status)
{
    int64_t now = clock_nanoseconds(CLOCK_REALTIME_COARSE);
    if ((!classifier->surveyed || fs_change_time(status) >= classifier->surveyed) &&
        now >= classifier->next_survey) {
        int64_t started = clock_nanoseconds(CLOCK_THREAD_CPUTIME_ID);
        free_pointer(&classifier->linked.items);
        classifier->linked.count = 0;
        classifier->is_surveying = true;
        classifier_search(classifier, &(struct credential_search){.found = note_if_linked,
                                                                  .goes_on = is_within_survey,
                                                                  .context = classifier});
        classifier->is_surveying = false;
        int64_t cost = clock_nanoseconds(CLOCK_THREAD_CPUTIME_ID) - started;
        classifier->surveyed = now;
        classifier->next_survey =
            cost < SURVEY_FREE_NANOSECONDS ? 0 : now + cost * SURVEY_REST_FACTOR;
    }
    return fs_identity_listed(&classifier->linked, status);
}

static enum credential_verdict ask_git(const struct classifier *classifier, const char *path,
                                       const struct wire_writer *contents)
{
    if (classifier_reveal(classifier, path))
        return CREDENTIAL_EXPOSED;
    return path_is_in_git(path)
               ? CREDENTIAL_HIDDEN
               : classifier->description.tracker(classifier->description.context, path, contents);
}

static enum credential_verdict judge_gits(const struct classifier *classifier, const char *path,
                                          enum credential_kind kind, struct wire_writer *contents)
{
    scoped_free char *masked =
        memcpy(allocate(contents->size + 1, 1), contents->data, contents->size);
    if (!git_tokens_mask(masked, contents->size, kind == CREDENTIAL_GIT_SETTINGS))
        return CREDENTIAL_PLAIN;
    if (ask_git(classifier, path, contents) == CREDENTIAL_EXPOSED)
        return CREDENTIAL_EXPOSED;
    memcpy(contents->data, masked, contents->size);
    return CREDENTIAL_MASKED;
}

static enum credential_verdict judge_by_kind(struct classifier *classifier, const char *path,
                                             int fd, struct wire_writer *contents)
{
    enum credential_kind kind = classifier_kind(classifier, path);
    bool is_gits = credential_kind_is_gits(kind);
    if (kind <= CREDENTIAL_SUSPECT)
        return kind ? CREDENTIAL_EXPOSED : CREDENTIAL_PLAIN;
    errno = 0;
    if (!load(fd, is_gits ? GIT_SIZE_LIMIT : SIZE_LIMIT, contents)) {
        bool is_too_large = fd >= 0 && errno == 0;
        return is_too_large && !is_gits && kind > CREDENTIAL_KEY_ALWAYS
                   ? CREDENTIAL_PLAIN
                   : ask_git(classifier, path, NULL);
    }
    if (is_gits)
        return judge_gits(classifier, path, kind, contents);
    return credential_kind_confirm(kind, (const char *)contents->data, contents->size)
               ? ask_git(classifier, path, contents)
               : CREDENTIAL_PLAIN;
}

enum credential_verdict classifier_judge(struct classifier *classifier, const char *path, int fd,
                                         const struct stat *status, struct wire_writer *contents)
{
    enum credential_verdict verdict = judge_by_kind(classifier, path, fd, contents);
    return verdict == CREDENTIAL_PLAIN && may_be_another_name(classifier, path, status) &&
                   !classifier_reveal(classifier, path) && is_another_name(classifier, status)
               ? CREDENTIAL_HIDDEN
               : verdict;
}

enum credential_verdict classifier_judge_path(struct classifier *classifier, const char *path)
{
    struct stat status;
    if (fs_host_status(classifier->description.root, path, &status) < 0 ||
        !classifier_concern(classifier, path, &status))
        return CREDENTIAL_PLAIN;
    scoped_fd int fd = open_file(classifier, path);
    scoped_writer struct wire_writer contents = {0};
    return classifier_judge(classifier, path, fd, &status, &contents);
}

static bool is_worth_entering(const char *path)
{
    const char *name = path_last_name(path);
    if (path_is_in_git(path))
        return !text_equal(name, "objects") && !text_equal(name, "refs") &&
               !text_equal(name, "lfs") && !text_equal(name, "hooks");
    scoped_free char *below = text_format("%s/", path);
    return !credential_is_in_dependency(below);
}

/* Returns the number of its entries. */
static size_t search_directory(struct classifier *classifier,
                               const struct credential_search *search, const char *path,
                               struct text_list *pending)
{
    scoped_directory DIR *directory = fs_host_list(classifier->description.root, path);
    size_t count = 0;
    for (const struct dirent *entry;
         directory && count < SURVEY_ENTRY_LIMIT && (entry = readdir(directory)); count++) {
        char below[PATH_MAX];
        if (fs_host_check_name(entry->d_name) < 0 || fs_host_join(below, path, entry->d_name) < 0)
            continue;
        bool enters =
            (entry->d_type == DT_DIR || entry->d_type == DT_UNKNOWN) && is_worth_entering(below);
        bool judges = entry->d_type != DT_DIR && classifier_kind(classifier, below);
        if ((!enters && !judges) ||
            (search->rules && path_rules_match(search->rules, PATH_RULE_DENY, below)))
            continue;
        enum credential_verdict verdict =
            judges ? classifier_judge_path(classifier, below) : CREDENTIAL_PLAIN;
        if (verdict != CREDENTIAL_PLAIN)
            search->found(search->context, below, verdict);
        else if (enters)
            text_list_add(pending, below);
    }
    return count;
}

bool classifier_search(struct classifier *classifier, const struct credential_search *search)
{
    scoped_text_list struct text_list pending = {0};
    text_list_add(&pending, "");
    for (size_t next = 0, entries = 0; next < pending.count; next++) {
        if (!search->goes_on(search->context, entries))
            return false;
        entries += search_directory(classifier, search, pending.items[next], &pending);
    }
    return true;
}
