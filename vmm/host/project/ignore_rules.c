/*
 * Git cannot be told whether a path is a directory: it looks, and gives up at a symbolic link. With
 * a final slash, a path also matches rules for all that is in it. So a path that is not as on the
 * host is put to a second git, in a temporary model of the directories on its way.
 */
#include "vmm/host/project/ignore_rules.h"

#include "vmm/base/files.h"
#include "vmm/base/io.h"
#include "vmm/base/path.h"
#include "vmm/base/process.h"
#include "vmm/base/unix_socket.h"
#include "vmm/host/project/git_query.h"
#include "vmm/host/project/paths.h"
#include "vmm/shared/packs/git_config.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    ANSWER_MILLISECONDS = 10000,
    FAILURE_LIMIT = 3,
    RULES_SIZE_LIMIT = 100 << 20, /* git's */
    ANSWER_FIELDS = 4,            /* the rule's file, line and text, and the path */
    RULE_FIELD = 2,
};

struct checker {
    pid_t process; /* 0: not running */
    int stream;
};

struct ignore_rules {
    const char *workspace, *work_tree, *git_directory;
    struct checker real, model;
    char *temporary; /* an empty repository, whose work tree is the model */
    int failures;
};

struct ignore_rules *ignore_rules_open(const char *workspace, const char *work_tree,
                                       const char *git_directory)
{
    struct ignore_rules *rules = allocate(1, sizeof *rules);
    rules->workspace = workspace;
    rules->work_tree = work_tree;
    rules->git_directory = git_directory;
    return rules;
}

static void stop(struct checker *checker)
{
    if (!checker->process)
        return;
    close(checker->stream);
    kill(checker->process, SIGKILL);
    process_wait(checker->process);
    checker->process = 0;
}

void ignore_rules_rest(struct ignore_rules *rules)
{
    struct error harmless;
    stop(&rules->real);
    stop(&rules->model);
    if (rules->temporary)
        files_remove_tree(rules->temporary, &harmless);
    free_pointer(&rules->temporary);
}

void ignore_rules_destroy(struct ignore_rules *rules)
{
    ignore_rules_rest(rules);
    free(rules);
}

static bool put_file(int directory, const char *path, const void *bytes, size_t size)
{
    struct error error;
    scoped_fd int fd = openat(directory, path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    return fd >= 0 && io_write(fd, bytes, size, &error);
}

static bool make_temporary(struct ignore_rules *rules)
{
    static const char head[] = "ref: refs/heads/main\n";
    if (rules->temporary)
        return true;
    const char *chosen = getenv("TMPDIR");
    /* Directories come and go many times faster in memory. */
    const char *const parents[] = {"/dev/shm", chosen && chosen[0] == '/' ? chosen : "/tmp",
                                   "/tmp"};
    for (size_t index = 0; !rules->temporary && index < ARRAY_LENGTH(parents); index++) {
        /* In the workspace it would be pinned, or a guest could reach it. */
        scoped_free char *parent = paths_follow(parents[index], NULL, NULL);
        scoped_free char *path = paths_join(parent, "cordon-ignores-XXXXXX");
        if (!paths_below(parent, rules->workspace) && mkdtemp(path))
            rules->temporary = take_pointer(&path);
    }
    scoped_fd int directory = rules->temporary ? open(rules->temporary, O_PATH | O_CLOEXEC) : -1;
    return directory >= 0 && mkdirat(directory, "objects", 0700) == 0 &&
           mkdirat(directory, "refs", 0700) == 0 && mkdirat(directory, "model", 0700) == 0 &&
           put_file(directory, "HEAD", head, strlen(head));
}

/* A relative core.excludesFile starts at the work tree, which the model is not. */
static char *excludes_setting(const struct ignore_rules *rules, const char *git_directory)
{
    const char *const arguments[] = {"--git-dir", git_directory,       "config", "-z", "--path",
                                     "--get",     "core.excludesFile", NULL};
    scoped_writer struct wire_writer value = {0};
    if (!git_query_whole(rules->workspace, arguments, &value) || !value.data[0])
        return NULL;
    scoped_free char *path = paths_join(rules->work_tree, (const char *)value.data);
    return text_format("core.excludesFile=%s", path);
}

static bool start(struct ignore_rules *rules, struct checker *checker, const char *work_tree)
{
    scoped_fd int ours = -1, theirs = -1;
    struct error error;
    if ((!rules->git_directory && !make_temporary(rules)) ||
        !unix_socket_pair(&ours, &theirs, &error))
        return false;
    const char *git_directory = rules->git_directory ?: rules->temporary;
    scoped_free char *setting =
        checker == &rules->model ? excludes_setting(rules, git_directory) : NULL;
    const char *const arguments[] = {"-c",           setting,          "-C",          work_tree,
                                     "--git-dir",    git_directory,    "--work-tree", ".",
                                     "check-ignore", "--stdin",        "-z",          "--no-index",
                                     "--verbose",    "--non-matching", NULL};
    pid_t process = git_query_spawn(rules->workspace, arguments + (setting ? 0 : 2),
                                    (int[]){theirs, theirs, -1}, false, &error);
    if (process > 0)
        *checker = (struct checker){process, take_fd(&ours)};
    return process > 0;
}

static bool read_answer(struct ignore_rules *rules, int stream, bool *matches)
{
    char buffer[4096];
    bool starts_field = true;
    for (int field = 0; field < ANSWER_FIELDS;) {
        /* It waits for a FIFO that is named as a file of rules, and would do so again. */
        if (!io_wait(stream, POLLIN, ANSWER_MILLISECONDS)) {
            rules->failures = FAILURE_LIMIT;
            return false;
        }
        ssize_t size = TEMP_FAILURE_RETRY(read(stream, buffer, sizeof buffer));
        if (size <= 0)
            return false;
        for (ssize_t at = 0; at < size; at++) {
            if (field == RULE_FIELD && starts_field)
                *matches = buffer[at] && buffer[at] != '!';
            starts_field = !buffer[at];
            field += starts_field;
        }
    }
    return true;
}

static bool ask(struct ignore_rules *rules, struct checker *checker, const char *work_tree,
                const char *path)
{
    /* A leading colon would be taken for the magic of a pathspec. */
    scoped_free char *question = text_format("./%s", path);
    ssize_t size = (ssize_t)strlen(question) + 1;
    while (rules->failures < FAILURE_LIMIT) {
        bool matches = false;
        if ((checker->process || start(rules, checker, work_tree)) &&
            TEMP_FAILURE_RETRY(send(checker->stream, question, size, MSG_NOSIGNAL)) == size &&
            read_answer(rules, checker->stream, &matches))
            return matches;
        stop(checker);
        rules->failures++;
    }
    return false;
}

/* Git follows no symbolic link to a `.gitignore` either. */
static void copy_rules(int work_tree, int model, const char *directory)
{
    scoped_free char *path = path_join(directory, ".gitignore");
    scoped_fd int found = files_open_beneath(work_tree, path, O_PATH);
    scoped_writer struct wire_writer text = {0};
    if (found >= 0 && git_config_load_bytes(work_tree, path, RULES_SIZE_LIMIT, &text))
        put_file(model, path, text.data, text.size);
}

static void remove_rules(int model, const char *directory)
{
    scoped_free char *path = path_join(directory, ".gitignore");
    unlinkat(model, path, 0);
}

static bool ask_model(struct ignore_rules *rules, const char *path, bool is_directory)
{
    if (rules->failures >= FAILURE_LIMIT || !make_temporary(rules))
        return false;
    scoped_free char *place = paths_join(rules->temporary, "model");
    scoped_fd int model = open(place, O_PATH | O_CLOEXEC);
    scoped_fd int work_tree = open(rules->work_tree, O_PATH | O_CLOEXEC);
    scoped_free char *way = is_directory ? text_format("%s/", path) : text_copy(path);
    copy_rules(work_tree, model, "");
    for (char *slash = way; (slash = strchr(slash, '/')); *slash++ = '/') {
        *slash = '\0';
        scoped_fd int real = files_open_beneath(work_tree, way, O_PATH | O_DIRECTORY);
        if (real >= 0 || is_directory)
            mkdirat(model, way, 0700);
        if (real >= 0)
            copy_rules(work_tree, model, way);
    }

    bool matches = ask(rules, &rules->model, place, path);
    for (char *slash; (slash = strrchr(way, '/'));) {
        *slash = '\0';
        remove_rules(model, way);
        unlinkat(model, way, AT_REMOVEDIR);
    }
    remove_rules(model, "");
    return matches;
}

bool ignore_rules_match(struct ignore_rules *rules, const char *path, bool is_directory,
                        enum presence presence)
{
    if (presence != BEYOND_LINK && (presence == PRESENT_DIRECTORY) == is_directory)
        return ask(rules, &rules->real, rules->work_tree, path);
    /* With a slash, git errs only by matching too much. So most new directories need no model. */
    scoped_free char *slashed = text_format("%s/", path);
    return (presence != ABSENT || ask(rules, &rules->real, rules->work_tree, slashed)) &&
           ask_model(rules, path, is_directory);
}
