#include "vmm/host/life/removal_journal.h"

#include <sys/file.h>

#include "vmm/host/sandbox/audit.h"
#include "vmm/host/sandbox/undo_steps.h"
#include "vmm/host/saves/saving.h"

#define FILE_MEMBERS "members"

enum {
    MEMBERS_SIZE_LIMIT = 16 << 20
};

bool removal_journal_begin(struct entry *journal, const struct runtime *runtime,
                           const struct text_list *identifiers, struct error *error)
{
    if (!entry_stage(journal, runtime, error))
        return false;
    scoped_writer struct wire_writer members = {0};
    scoped_free char *path = entry_file(journal, FILE_MEMBERS);
    scoped_free char *name = store_invent_identifier();
    wire_put_text_list(&members, identifiers);
    return files_replace(path, members.data, members.size, DURABILITY_POWER, error) &&
           entry_publish(journal, runtime, SHELF_REMOVING, name, error);
}

void removal_journal_end(struct entry *journal)
{
    journal->staged = journal->path != NULL;
    entry_release(journal);
}

static bool finish_member(struct runtime *runtime, const char *identifier, struct error *error)
{
    scoped_sandbox struct sandbox sandbox = SANDBOX_CLOSED;
    scoped_free char *name = sandbox_find_name(runtime, identifier, NULL);
    if (!name || !sandbox_open(&sandbox, runtime, name, SANDBOX_CHANGE, error))
        return true;
    /* Without one, it has been removed and brought back since. */
    scoped_free char *step = entry_file(&sandbox.entry, FILE_STEP);
    if (!text_equal(sandbox.identifier, identifier) || !files_exist(step))
        return true;
    if (sandbox_state(&sandbox) == SANDBOX_RUNNING)
        saving_put_away(&sandbox);
    if (!undo_step_shelve(&sandbox.entry, runtime, identifier, error))
        return false;
    audit_record(&sandbox, "remove", NULL);
    runtime_notify(runtime, "removed %s, to finish an interrupted `rm --tree`", name);
    return true;
}

static bool finish(struct runtime *runtime, const struct entry *journal, struct error *error)
{
    scoped_writer struct wire_writer bytes = {0};
    scoped_text_list struct text_list identifiers = {0};
    scoped_free char *path = entry_file(journal, FILE_MEMBERS);
    if (files_exist(path) && !files_read(path, MEMBERS_SIZE_LIMIT, &bytes, error))
        return false;
    struct wire_reader reader = wire_reader_of(bytes.data, bytes.size);
    wire_get_text_list(&reader, &identifiers);
    for (size_t index = 0; index < identifiers.count; index++) {
        if (!finish_member(runtime, identifiers.items[index], error))
            return false;
    }
    return true;
}

void removal_journal_recover(struct runtime *runtime)
{
    scoped_text_list struct text_list names = {0};
    struct error error;
    store_list(runtime, SHELF_REMOVING, &names, &error);
    for (size_t index = 0; index < names.count; index++) {
        scoped_entry struct entry journal = ENTRY_EMPTY;
        if (!store_lock(&journal, runtime, SHELF_REMOVING, names.items[index], LOCK_EX | LOCK_NB,
                        &error))
            continue;
        if (finish(runtime, &journal, &error))
            removal_journal_end(&journal);
        else
            runtime_notify(runtime, "cannot finish an interrupted `rm --tree`: %s", error.message);
    }
}
