#include "vmm/host/attempts/transcript.h"

#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/param.h>

#include "vmm/base/io.h"
#include "vmm/host/store/file_names.h"

enum {
    PART_LIMIT = 1 << 20 /* of the start, and of the end */
};

void transcript_close(struct transcript *transcript)
{
    close_fd(&transcript->file);
    wire_writer_clear(&transcript->tail);
}

void transcript_open(struct transcript *transcript, const struct sandbox *fork)
{
    scoped_free char *path = entry_file(&fork->entry, FILE_TRANSCRIPT);
    transcript->runtime = fork->runtime;
    transcript->file = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (transcript->file < 0)
        runtime_notify(fork->runtime, "its output is not kept: %s", strerror(errno));
}

static void put(struct transcript *transcript, const char *bytes, size_t size)
{
    struct error error;
    if (size == 0 || transcript->file < 0)
        return;
    transcript->within_line = bytes[size - 1] != '\n';
    if (io_write(transcript->file, bytes, size, &error))
        return;
    runtime_notify(transcript->runtime, "the rest of its output is not kept: %s", error.message);
    close_fd(&transcript->file);
}

static void put_remark(struct transcript *transcript, const char *remark)
{
    scoped_free char *line = text_format("%s[%s]\n", transcript->within_line ? "\n" : "", remark);
    put(transcript, line, strlen(line));
}

void transcript_add(void *context, const char *bytes, size_t size)
{
    struct transcript *transcript = context;
    struct wire_writer *tail = &transcript->tail;
    size_t direct = MIN(size, PART_LIMIT - MIN(transcript->total, PART_LIMIT));
    transcript->total += size;
    put(transcript, bytes, direct);
    wire_put_raw(tail, bytes + direct, size - direct);
    /* Seldom, since it moves all that stays. */
    if (tail->size >= 2 * (size_t)PART_LIMIT)
        wire_consume(tail, tail->size - PART_LIMIT);
}

void transcript_conclude(struct transcript *transcript, const char *line)
{
    struct wire_writer *tail = &transcript->tail;
    if (transcript->total > 2 * (uint64_t)PART_LIMIT) {
        scoped_free char *gap =
            text_format("... %" PRIu64 " of %" PRIu64 " bytes cut here ...",
                        transcript->total - 2 * (uint64_t)PART_LIMIT, transcript->total);
        put_remark(transcript, gap);
        wire_consume(tail, tail->size - PART_LIMIT);
    }
    put(transcript, (const char *)tail->data, tail->size);
    put_remark(transcript, line);
    wire_writer_clear(tail);
    transcript->total = 0;
}
