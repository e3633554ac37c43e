#include "vmm/host/sandbox/leftovers.h"

#include <sys/file.h>

#include "vmm/base/files.h"
#include "vmm/host/sandbox/instance.h"
#include "vmm/host/sandbox/proxy.h"
#include "vmm/host/sandbox/undo_steps.h"
#include "vmm/host/store/file_names.h"
#include "vmm/shared/layers/chain.h"

static void list_unfinished(const char *directory, struct text_list *paths)
{
    scoped_text_list struct text_list names = {0};
    struct error left_alone;
    files_list(directory, &names, &left_alone);
    for (size_t index = 0; index < names.count; index++) {
        scoped_free char *path = text_format("%s/%s", directory, names.items[index]);
        /* A warden writes its verdict whoever holds the sandbox's lock. */
        if (files_is_unfinished(path) && !text_starts_with(names.items[index], FILE_VERDICT))
            text_list_add(paths, path);
    }
}

void leftovers_list_unfinished(const struct entry *entry, struct text_list *paths)
{
    scoped_free char *review = entry_file(entry, FILE_REVIEW);
    scoped_free char *live = entry_file(entry, DIRECTORY_LIVE);
    list_unfinished(entry->path, paths);
    list_unfinished(review, paths);
    if (!instance_is_alive(entry))
        list_unfinished(live, paths);
}

static void list_leftovers(const struct sandbox *sandbox, struct text_list *paths)
{
    static const char *const scratch[] = {FILE_MERGING, FILE_STEP, FILE_PUT_AWAY,
                                          FILE_REVIEW "/" FILE_REVIEW_OBJECTS};
    for (size_t index = 0; index < ARRAY_LENGTH(scratch); index++) {
        scoped_free char *path = entry_file(&sandbox->entry, scratch[index]);
        if (files_exist(path))
            text_list_add(paths, path);
    }
    scoped_free char *network = store_path(sandbox->runtime, SHELF_NETWORK, sandbox->identifier);
    leftovers_list_unfinished(&sandbox->entry, paths);
    list_unfinished(network, paths);
}

size_t leftovers_collect(struct runtime *runtime, const char *name)
{
    scoped_sandbox struct sandbox sandbox = SANDBOX_CLOSED;
    scoped_text_list struct text_list paths = {0};
    scoped_entry struct entry lock = ENTRY_EMPTY;
    struct error left_alone;
    if (!sandbox_open(&sandbox, runtime, name, SANDBOX_PEEK, &left_alone))
        return 0;
    /* Nearly always there are none, and nobody need wait for the lock. */
    list_leftovers(&sandbox, &paths);
    if (paths.count == 0 || !entry_lock(&lock, sandbox.entry.path, LOCK_EX | LOCK_NB, &left_alone))
        return 0;
    text_list_clear(&paths);
    list_leftovers(&sandbox, &paths);
    size_t count = 0;
    for (size_t index = 0; index < paths.count; index++)
        count += files_remove_tree(paths.items[index], &left_alone);
    return count;
}
