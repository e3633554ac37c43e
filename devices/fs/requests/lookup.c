/* Looking names up, and forgetting them. */
#include <sys/param.h>
#include <unistd.h>

#include "devices/fs/core/descriptor.h"
#include "devices/fs/core/entry.h"
#include "devices/fs/core/leases.h"
#include "devices/fs/core/node.h"
#include "devices/fs/core/pinned.h"
#include "devices/fs/core/screen.h"
#include "devices/fs/core/tree.h"
#include "devices/fs/core/walks.h"
#include "devices/fs/requests/request.h"
#include "vmm/base/clock.h"

/*
 * The guest asks for "." and ".." to turn a file handle back into a file. That file then has no
 * name but "/" and no parent but itself, which is what the overlay revalidates it by.
 */
static int lookup_known(struct fs_request *request, struct fs_node *node)
{
    scoped_object struct fs_object object = {0};
    int result = node ? fs_resolve(node, &object) : -ESTALE;
    if (result < 0)
        return result;
    node->lookups++;
    return fs_request_reply_entry(request, node, &object.status);
}

/* Programs take a missing file in their stride, but git would take a tracked one for deleted. */
static int check_concealed(const struct fs_place *place, const struct stat *status)
{
    struct fs_tree *tree = place->parent->tree;
    const char *rule = fs_entry_concealing_rule(tree, place->path, status);
    int result = fs_tree_refuse(tree, place->path, rule);
    return text_equal(rule, FS_CREDENTIAL_RULE) &&
                   (fs_is_branch(tree) ||
                    fs_screen_judge(tree, place->path, status) != CREDENTIAL_DOUBTED)
               ? -ENOENT
               : result;
}

static int lookup_name(struct fs_request *request, const char *name)
{
    struct fs_tree *tree = request->node->tree;
    scoped_place struct fs_place place = {0};
    int result = fs_place_open(&place, request->node, name);
    /* The overlay must be able to go on using a directory that the host has removed. */
    if (result < 0)
        return result == -ESTALE && fs_is_branch(tree) ? -ENOENT : result;
    struct stat status;
    result = fs_place_status(&place, &status);
    if (result == 0 && !place.pinned)
        result = check_concealed(&place, &status);
    if (result == -ENOENT && fs_is_branch(tree)) {
        struct fuse_entry_out entry = fs_entry_missing(&place);
        return fs_request_reply(request, &entry, sizeof entry);
    }
    struct fs_node *node = NULL;
    result = result ?: fs_entry_node(&place, &status, &node);
    if (result < 0)
        return result;
    if (S_ISREG(status.st_mode))
        request->node->refreshed = clock_milliseconds();
    if (place.pinned)
        fs_walks_note_lookup(&place);
    fs_leases_offer(node, place.path, &status);
    /* This saves the guest asking for the directory's attributes next. */
    fs_leases_review(node);
    return fs_request_reply_entry(request, node, &status);
}

int fs_lookup(struct fs_request *request)
{
    char name[NAME_MAX + 1];
    int result = fs_request_text(request, name, sizeof name);
    if (result < 0)
        return result;
    if (text_equal(name, ".") || (text_equal(name, "/") && fs_is_branch(request->node->tree)))
        return lookup_known(request, request->node);
    if (text_equal(name, ".."))
        return lookup_known(request, request->node->parent);
    return lookup_name(request, name);
}

static void forget(struct fs_server *server, uint64_t id, uint64_t count)
{
    struct fs_node *node = fs_node_find(server, id);
    if (!node)
        return;
    node->lookups -= MIN(count, node->lookups);
    if (node->lookups == 0)
        fs_leases_forget(node);
    fs_node_collect(node);
}

int fs_forget(struct fs_request *request)
{
    forget(request->server, request->header.nodeid, request->in.forget.nlookup);
    return 0;
}

int fs_batch_forget(struct fs_request *request)
{
    struct fuse_forget_one one;
    uint32_t count = MIN(request->in.batch_forget.count, FS_TRANSFER_LIMIT / sizeof one);
    for (uint32_t i = 0; i < count && vectors_read(request->input, &one, sizeof one); i++)
        forget(request->server, one.nodeid, one.nlookup);
    return 0;
}

int fs_readlink(struct fs_request *request)
{
    if (request->node->type != S_IFLNK)
        return -EINVAL;
    scoped_object struct fs_object object = {0};
    char target[PATH_MAX];
    int result = fs_descriptor_object(request->node, &object);
    if (result == 0 && object.item.mode)
        result = fs_pinned_read(
            request->node->tree, &object.item, 0,
            &(struct vectors){&(struct iovec){target, sizeof target}, 1, sizeof target});
    else if (result == 0)
        result = fs_host_result(readlinkat(object.fd, "", target, sizeof target));
    return result < 0 ? result : fs_request_reply(request, target, result);
}
