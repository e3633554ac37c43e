#include "devices/fs/core/screen.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

#include "devices/fs/core/claims.h"
#include "devices/fs/core/tree.h"
#include "vmm/base/io.h"
#include "vmm/base/path.h"
#include "vmm/shared/packs/git_entries.h"

enum {
    INDEX_SIZE_LIMIT = 64 << 20,
};

struct fs_screen {
    struct fs_tree *tree;
    struct classifier *classifier;
    struct text_list tracked; /* sorted */
    struct git_entries index; /* the last that was read */
    uint64_t index_version;
};

static void read_index(struct fs_screen *screen, const char *path, const struct stat *status)
{
    uint64_t version = fs_version(screen->tree, status);
    if (version == screen->index_version)
        return;
    git_entries_clear(&screen->index);
    screen->index_version = version;
    if (!S_ISREG(status->st_mode) || status->st_size > INDEX_SIZE_LIMIT)
        return;
    scoped_fd int fd = fs_host_open(screen->tree->root_fd, path, O_RDONLY | O_NONBLOCK | O_NOCTTY);
    scoped_free void *bytes = allocate(status->st_size + 1, 1);
    struct error unreadable;
    if (fd >= 0 && io_read_at(fd, bytes, status->st_size, 0, &unreadable))
        git_entries_read(&screen->index, bytes, status->st_size);
}

/* A guest can write any index here, but not the hash of contents that it has never seen. */
static enum credential_verdict ask_index(void *context, const char *path,
                                         const struct wire_writer *contents)
{
    struct fs_screen *screen = context;
    if (text_list_holds_sorted(&screen->tracked, path))
        return CREDENTIAL_EXPOSED;
    for (size_t length = strlen(path); length-- > 0;) {
        if (length > 0 && path[length - 1] != '/')
            continue;
        scoped_free char *file = text_format("%.*s.git/index", (int)length, path);
        struct stat status;
        if (fs_host_status(screen->tree->root_fd, file, &status) < 0)
            continue;
        read_index(screen, file, &status);
        const struct git_entry *entry = git_entries_find(&screen->index, path + length);
        if (entry)
            return contents && git_entries_match(&screen->index, entry, contents)
                       ? CREDENTIAL_EXPOSED
                       : CREDENTIAL_DOUBTED;
        break;
    }
    return CREDENTIAL_HIDDEN;
}

struct fs_screen *fs_screen_open(struct fs_tree *tree, const struct fs_share *share,
                                 struct error *error)
{
    struct fs_screen *screen = allocate(1, sizeof *screen);
    screen->tree = tree;
    text_list_extend(&screen->tracked, &share->tracked);
    text_list_sort(&screen->tracked);
    const struct classifier_description description = {tree->root_fd, share->host_path,
                                                       &share->reveal, ask_index, screen};
    screen->classifier = classifier_open(&description, error);
    if (screen->classifier)
        return screen;
    fs_screen_close(screen);
    return NULL;
}

void fs_screen_close(struct fs_screen *screen)
{
    classifier_cleanup(&screen->classifier);
    text_list_clear(&screen->tracked);
    git_entries_clear(&screen->index);
    free(screen);
}

struct classifier *fs_screen_classifier(const struct fs_tree *tree)
{
    return tree->screen->classifier;
}

enum credential_verdict fs_screen_judge(struct fs_tree *tree, const char *path,
                                        const struct stat *status)
{
    struct classifier *classifier = tree->screen->classifier;
    return classifier_concern(classifier, path, status) && !fs_claims_hold(tree, status)
               ? classifier_judge_path(classifier, path)
               : CREDENTIAL_PLAIN;
}

static enum credential_verdict judge_path(struct fs_tree *tree, const char *path)
{
    struct stat status;
    return classifier_kind(tree->screen->classifier, path) &&
                   fs_host_status(tree->root_fd, path, &status) == 0
               ? fs_screen_judge(tree, path, &status)
               : CREDENTIAL_PLAIN;
}

void fs_screen_claim(struct fs_tree *tree, const char *path, const struct stat *status)
{
    if (classifier_kind(tree->screen->classifier, path))
        fs_claims_add(tree, status);
}

/* Git must be able to expire its logs, whose tokens are only copies. */
int fs_screen_vacate(struct fs_tree *tree, const char *path, struct fs_node *node)
{
    const char *target = classifier_link_target(tree->screen->classifier, path);
    if (target && credential_is_hidden(judge_path(tree, target)))
        return fs_tree_refuse(tree, path, FS_CREDENTIAL_RULE);
    enum credential_verdict verdict = judge_path(tree, path);
    if (verdict < CREDENTIAL_MASKED)
        return 0;
    if (node)
        node->masked = true;
    return verdict == CREDENTIAL_MASKED &&
                   classifier_kind(tree->screen->classifier, path) == CREDENTIAL_GIT_LOG
               ? 0
               : fs_tree_refuse(tree, path, FS_CREDENTIAL_RULE);
}

/* The user may put a secret in it later, which a second name where none is looked for would show.
 */
static bool needs_one_name(struct classifier *classifier, const char *path)
{
    enum credential_kind kind = classifier_kind(classifier, path);
    return (kind == CREDENTIAL_ALWAYS || kind == CREDENTIAL_KEY_ALWAYS ||
            kind == CREDENTIAL_KEY_UNLESS_PUBLIC || kind == CREDENTIAL_SETTINGS) &&
           classifier_heed_links(path) && !classifier_reveal(classifier, path);
}

/* As on a filesystem without hard links, for which programs make a copy. */
int fs_screen_link(struct fs_tree *tree, const char *from, const char *to)
{
    struct classifier *classifier = tree->screen->classifier;
    return needs_one_name(classifier, from) || needs_one_name(classifier, to)
               ? -EPERM
               : fs_screen_carry(tree, from, to);
}

int fs_screen_carry(struct fs_tree *tree, const char *from, const char *to)
{
    struct classifier *classifier = tree->screen->classifier;
    struct stat status;
    enum credential_kind kind = classifier_kind(classifier, to);
    if ((!kind && !classifier_kind(classifier, from) &&
         classifier_heed_links(from) == classifier_heed_links(to)) ||
        fs_host_status(tree->root_fd, from, &status) < 0 || !S_ISREG(status.st_mode))
        return 0;
    if (status.st_nlink > 1 && needs_one_name(classifier, to) && !needs_one_name(classifier, from))
        return -EPERM;
    enum credential_verdict verdict = fs_screen_judge(tree, from, &status);
    if (verdict < CREDENTIAL_MASKED) {
        fs_screen_claim(tree, to, &status);
        return 0;
    }
    return verdict == CREDENTIAL_MASKED && kind == classifier_kind(classifier, from) &&
                   path_is_in_git(to) && !classifier_reveal(classifier, to)
               ? 0
               : fs_tree_refuse(tree, from, FS_CREDENTIAL_RULE);
}
