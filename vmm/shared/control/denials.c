/* A slot is a u64 number and four texts. Whatever follows them is left over from an earlier one. */
#include "vmm/shared/control/denials.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/param.h>
#include <unistd.h>

#include "vmm/base/checksum.h"
#include "vmm/base/cleanup.h"
#include "vmm/base/io.h"
#include "vmm/base/wire.h"

enum {
    SLOT_SIZE = 8192,
    SUBJECT_LIMIT = 4096,
    TEXT_LIMIT = 1024,
};

static void put_cut(struct wire_writer *record, const char *text, int limit)
{
    scoped_free char *cut = text_format("%.*s", limit, text);
    wire_put_text(record, cut);
}

static void encode(struct wire_writer *texts, const char *kind, const char *subject,
                   const char *rule, const char *remedy)
{
    put_cut(texts, kind, TEXT_LIMIT);
    put_cut(texts, subject, SUBJECT_LIMIT);
    put_cut(texts, rule, TEXT_LIMIT);
    put_cut(texts, remedy, TEXT_LIMIT);
}

static void clear_denial(struct denial *denial)
{
    free(denial->kind);
    free(denial->subject);
    free(denial->rule);
    free(denial->remedy);
    free(denial->origin);
    *denial = (struct denial){0};
}

/* False past the end of the file. A damaged slot is empty. */
static bool read_slot(int fd, size_t slot, struct denial *denial)
{
    uint8_t bytes[SLOT_SIZE];
    ssize_t size = pread(fd, bytes, sizeof bytes, (off_t)(slot * SLOT_SIZE));
    struct wire_reader reader = wire_reader_of(bytes, MAX(size, 0));
    *denial = (struct denial){.number = wire_get_u64(&reader)};
    denial->kind = text_copy(wire_get_text(&reader));
    denial->subject = text_copy(wire_get_text(&reader));
    denial->rule = text_copy(wire_get_text(&reader));
    denial->remedy = text_copy(wire_get_text(&reader));
    if (reader.failed)
        clear_denial(denial);
    return size > 0;
}

static int by_number(const void *first, const void *second)
{
    uint64_t one = ((const struct denial *)first)->number;
    uint64_t other = ((const struct denial *)second)->number;
    return (one > other) - (one < other);
}

void denials_read(const char *path, uint64_t after, struct denial_list *list)
{
    scoped_fd int fd = open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    struct denial denial;
    for (size_t slot = 0; fd >= 0 && slot < DENIAL_LIMIT && read_slot(fd, slot, &denial); slot++) {
        if (denial.number > after)
            list->items[list->count++] = denial;
        else
            clear_denial(&denial);
    }
    qsort(list->items, list->count, sizeof *list->items, by_number);
}

void denial_list_clear(struct denial_list *list)
{
    while (list->count > 0)
        clear_denial(&list->items[--list->count]);
}

void denials_init(struct denial_file *file, const char *path)
{
    *file = (struct denial_file){.path = path, .lock = PTHREAD_MUTEX_INITIALIZER, .fd = -1};
}

/* The numbers carry on from an earlier monitor's, since a command can outlive a pause. */
static void open_file(struct denial_file *file)
{
    file->fd = open(file->path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    struct denial denial;
    for (size_t slot = 0; slot < DENIAL_LIMIT && read_slot(file->fd, slot, &denial); slot++) {
        scoped_writer struct wire_writer texts = {0};
        if (denial.number > 0) {
            encode(&texts, denial.kind, denial.subject, denial.rule, denial.remedy);
            file->slots[slot].number = denial.number;
            file->slots[slot].checksum = checksum_bytes(texts.data, texts.size, 0);
            file->last_number = MAX(file->last_number, denial.number);
        }
        clear_denial(&denial);
    }
}

static size_t choose_slot(const struct denial_file *file, uint64_t checksum)
{
    size_t oldest = 0;
    for (size_t slot = 0; slot < DENIAL_LIMIT; slot++) {
        if (file->slots[slot].checksum == checksum)
            return slot;
        if (file->slots[slot].number < file->slots[oldest].number)
            oldest = slot;
    }
    return oldest;
}

void denials_record(struct denial_file *file, const char *kind, const char *subject,
                    const char *rule, const char *remedy)
{
    scoped_writer struct wire_writer texts = {0};
    scoped_writer struct wire_writer record = {0};
    encode(&texts, kind, subject, rule, remedy);
    uint64_t checksum = checksum_bytes(texts.data, texts.size, 0);

    pthread_mutex_lock(&file->lock);
    if (file->fd < 0)
        open_file(file);
    size_t slot = choose_slot(file, checksum);
    file->slots[slot].number = ++file->last_number;
    file->slots[slot].checksum = checksum;
    wire_put_u64(&record, file->last_number);
    wire_put_raw(&record, texts.data, texts.size);
    struct error dropped;
    io_write_at(file->fd, record.data, record.size, slot * SLOT_SIZE, &dropped);
    pthread_mutex_unlock(&file->lock);
}
