#include "devices/fs/screen.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "devices/fs/claims.h"
#include "devices/fs/descriptor.h"
#include "devices/fs/guard.h"
#include "devices/fs/node.h"
#include "devices/fs/tree.h"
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

static bool is_log(const struct fs_tree *tree, const char *path)
{
    return classifier_kind(tree->screen->classifier, path) == CREDENTIAL_GIT_LOG;
}

/* Git must be able to expire its logs, whose tokens are only copies. */
int fs_screen_vacate(struct fs_tree *tree, const char *path, struct fs_node *node)
{
    const char *target = classifier_link_target(tree->screen->classifier, path);
    if (target && credential_is_hidden(judge_path(tree, target)))
        return fs_guard_refuse(tree, path, FS_CREDENTIAL_RULE);
    enum credential_verdict verdict = judge_path(tree, path);
    if (verdict < CREDENTIAL_MASKED)
        return 0;
    if (node)
        node->masked = true;
    return verdict == CREDENTIAL_MASKED && is_log(tree, path)
               ? 0
               : fs_guard_refuse(tree, path, FS_CREDENTIAL_RULE);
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
               : fs_guard_refuse(tree, from, FS_CREDENTIAL_RULE);
}

enum use {
    USE_LOOK,
    USE_COPY,   /* on the host, where nothing is masked */
    USE_EXTEND, /* at its end, or by emptying it, neither of which can lay a token bare */
    USE_CHANGE,
};

static enum use use_of(const struct fs_request *request)
{
    const union fs_arguments *in = &request->in;
    switch (request->header.opcode) {
    case FUSE_COPY_FILE_RANGE:
        return USE_COPY;
    case FUSE_OPEN:
        return (in->open.flags & O_ACCMODE) != O_RDONLY || (in->open.flags & O_TRUNC) ? USE_EXTEND
                                                                                      : USE_LOOK;
    case FUSE_WRITE:
        return (in->write.flags & O_APPEND) && !(in->write.write_flags & FUSE_WRITE_CACHE)
                   ? USE_EXTEND
                   : USE_CHANGE;
    case FUSE_SETATTR:
        return (in->setattr.valid & FATTR_SIZE) && in->setattr.size > 0 ? USE_CHANGE : USE_EXTEND;
    case FUSE_FALLOCATE:
        return USE_CHANGE;
    default:
        return USE_LOOK;
    }
}

/* Returns 1 if what the request makes of the file is the guest's own, with its `size` so far. */
static int admit(struct fs_node *node, enum use use, struct wire_writer *contents, uint64_t *size)
{
    struct fs_tree *tree = node->tree;
    struct classifier *classifier = tree->screen->classifier;
    char path[PATH_MAX];
    if (node->type != S_IFREG)
        return 0;
    if (fs_node_path(node, path) < 0)
        return node->masked ? -ESTALE : 0;
    if (!node->linked && !classifier_kind(classifier, path))
        return node->masked ? -ESTALE : 0;

    scoped_object struct fs_object object = {0};
    /* The handler knows what to do about a file that has gone. */
    if (fs_descriptor_object(node, &object) < 0 || object.item.mode ||
        !classifier_concern(classifier, path, &object.status))
        return 0;
    *size = object.status.st_size;
    if (fs_claims_hold(tree, &object.status))
        return use >= USE_EXTEND;
    scoped_fd int fd = fs_resolve_reopen(tree->server, object.fd, O_RDONLY);
    enum credential_verdict verdict =
        classifier_judge(classifier, path, fd, &object.status, contents);
    node->masked = verdict >= CREDENTIAL_MASKED;
    if (credential_is_hidden(verdict))
        return -ESTALE;
    if (use == USE_COPY && contents->data)
        return -EOPNOTSUPP;
    if (verdict != CREDENTIAL_MASKED)
        return use >= USE_EXTEND;
    return use == USE_LOOK || (use == USE_EXTEND && is_log(tree, path))
               ? 0
               : fs_guard_refuse(tree, path, FS_CREDENTIAL_RULE);
}

/* Otherwise the user has written to it in the same instant, and it is not the guest's. */
static bool explains_size(const struct fs_request *request, uint64_t before, uint64_t after)
{
    const union fs_arguments *in = &request->in;
    switch (request->header.opcode) {
    case FUSE_OPEN:
        return after == (in->open.flags & O_TRUNC ? 0 : before);
    case FUSE_SETATTR:
        return after == (in->setattr.valid & FATTR_SIZE ? in->setattr.size : before);
    case FUSE_WRITE:
        return after == (use_of(request) == USE_EXTEND
                             ? before + in->write.size
                             : MAX(before, in->write.offset + in->write.size));
    case FUSE_FALLOCATE:
        return after == before || after == in->fallocate.offset + in->fallocate.length;
    default:
        return after == before || in->copy.off_out >= before;
    }
}

static void claim_node(const struct fs_request *request, struct fs_node *node, uint64_t size)
{
    scoped_object struct fs_object object = {0};
    if (node->tree->mode == FS_SHARE_READ_WRITE && fs_descriptor_object(node, &object) == 0 &&
        explains_size(request, size, object.status.st_size))
        fs_claims_add(node->tree, &object.status);
}

int fs_screen_run(struct fs_request *request, fs_handler *handler)
{
    scoped_writer struct wire_writer contents = {0}, overwritten = {0};
    struct fs_node *node = request->node;
    enum use use = fs_request_is_touch(request) ? USE_LOOK : use_of(request);
    uint64_t size = 0;
    int claims = admit(node, use, &contents, &size);
    if (claims == 0 && use == USE_COPY &&
        fs_request_other_node(request, request->in.copy.nodeid_out, &node) == 0)
        claims = admit(node, USE_CHANGE, &overwritten, &size);
    if (claims < 0)
        return claims;
    request->screened = contents.data ? &contents : NULL;
    int result = handler(request);
    request->screened = NULL;
    if (claims)
        claim_node(request, node, size);
    return result;
}
