#include "vmm/host/history/checkpoints.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "vmm/base/document.h"
#include "vmm/base/path.h"
#include "vmm/base/process.h"
#include "vmm/host/launch/unflushed.h"
#include "vmm/host/sandbox/record.h"
#include "vmm/host/store/file_names.h"
#include "vmm/host/store/live.h"
#include "vmm/shared/control/control.h"
#include "vmm/shared/layers/generation.h"

/* In a history. It is all holes, and its size counts the commands, so a full disk stops nothing. */
#define FILE_COMMANDS "commands"
/* Likewise. Its size is the KiB in the edits of the checkpoints that have nothing else left. */
#define FILE_EDITS "edits"
/* In a sandbox's directory: its identifier, and the name of a checkpoint. */
#define FILE_HEAD "checkpoint"

struct checkpoint_text checkpoint_name_format(struct checkpoint_name name)
{
    struct checkpoint_text result;
    if (name.part)
        snprintf(result.text, sizeof result.text, "@%u.%u", name.command, name.part);
    else
        snprintf(result.text, sizeof result.text, "@%u", name.command);
    return result;
}

bool checkpoint_name_parse(const char *text, struct checkpoint_name *name)
{
    if (text[0] != '@')
        return false;
    char *end;
    name->command = (uint32_t)strtoul(text + 1, &end, 10);
    name->part = *end == '.' ? (uint32_t)strtoul(end + 1, NULL, 10) : 0;
    return text_equal(text, checkpoint_name_format(*name).text);
}

char *checkpoint_split(const char *reference, const char **checkpoint)
{
    *checkpoint = strchr(reference, '@');
    return text_format("%.*s", (int)strcspn(reference, "@"), reference);
}

char *checkpoint_join(const char *name, const char *checkpoint)
{
    return checkpoint ? text_format("%s@%s", name, checkpoint + (checkpoint[0] == '@'))
                      : text_copy(name);
}

int checkpoint_name_compare(const void *first, const void *second)
{
    const struct checkpoint_name *one = first, *other = second;
    /* The part 0 comes last. */
    uint64_t left = (uint64_t)one->command << 32 | (uint32_t)(one->part - 1);
    uint64_t right = (uint64_t)other->command << 32 | (uint32_t)(other->part - 1);
    return (left > right) - (left < right);
}

char *checkpoints_path(const struct runtime *runtime, const char *identifier, const char *name)
{
    scoped_free char *directory = store_path(runtime, SHELF_HISTORY, identifier);
    return name ? path_join(directory, name) : take_pointer(&directory);
}

struct checkpoint_name *checkpoints_list(const struct runtime *runtime, const char *identifier,
                                         size_t *count)
{
    scoped_free char *directory = checkpoints_path(runtime, identifier, NULL);
    scoped_text_list struct text_list files = {0};
    struct error none;
    files_list(directory, &files, &none);
    struct checkpoint_name *names = allocate(files.count + 1, sizeof *names);
    *count = 0;
    for (size_t index = 0; index < files.count; index++)
        *count += checkpoint_name_parse(files.items[index], &names[*count]);
    qsort(names, *count, sizeof *names, checkpoint_name_compare);
    return names;
}

/* Returns the new count, or 0. */
static uint64_t add_to_count(const struct sandbox *sandbox, const char *name, uint64_t more,
                             struct error *error)
{
    scoped_free char *directory = checkpoints_path(sandbox->runtime, sandbox->identifier, NULL);
    scoped_free char *path = path_join(directory, name);
    scoped_fd int counter = files_lock(path, O_RDWR, LOCK_EX, error);
    if (counter < 0 && files_make_directories(directory, error))
        counter = files_lock(path, O_RDWR | O_CREAT, LOCK_EX, error);
    struct stat status;
    if (counter < 0)
        return 0;
    if (fstat(counter, &status) == 0 && ftruncate(counter, status.st_size + (off_t)more) == 0)
        return status.st_size + more;
    error_set_errno(error, "cannot write %s", path);
    return 0;
}

uint32_t checkpoints_count_command(const struct sandbox *sandbox, struct error *error)
{
    return (uint32_t)add_to_count(sandbox, FILE_COMMANDS, 1, error);
}

void checkpoints_count_edits(const struct sandbox *sandbox, uint64_t bytes)
{
    struct error uncounted;
    add_to_count(sandbox, FILE_EDITS, bytes / 1024, &uncounted);
}

uint64_t checkpoints_measure_edits(const struct sandbox *sandbox)
{
    scoped_free char *path = checkpoints_path(sandbox->runtime, sandbox->identifier, FILE_EDITS);
    struct stat status;
    return stat(path, &status) == 0 ? (uint64_t)status.st_size * 1024 : 0;
}

bool checkpoints_flush_count(const struct runtime *runtime, const char *identifier,
                             struct error *error)
{
    scoped_free char *path = checkpoints_path(runtime, identifier, FILE_COMMANDS);
    return files_sync(path, error);
}

static bool has_file(const char *directory, const char *name)
{
    scoped_free char *path = path_join(directory, name);
    return files_exist(path);
}

bool checkpoint_is_flushed(const char *directory)
{
    return has_file(directory, FILE_CHECKPOINT);
}

bool checkpoint_has_machine(const char *directory)
{
    return has_file(directory, FILE_KERNEL);
}

static bool is_of_this_boot(json_t *record)
{
    scoped_free char *boot = process_describe_boot();
    return boot && text_equal(boot, document_get_string(record, "boot"));
}

json_t *checkpoint_read(const char *directory)
{
    scoped_free char *pending = path_join(directory, FILE_CHECKPOINT_PENDING);
    scoped_free char *flushed = path_join(directory, FILE_CHECKPOINT);
    struct error absent;
    /* In this order, as the first may be renamed at any moment. */
    scoped_json json_t *record = document_read(pending, CHECKPOINT_FORMAT, &absent);
    if (record)
        return is_of_this_boot(record) ? take_pointer(&record) : NULL;
    return document_read(flushed, CHECKPOINT_FORMAT, &absent);
}

static bool refuse_missing(const struct sandbox *sandbox, const char *name, struct error *error)
{
    scoped_free char *counter =
        checkpoints_path(sandbox->runtime, sandbox->identifier, FILE_COMMANDS);
    if (!files_exist(counter))
        return refusal(error, ENOENT,
                       "%s has no checkpoint %s: its history is off, or has yet to begin with its "
                       "first command; its only state is the present one",
                       sandbox->name, name);
    return refusal(error, ENOENT,
                   "%s has no checkpoint %s: it was never taken, or has been thinned out; `cordon "
                   "history %s` lists those that it has",
                   sandbox->name, name, sandbox->name);
}

bool checkpoint_find(struct snapshot *checkpoint, const struct sandbox *sandbox, const char *name,
                     struct error *error)
{
    if (!checkpoint_name_parse(name, &(struct checkpoint_name){0})) {
        scoped_free char *printable = text_printable(name, strnlen(name, 80), false);
        return refusal(
            error, EINVAL,
            "'%s' does not name a checkpoint; write it like @3, as `cordon history` does",
            printable);
    }
    scoped_free char *path = checkpoints_path(sandbox->runtime, sandbox->identifier, name);
    if (!entry_lock(&checkpoint->entry, path, LOCK_SH, error))
        return error->code == ENOENT && refuse_missing(sandbox, name, error);
    scoped_json json_t *record = checkpoint_read(path);
    if (!record)
        return refuse_missing(sandbox, name, error);

    /* It is whole, so what it inherited about an earlier boot's saves must not be passed on. */
    if (!is_of_this_boot(record) && !unflushed_forget(&checkpoint->entry, error))
        return false;
    scoped_sandbox struct sandbox then = SANDBOX_CLOSED;
    then.entry.path = text_copy(path);
    if (!record_read(&then, error))
        return false;
    checkpoint->name = text_copy(name);
    checkpoint->sandbox = text_copy(sandbox->name);
    checkpoint->previous = take_pointer(&then.snapshot);
    checkpoint->saved_at = document_get_integer(record, "created_ms");
    checkpoint->created = checkpoint->saved_at / 1000;
    text_list_extend(&checkpoint->lineage, &then.lineage);
    specification_copy(&checkpoint->specification, &then.specification);
    return true;
}

bool checkpoint_open(struct snapshot *checkpoint, const struct sandbox *sandbox, const char *name,
                     struct error *error)
{
    return checkpoint_find(checkpoint, sandbox, name, error) &&
           (checkpoint_has_machine(checkpoint->entry.path) ||
            refusal(error, EAGAIN,
                    "the machine of %s%s was thinned out, and only its edits are left; see them "
                    "with `cordon diff %s%s`",
                    sandbox->name, name, sandbox->name, name));
}

bool checkpoint_make_snapshot(struct snapshot *snapshot, struct sandbox *sandbox,
                              const char *checkpoint, const char *name, struct error *error)
{
    scoped_snapshot struct snapshot source = SNAPSHOT_CLOSED;
    return (!checkpoint || checkpoint_open(&source, sandbox, checkpoint, error)) &&
           snapshot_create(snapshot, sandbox, checkpoint ? &source : NULL, name, error);
}

char *checkpoint_read_head(const struct sandbox *sandbox)
{
    scoped_free char *path = entry_file(&sandbox->entry, FILE_HEAD);
    scoped_writer struct wire_writer contents = {0};
    struct error absent;
    /* A machine that an undo has made a sandbox of its own starts a new history. */
    if (!files_read(path, 256, &contents, &absent) ||
        !text_starts_with((char *)contents.data, sandbox->identifier))
        return NULL;
    const char *name = (char *)contents.data + strlen(sandbox->identifier);
    return checkpoint_name_parse(name, &(struct checkpoint_name){0}) ? text_copy(name) : NULL;
}

bool checkpoint_write_head(const struct sandbox *sandbox, const char *name, struct error *error)
{
    scoped_free char *path = entry_file(&sandbox->entry, FILE_HEAD);
    scoped_free char *contents = text_format("%s%s", sandbox->identifier, name);
    return files_replace(path, contents, strlen(contents), DURABILITY_PROCESS, error);
}

void checkpoint_vouch_for_last_save(const struct sandbox *sandbox)
{
    scoped_free char *head = checkpoint_read_head(sandbox);
    scoped_snapshot struct snapshot checkpoint = SNAPSHOT_CLOSED;
    scoped_text_list struct text_list names = {0};
    struct error in_doubt;
    uint32_t saved, generation;
    if (!head || !checkpoint_open(&checkpoint, sandbox, head, &in_doubt) ||
        !checkpoint_is_flushed(checkpoint.entry.path) ||
        !live_adopt_remains(&sandbox->entry, &in_doubt) ||
        !files_list(sandbox->entry.path, &names, &in_doubt) ||
        !generation_newest(&names, KIND_MACHINE, &saved))
        return;
    for (size_t index = 0; index < names.count; index++) {
        const char *name = names.items[index];
        if (generation_parse(name, NULL, &generation) && generation <= saved &&
            !files_are_one(sandbox->entry.lock, checkpoint.entry.lock, name))
            return;
    }
    unflushed_forget(&sandbox->entry, &in_doubt);
}

/* Without its record it does not count, so a kill leaves only rubbish, which thinning deletes. */
static bool erase(const char *directory, int operation)
{
    scoped_entry struct entry entry = ENTRY_EMPTY;
    struct error busy;
    if (!entry_lock(&entry, directory, operation, &busy))
        return false;
    unlinkat(entry.lock, FILE_CHECKPOINT_PENDING, 0);
    unlinkat(entry.lock, FILE_CHECKPOINT, 0);
    entry.staged = true;
    return true;
}

bool checkpoint_erase(const char *directory)
{
    return erase(directory, LOCK_EX | LOCK_NB);
}

size_t checkpoints_purge(const struct runtime *runtime, const char *identifier)
{
    size_t count, erased = 0;
    scoped_free struct checkpoint_name *names = checkpoints_list(runtime, identifier, &count);
    for (size_t index = 0; index < count; index++) {
        scoped_free char *path =
            checkpoints_path(runtime, identifier, checkpoint_name_format(names[index]).text);
        erased += erase(path, LOCK_EX);
    }
    scoped_free char *edits = checkpoints_path(runtime, identifier, FILE_EDITS);
    unlink(edits);
    return erased;
}
