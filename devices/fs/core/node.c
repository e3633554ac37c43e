#include "devices/fs/core/node.h"

#include <stdlib.h>
#include <unistd.h>

#include "devices/fs/core/tree.h"
#include "devices/fs/core/watch.h"
#include "vmm/base/io.h"
#include "vmm/shared/paths/hash.h"

enum {
    FEWEST_BUCKETS = 64,
    FIRST_ID = 2,
    SWEEP_BUCKETS = 4096, /* for each request */
    REQUEST_NODES = 4096, /* more than one request adds */
};

static size_t id_bucket(const struct fs_node_table *table, uint64_t id)
{
    return fs_hash_words(table->seed, id) & (table->buckets - 1);
}

static struct fs_node **identity_chain(const struct fs_tree *tree, struct fs_identity identity)
{
    const struct fs_node_table *table = &tree->server->nodes;
    uint64_t hash = fs_hash_words(table->seed, tree->salt, identity.device, identity.inode);
    return &table->by_identity[hash & (table->buckets - 1)];
}

static void chain_by_id(struct fs_node_table *table, struct fs_node *node)
{
    struct fs_node **chain = &table->by_id[id_bucket(table, node->id)];
    node->next_by_id = *chain;
    *chain = node;
}

void fs_node_index(struct fs_node *node)
{
    struct fs_node **chain = identity_chain(node->tree, node->identity);
    node->next_by_identity = *chain;
    *chain = node;
    node->indexed = true;
}

void fs_node_unindex(struct fs_node *node)
{
    if (!node->indexed)
        return;
    struct fs_node **link = identity_chain(node->tree, node->identity);
    while (*link != node)
        link = &(*link)->next_by_identity;
    *link = node->next_by_identity;
    node->indexed = false;
}

static void resize(struct fs_node_table *table, size_t buckets)
{
    scoped_free struct fs_node **old = table->by_id;
    size_t old_buckets = table->buckets;
    free(table->by_identity);
    table->by_id = allocate(buckets, sizeof(struct fs_node *));
    table->by_identity = allocate(buckets, sizeof(struct fs_node *));
    table->buckets = buckets;
    for (size_t i = 0; i < old_buckets; i++) {
        while (old[i]) {
            struct fs_node *node = old[i];
            old[i] = node->next_by_id;
            chain_by_id(table, node);
            if (node->indexed)
                fs_node_index(node);
        }
    }
}

struct fs_node *fs_node_add(struct fs_tree *tree, uint64_t id)
{
    struct fs_node_table *table = &tree->server->nodes;
    if (table->count >= table->limit + table->limit / 4 + REQUEST_NODES)
        return NULL;
    if (table->count == 2 * table->buckets)
        resize(table, 4 * table->buckets);
    struct fs_node *node = allocate(1, sizeof *node);
    node->id = id;
    node->tree = tree;
    chain_by_id(table, node);
    table->count++;
    return node;
}

void fs_nodes_start(struct fs_server *server)
{
    struct fs_node_table *table = &server->nodes;
    io_random(&table->seed, sizeof table->seed);
    table->next_id = FIRST_ID;
    resize(table, FEWEST_BUCKETS);
    for (size_t i = 0; i < server->tree_count; i++) {
        struct fs_tree *tree = &server->trees[i];
        tree->root = fs_node_add(tree, fs_path_id(tree, ""));
        tree->root->type = S_IFDIR;
    }
}

void fs_node_close(struct fs_node *node)
{
    free_pointer(&node->mark);
    if (!node->descriptor)
        return;
    fs_descriptor_delist(node->descriptor);
    close(node->descriptor->fd);
    free_pointer(&node->descriptor);
}

static void free_node(struct fs_node *node)
{
    fs_node_close(node);
    fs_watch_remove(node);
    free(node->name);
    free(node);
}

void fs_nodes_clear(struct fs_server *server)
{
    struct fs_node_table *table = &server->nodes;
    for (size_t i = 0; i < table->buckets; i++) {
        while (table->by_id[i]) {
            struct fs_node *node = table->by_id[i];
            table->by_id[i] = node->next_by_id;
            free_node(node);
        }
    }
    free(table->by_id);
    free(table->by_identity);
    *table = (struct fs_node_table){.limit = table->limit};
}

static void remove_node(struct fs_node *node)
{
    struct fs_node_table *table = &node->tree->server->nodes;
    struct fs_node **link = &table->by_id[id_bucket(table, node->id)];
    while (*link != node)
        link = &(*link)->next_by_id;
    *link = node->next_by_id;
    table->count--;
    fs_node_unindex(node);
    fs_node_move(node, NULL, NULL);
    free_node(node);
}

static bool is_removable(const struct fs_node *node)
{
    return node->children == 0 && node->opens == 0 && !node->lease && node->leases.count == 0 &&
           !fs_is_root(node);
}

void fs_node_collect(struct fs_node *node)
{
    while (node && node->lookups == 0 && is_removable(node)) {
        struct fs_node *parent = node->parent;
        remove_node(node);
        node = parent;
    }
}

void fs_nodes_trim(struct fs_server *server)
{
    struct fs_node_table *table = &server->nodes;
    if (table->buckets > FEWEST_BUCKETS && table->count < table->buckets / 16)
        resize(table, table->buckets / 4);
    for (size_t i = 0; i < SWEEP_BUCKETS && table->count > table->limit; i++) {
        /* A working directory is not looked up again, so directories go last. */
        bool directories_too = table->count > table->limit + table->limit / 8;
        struct fs_node *node = table->by_id[table->sweep++ & (table->buckets - 1)];
        while (node) {
            struct fs_node *next = node->next_by_id;
            if (is_removable(node) && (directories_too || node->type != S_IFDIR))
                remove_node(node);
            node = next;
        }
    }
}

struct fs_node *fs_nodes_next(const struct fs_server *server, const struct fs_node *node)
{
    const struct fs_node_table *table = &server->nodes;
    if (node && node->next_by_id)
        return node->next_by_id;
    for (size_t i = node ? id_bucket(table, node->id) + 1 : 0; i < table->buckets; i++) {
        if (table->by_id[i])
            return table->by_id[i];
    }
    return NULL;
}

struct fs_node *fs_node_find(const struct fs_server *server, uint64_t id)
{
    struct fs_node *node = server->nodes.by_id[id_bucket(&server->nodes, id)];
    while (node && node->id != id)
        node = node->next_by_id;
    return node;
}

struct fs_node *fs_node_find_identity(const struct fs_tree *tree, struct fs_identity identity)
{
    struct fs_node *node = *identity_chain(tree, identity);
    while (node && (node->tree != tree || !fs_same_identity(node->identity, identity)))
        node = node->next_by_identity;
    return node;
}

void fs_node_move(struct fs_node *node, struct fs_node *parent, const char *name)
{
    if (node->parent)
        node->parent->children--;
    if (parent)
        parent->children++;
    node->parent = parent;
    text_replace(&node->name, name);
}

bool fs_node_is_at(const struct fs_node *node, const struct fs_node *parent, const char *name)
{
    return node->parent == parent && text_equal(node->name, name);
}

int fs_node_path(const struct fs_node *node, char path[PATH_MAX])
{
    /* Built backwards. The bound on its length also ends any cycle in restored state. */
    size_t start = PATH_MAX;
    path[0] = '\0';
    for (; !fs_is_root(node); node = node->parent) {
        if (!node->parent)
            return -ESTALE;
        size_t length = strlen(node->name);
        if (length >= start)
            return -ENAMETOOLONG;
        path[start - 1] = start == PATH_MAX ? '\0' : '/';
        start -= length + 1;
        memcpy(path + start, node->name, length);
    }
    memmove(path, path + start, PATH_MAX - start);
    return 0;
}
