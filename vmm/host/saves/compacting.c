#include "vmm/host/saves/compacting.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "vmm/base/files.h"
#include "vmm/shared/layers/chain.h"
#include "vmm/shared/layers/generation.h"

static const char *const kinds[] = {KIND_MEMORY, KIND_ROOT_DISK, KIND_BRANCH_DISK};

void compacting_clear(struct compacting *compacting)
{
    entry_release(&compacting->before);
    entry_release(&compacting->after);
}

static void list_chain(const struct entry *entry, const char *kind, struct text_list *chain)
{
    scoped_text_list struct text_list names = {0};
    struct error empty;
    uint32_t generation;
    files_list(entry->path, &names, &empty);
    for (size_t index = 0; index < names.count; index++) {
        if (generation_parse(names.items[index], kind, &generation))
            text_list_add(chain, names.items[index]);
    }
}

static bool link_all(const struct entry *from, const struct entry *to,
                     const struct text_list *names)
{
    for (size_t index = 0; index < names->count; index++) {
        if (linkat(from->lock, names->items[index], to->lock, names->items[index], 0) < 0)
            return false;
    }
    return true;
}

bool compacting_prepare(struct compacting *compacting, const struct runtime *runtime,
                        const struct entry *machine)
{
    struct entry *before = &compacting->before, *after = &compacting->after;
    struct error next_time;
    bool compacted = false;
    for (size_t kind = 0; kind < ARRAY_LENGTH(kinds); kind++) {
        scoped_text_list struct text_list chain = {0};
        list_chain(machine, kinds[kind], &chain);
        if (chain.count <= CHAIN_LENGTH_LIMIT)
            continue;
        if ((!after->path && !(entry_stage(before, runtime, &next_time) &&
                               entry_stage(after, runtime, &next_time))) ||
            !link_all(machine, before, &chain) || !link_all(machine, after, &chain) ||
            !chain_compact(after->path, kinds[kind], &compacted, &next_time))
            return false;
    }
    return compacted;
}

/* As in chain_compact, the merged layer takes the newest one's name, and so hides the others. */
static void replace_chain(const struct compacting *compacting, const struct entry *entry,
                          const char *kind)
{
    scoped_text_list struct text_list chain = {0};
    list_chain(&compacting->before, kind, &chain);
    for (size_t index = 0; index < chain.count; index++) {
        if (!files_are_one(entry->lock, compacting->before.lock, chain.items[index]))
            return;
    }
    if (chain.count == 0)
        return;
    const char *newest = chain.items[chain.count - 1];
    unlinkat(entry->lock, FILE_MERGING, 0);
    if (linkat(compacting->after.lock, newest, entry->lock, FILE_MERGING, 0) < 0 ||
        renameat(entry->lock, FILE_MERGING, entry->lock, newest) < 0 || fsync(entry->lock) < 0)
        return;
    for (size_t index = 0; index + 1 < chain.count; index++) {
        if (!files_are_one(entry->lock, compacting->after.lock, chain.items[index]))
            unlinkat(entry->lock, chain.items[index], 0);
    }
}

void compacting_apply(const struct compacting *compacting, const struct entry *machine)
{
    for (size_t kind = 0; kind < ARRAY_LENGTH(kinds); kind++)
        replace_chain(compacting, machine, kinds[kind]);
}
