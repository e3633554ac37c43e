#include "vmm/host/saves/compacting.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "vmm/base/files.h"
#include "vmm/host/store/file_names.h"
#include "vmm/shared/layers/chain.h"
#include "vmm/shared/layers/generation.h"

static const char *const kinds[] = {KIND_MEMORY, KIND_ROOT_DISK, KIND_BRANCH_DISK};

void compacting_clear(struct compacting *compacting)
{
    entry_release(&compacting->before);
    entry_release(&compacting->after);
}

/* False with errno. */
static bool list_chain(const struct entry *entry, const char *kind, uint32_t first,
                       struct text_list *chain)
{
    scoped_text_list struct text_list names = {0};
    struct error error;
    uint32_t generation;
    if (!files_list(entry->path, &names, &error)) {
        errno = error.code;
        return false;
    }
    for (size_t index = 0; index < names.count; index++) {
        if (generation_parse(names.items[index], kind, &generation) && generation >= first)
            text_list_add(chain, names.items[index]);
    }
    return true;
}

bool compacting_is_overdue(const struct entry *machine)
{
    scoped_text_list struct text_list chain = {0};
    return list_chain(machine, KIND_MEMORY, 0, &chain) &&
           chain.count >= (size_t)2 * CHAIN_LENGTH_LIMIT;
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
        list_chain(machine, kinds[kind], 0, &chain);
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
static bool replace_chain(const struct compacting *compacting, const struct entry *entry,
                          const char *kind)
{
    scoped_text_list struct text_list chain = {0};
    if (!list_chain(&compacting->before, kind, 0, &chain))
        return false;
    for (size_t index = 0; index < chain.count; index++) {
        if (!files_are_one(entry->lock, compacting->before.lock, chain.items[index]))
            return false;
    }
    if (chain.count < 2)
        return true;
    const char *newest = chain.items[chain.count - 1];
    unlinkat(entry->lock, FILE_MERGING, 0);
    bool replaced = linkat(compacting->after.lock, newest, entry->lock, FILE_MERGING, 0) == 0 &&
                    renameat(entry->lock, FILE_MERGING, entry->lock, newest) == 0 &&
                    fsync(entry->lock) == 0;
    for (size_t index = 0; replaced && index + 1 < chain.count; index++)
        replaced = files_are_one(entry->lock, compacting->after.lock, chain.items[index]) ||
                   unlinkat(entry->lock, chain.items[index], 0) == 0;
    return replaced;
}

bool compacting_apply(const struct compacting *compacting, const struct entry *machine)
{
    bool replaced = true;
    for (size_t kind = 0; kind < ARRAY_LENGTH(kinds); kind++)
        replaced &= replace_chain(compacting, machine, kinds[kind]);
    return replaced;
}

/* UINT32_MAX if there is none. A note that cannot be read stands for every generation. */
static uint32_t read_passing(const struct entry *machine)
{
    scoped_free char *path = entry_file(machine, FILE_PASSING);
    scoped_writer struct wire_writer note = {0};
    struct error error;
    if (files_read(path, 16, &note, &error))
        return (uint32_t)strtoul((char *)note.data, NULL, 10);
    return error.code == ENOENT ? UINT32_MAX : 0;
}

bool compacting_note_passing(const struct entry *machine, struct error *error)
{
    scoped_text_list struct text_list names = {0};
    uint32_t newest;
    if (!files_list(machine->path, &names, error))
        return false;
    generation_newest(&names, NULL, &newest);
    scoped_free char *path = entry_file(machine, FILE_PASSING);
    scoped_free char *note = text_format("%u", newest + 1);
    return read_passing(machine) <= newest + 1 ||
           files_replace(path, note, strlen(note), DURABILITY_POWER, error);
}

bool compacting_drop_passing(const struct runtime *runtime, const struct entry *snapshot,
                             const struct entry *sandbox, struct error *error)
{
    scoped(compacting_clear) struct compacting compacting = COMPACTING_EMPTY;
    uint32_t first = read_passing(snapshot);
    if (first == UINT32_MAX)
        return true;
    if (!entry_stage(&compacting.before, runtime, error) ||
        !entry_stage(&compacting.after, runtime, error))
        return false;
    for (size_t kind = 0; kind < ARRAY_LENGTH(kinds); kind++) {
        scoped_text_list struct text_list chain = {0};
        if (!list_chain(snapshot, kinds[kind], first, &chain) ||
            !link_all(snapshot, &compacting.before, &chain) ||
            !link_all(snapshot, &compacting.after, &chain))
            return failure_errno(error, "cannot link the layers in %s", snapshot->path);
        if (!chain_merge_all(compacting.after.path, kinds[kind], error))
            return false;
    }
    if (!compacting_apply(&compacting, snapshot) || unlinkat(snapshot->lock, FILE_PASSING, 0) < 0)
        return failure_errno(error, "cannot merge the layers in %s", snapshot->path);
    if (sandbox && compacting_apply(&compacting, sandbox))
        unlinkat(sandbox->lock, FILE_PASSING, 0);
    return true;
}
