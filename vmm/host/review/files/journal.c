/* The file is written whole, and then grows by one byte for each phase that is reached. */
#include "vmm/host/review/files/journal.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/files.h"

enum {
    JOURNAL_FORMAT = 1,
    JOURNAL_LIMIT = 1 << 30,
};

struct stamp stamp_of(const struct version *version)
{
    uint64_t modified = (uint64_t)version->modified.tv_sec * 1000000000 + version->modified.tv_nsec;
    return (struct stamp){version->mode, version->inode, version->size, modified};
}

bool stamp_equal(struct stamp first, struct stamp second)
{
    return first.mode == second.mode && first.inode == second.inode && first.size == second.size &&
           first.modified == second.modified;
}

bool apply_journal_create(const struct apply_journal *journal, struct error *error)
{
    scoped_writer struct wire_writer bytes = {0};
    wire_put_u32(&bytes, JOURNAL_FORMAT);
    wire_put_text(&bytes, journal->workspace);
    wire_put_text(&bytes, journal->owner);
    wire_put_u64(&bytes, journal->token);
    wire_put_u64(&bytes, journal->count);
    for (const struct step *step = journal->steps; step < journal->steps + journal->count; step++) {
        wire_put_text(&bytes, step->path);
        wire_put_u32(&bytes, step->before.mode);
        wire_put_u64(&bytes, step->before.inode);
        wire_put_u64(&bytes, step->before.size);
        wire_put_u64(&bytes, step->before.modified);
        wire_put_u8(&bytes, step->creates);
        wire_put_u64(&bytes, step->descendants);
    }
    return files_replace(journal->path, bytes.data, bytes.size, DURABILITY_POWER, error);
}

bool apply_journal_advance(struct apply_journal *journal, enum apply_phase phase,
                           struct error *error)
{
    uint8_t byte = phase;
    scoped_fd int fd = open(journal->path, O_WRONLY | O_APPEND | O_CLOEXEC);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0 || write(fd, &byte, 1) != 1)
        return failure_errno(error, "cannot write %s", journal->path);
    /* Its time stays that of the first renaming. Every recovery tells the user's edits by it. */
    if (journal->phase != PHASE_STAGING)
        futimens(fd, (struct timespec[]){status.st_atim, status.st_mtim});
    if (fdatasync(fd) < 0) {
        error_set_errno(error, "cannot flush %s", journal->path);
        /* The caller goes on from the earlier phase, and so must a recovery. */
        if (ftruncate(fd, lseek(fd, 0, SEEK_END) - 1) == 0)
            return false;
    }
    journal->phase = phase;
    return true;
}

bool apply_journal_load(struct apply_journal *journal, struct error *error)
{
    scoped_writer struct wire_writer bytes = {0};
    if (!files_read(journal->path, JOURNAL_LIMIT, &bytes, error))
        return false;
    struct wire_reader reader = wire_reader_of(bytes.data, bytes.size);
    reader.failed |= wire_get_u32(&reader) != JOURNAL_FORMAT;
    journal->workspace = text_copy(wire_get_text(&reader));
    journal->owner = text_copy(wire_get_text(&reader));
    journal->token = wire_get_u64(&reader);
    for (uint64_t left = wire_get_u64(&reader); left > 0 && !reader.failed; left--) {
        struct step *step = array_append(journal->steps, journal->count);
        step->path = text_copy(wire_get_text(&reader));
        step->before.mode = wire_get_u32(&reader);
        step->before.inode = wire_get_u64(&reader);
        step->before.size = wire_get_u64(&reader);
        step->before.modified = wire_get_u64(&reader);
        step->creates = wire_get_u8(&reader);
        step->descendants = wire_get_u64(&reader);
        reader.failed |= step->descendants >= left;
    }
    /* A power cut can leave a zero in place of the last byte. */
    while (reader.size > 0 && !reader.failed)
        journal->phase = wire_get_u8(&reader) ?: journal->phase;
    if (reader.failed || journal->phase > PHASE_UNDONE)
        return failure(error, "%s is damaged; check the workspace by hand, then delete that file",
                       journal->path);
    return true;
}

void apply_journal_clear(struct apply_journal *journal)
{
    for (size_t index = 0; index < journal->count; index++)
        free(journal->steps[index].path);
    free(journal->steps);
    free(journal->workspace);
    free(journal->owner);
    free(journal->path);
    *journal = (struct apply_journal){0};
}
