#include "devices/fs/core/walks.h"

#include <string.h>
#include <sys/param.h>

#include "devices/fs/core/errand_state.h"
#include "devices/fs/core/node.h"
#include "devices/fs/core/pinned.h"
#include "devices/fs/core/tree.h"
#include "vmm/base/clock.h"

/* The window, in entries, grows only while the walk outruns it, which bounds what is wasted. */
enum {
    STEPS_PER_ERRAND = 32,
    FIRST_WINDOW = 1024,
    WINDOW_GROWTH = 4,
    LARGEST_WINDOW = 16384,
    WALK_MILLISECONDS = 5000, /* without an errand, after which the next walk starts afresh */
    TEXT_LIMIT = 64 << 10,
    /* The search holds up every request, and the guest may have listed all that it passes. */
    SEARCH_LIMIT = 4 * LARGEST_WINDOW, /* in entries */
    DIRECTORY_COST = 16,               /* beside that of its entries */
};

void fs_walks_continue(struct fs_server *server)
{
    if (server->walk.steps >= STEPS_PER_ERRAND && fs_errands_are_trusted(server))
        fs_errands_schedule(server, 0);
}

static bool find_position(const struct listing *listing, const char *name, size_t *position)
{
    const struct child *child = (const struct child *)listing_find(listing, name);
    if (child)
        *position = child - listing->children;
    return child != NULL;
}

void fs_walks_note_lookup(const struct fs_place *place)
{
    struct fs_node *directory = place->parent;
    struct fs_tree *tree = directory->tree;
    struct item item = place->directory.item;
    struct listing listing;
    size_t position;
    if (directory->listed || (fs_is_root(directory) && fs_pinned_find(tree, "", &item) <= 0) ||
        fs_pinned_list(tree, &item, &listing) < 0 ||
        !find_position(&listing, place->name, &position))
        return;
    bool in_step = position > 0 && position == directory->next_position;
    directory->next_position = position + 1;
    if (!in_step)
        return;
    tree->server->walk.steps++;
    tree->server->walk.directory_id = directory->id;
    fs_walks_continue(tree->server);
}

struct choice {
    struct fs_tree *tree;
    uint64_t start_id;
    bool taking; /* changes when the search passes the directory that the walk has reached */
    size_t entries_left, text_size, searched;
    struct text_list *directories;
    char path[PATH_MAX];
};

static void consider(struct choice *choice, size_t entries)
{
    uint64_t id = fs_path_id(choice->tree, choice->path);
    choice->taking ^= id == choice->start_id;
    struct fs_node *node = fs_node_find(choice->tree->server, id);
    if (!choice->taking || entries == 0 || entries > choice->entries_left || (node && node->listed))
        return;
    /* Now, since the guest makes no request if it has kept the listing from before a restore. */
    if (node)
        node->listed = true;
    scoped_free char *path = text_format("%s/%s", choice->tree->name, choice->path);
    text_list_add(choice->directories, path);
    choice->text_size += strlen(path) + sizeof(uint64_t);
    choice->entries_left -= entries;
}

static bool wants_more(const struct choice *choice)
{
    return choice->taking && choice->entries_left > 0 && choice->text_size < TEXT_LIMIT &&
           choice->searched < SEARCH_LIMIT;
}

static void search(struct choice *choice, const struct item *directory, char *start, int depth);

static void search_child(struct choice *choice, const struct listing *listing, size_t index,
                         char *start, int depth)
{
    const struct item *item = &listing->children[index].item;
    const char *name = listing_name(listing, index);
    choice->searched++;
    if (!S_ISDIR(item->mode) || item_is_through(item) || text_equal(name, ".git"))
        return;
    choice->searched += DIRECTORY_COST;
    size_t length = strlen(choice->path);
    if (length + 1 + strlen(name) >= sizeof choice->path)
        return;
    choice->path[length] = '/';
    memcpy(choice->path + length + (length > 0), name, strlen(name) + 1);
    if (!path_rules_match(choice->tree->rules, PATH_RULE_DENY, choice->path))
        search(choice, item, start, depth + 1);
    choice->path[length] = '\0';
}

/* Unless `start` is NULL, passes over all that comes before that path in `directory`. */
static void search(struct choice *choice, const struct item *directory, char *start, int depth)
{
    struct listing listing;
    if (depth > ITEM_DEPTH_LIMIT || fs_pinned_list(choice->tree, directory, &listing) < 0)
        return;
    size_t index = 0;
    if (start && *start) {
        if (!find_position(&listing, strsep(&start, "/"), &index))
            return;
        search_child(choice, &listing, index++, start, depth);
    } else {
        consider(choice, listing.count);
    }
    for (; index < listing.count && wants_more(choice); index++)
        search_child(choice, &listing, index, NULL, depth);
}

void fs_walks_take(struct fs_server *server, struct text_list *directories)
{
    struct fs_walk *walk = &server->walk;
    if (walk->steps < STEPS_PER_ERRAND)
        return;
    walk->steps = 0;
    const struct fs_node *start = fs_node_find(server, walk->directory_id);
    struct item root;
    char path[PATH_MAX];
    if (!start || fs_node_path(start, path) < 0 || fs_pinned_find(start->tree, "", &root) <= 0)
        return;
    int64_t now = clock_milliseconds();
    walk->window = walk->window && now - walk->time < WALK_MILLISECONDS
                       ? MIN(walk->window * WINDOW_GROWTH, LARGEST_WINDOW)
                       : FIRST_WINDOW;
    walk->time = now;
    struct choice choice = {.tree = start->tree,
                            .start_id = start->id,
                            .entries_left = walk->window,
                            .directories = directories};
    /* From there to the end, and then round from the beginning: git has threads all over. */
    search(&choice, &root, path, 0);
    if (wants_more(&choice))
        search(&choice, &root, NULL, 0);
}
