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

static void select_chain(const struct text_list *names, const char *kind, uint32_t first,
                         struct text_list *chain)
{
    uint32_t generation;
    for (size_t index = 0; index < names->count; index++) {
        if (generation_parse(names->items[index], kind, &generation) && generation >= first)
            text_list_add(chain, names->items[index]);
    }
}

bool compacting_is_overdue(const struct text_list *names)
{
    scoped_text_list struct text_list chain = {0};
    select_chain(names, KIND_MEMORY, 0, &chain);
    return chain.count >= (size_t)2 * CHAIN_LENGTH_LIMIT;
}

bool compacting_is_due(const struct text_list *names)
{
    for (size_t kind = 0; kind < ARRAY_LENGTH(kinds); kind++) {
        scoped_text_list struct text_list chain = {0};
        select_chain(names, kinds[kind], 0, &chain);
        if (chain.count > CHAIN_LENGTH_LIMIT)
            return true;
    }
    return false;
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
    scoped_text_list struct text_list names = {0};
    struct error next_time;
    bool compacted = false;
    files_list(machine->path, &names, &next_time);
    for (size_t kind = 0; kind < ARRAY_LENGTH(kinds); kind++) {
        scoped_text_list struct text_list chain = {0};
        select_chain(&names, kinds[kind], 0, &chain);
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

/* In the order of chain_compact's own steps, so that the chain reads the same after each. */
static bool replace_chain(const struct compacting *compacting, const struct entry *entry,
                          const struct text_list *before, const struct text_list *after)
{
    for (size_t index = 0; index < before->count; index++) {
        if (!files_are_one(entry->lock, compacting->before.lock, before->items[index]))
            return false;
    }
    size_t count = after->count;
    while (count > 0 && files_are_one(entry->lock, compacting->after.lock, after->items[count - 1]))
        count--;
    if (count == 0)
        return true;
    const char *merged = after->items[count - 1];
    unlinkat(entry->lock, FILE_MERGING, 0);
    bool replaced = linkat(compacting->after.lock, merged, entry->lock, FILE_MERGING, 0) == 0 &&
                    fsync(entry->lock) == 0 &&
                    renameat(entry->lock, FILE_MERGING, entry->lock, merged) == 0 &&
                    fsync(entry->lock) == 0;
    for (size_t index = 0; replaced && index < before->count; index++)
        replaced = text_list_contains(after, before->items[index]) ||
                   unlinkat(entry->lock, before->items[index], 0) == 0;
    return replaced;
}

bool compacting_apply(const struct compacting *compacting, const struct entry *machine)
{
    scoped_text_list struct text_list old_names = {0}, new_names = {0};
    struct error kept;
    if (!files_list(compacting->before.path, &old_names, &kept) ||
        !files_list(compacting->after.path, &new_names, &kept))
        return false;
    bool replaced = true;
    for (size_t kind = 0; kind < ARRAY_LENGTH(kinds); kind++) {
        scoped_text_list struct text_list before = {0}, after = {0};
        select_chain(&old_names, kinds[kind], 0, &before);
        select_chain(&new_names, kinds[kind], 0, &after);
        replaced &= replace_chain(compacting, machine, &before, &after);
    }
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

bool compacting_note_passing(const struct entry *machine, const struct text_list *names,
                             struct error *error)
{
    uint32_t newest;
    generation_newest(names, NULL, &newest);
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
    scoped_text_list struct text_list names = {0};
    if (!files_list(snapshot->path, &names, error) ||
        !entry_stage(&compacting.before, runtime, error) ||
        !entry_stage(&compacting.after, runtime, error))
        return false;
    for (size_t kind = 0; kind < ARRAY_LENGTH(kinds); kind++) {
        scoped_text_list struct text_list chain = {0};
        select_chain(&names, kinds[kind], first, &chain);
        if (!link_all(snapshot, &compacting.before, &chain) ||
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
