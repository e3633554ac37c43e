#include "vmm/host/review/git/git_supply.h"

#include <ctype.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "vmm/base/files.h"
#include "vmm/base/path.h"
#include "vmm/host/reader/reader.h"

struct supply {
    const struct git_sides *sides;
    struct edits *files;
};

/* Whatever the reader names, only a file of the host's pinned objects can be given. */
static struct item find_given(const struct supply *supply, const char *path)
{
    const struct item file =
        git_file_find(supply->sides->packs, &supply->sides->host.directory, path);
    return S_ISREG(file.mode) && text_starts_with(path, "objects/") ? file : (struct item){0};
}

static struct item find_part(const struct supply *supply, const char *stem, const char *extension)
{
    scoped_free char *path = text_format("%s.%s", stem, extension);
    return find_given(supply, path);
}

static void give_part(const struct supply *supply, const char *stem, const char *extension,
                      const struct item *item)
{
    scoped_free char *path = text_format("%s.%s", stem, extension);
    if (item->mode)
        edits_add(supply->files, path, item);
}

static void give_whole(const struct supply *supply, const char *stem)
{
    static const char *const extensions[] = {"pack", "idx", "promisor", "mtimes"};
    for (size_t index = 0; index < ARRAY_LENGTH(extensions); index++) {
        const struct item part = find_part(supply, stem, extensions[index]);
        give_part(supply, stem, extensions[index], &part);
    }
}

static bool take_file(struct packer *packer, const char *path, struct item *item,
                      struct error *error)
{
    struct stat status;
    scoped_fd int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0 || fstat(fd, &status) < 0)
        return path_failure("read", path, error);
    *item = (struct item){
        .size = status.st_size, .mode = S_IFREG | 0444, .modified = item_time_of(status.st_mtim)};
    return packer_put_file(packer, fd, item, error);
}

/* The repository is live, and may have lost some of the objects since it was pinned. */
static bool give_lacking(const struct supply *supply, const char *original,
                         struct wire_reader lacking, struct packer *packer, const char *scratch,
                         struct error *error)
{
    const struct git_site *place = &supply->sides->place;
    scoped_free char *pack_path = path_join(scratch, "new.pack");
    scoped_free char *index_path = path_join(scratch, "new.idx");
    scoped_blocks struct blocks names = blocks_of_bytes(lacking.data, lacking.size);
    if (!files_remove_tree(scratch, error) || !files_make_directories(scratch, error))
        return false;
    scoped_fd int fd = open(pack_path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0 ||
        !git_stream(place, GIT_ARGUMENTS("pack-objects", "-q", "--stdout", "--delta-base-offset"),
                    &names, fd, error))
        return false;
    scoped_free char *hash = git_ask_line(place, GIT_ARGUMENTS("index-pack", pack_path), error);
    struct item objects = {0}, index = {0};
    if (!hash || !git_name_length(hash) || !take_file(packer, pack_path, &objects, error) ||
        !take_file(packer, index_path, &index, error))
        return false;
    scoped_free char *stem = text_format("objects/pack/pack-%s", hash);
    const struct item promisor = find_part(supply, original, "promisor");
    give_part(supply, stem, "pack", &objects);
    give_part(supply, stem, "promisor", &promisor);
    give_part(supply, stem, "idx", &index);
    return true;
}

static bool are_names(struct wire_reader lines, size_t length)
{
    for (size_t at = 0; at < lines.size; at++) {
        if (at % (length + 1) == length ? lines.data[at] != '\n' : !isxdigit(lines.data[at]))
            return false;
    }
    return lines.size % (length + 1) == 0;
}

bool git_supply_objects(const struct git_sides *sides, struct packer *packer, const char *scratch,
                        struct edits *files, struct error *error)
{
    const struct supply supply = {sides, files};
    size_t hash_size = git_directory_hash_size(sides->packs, &sides->host.directory);
    scoped_writer struct wire_writer question = {0};
    wire_put_item(&question, &sides->host.directory);
    wire_put_item(&question, &sides->guest.directory);
    wire_put_u8(&question, hash_size);
    struct wire_reader answer =
        reader_ask(sides->packs, ASK_LACKING_OBJECTS, &question, READER_MESSAGE_LIMIT);

    for (const char *last = "", *path; *(path = wire_get_text(&answer)); last = path) {
        const struct item file = find_given(&supply, path);
        answer.failed |= strcmp(last, path) >= 0;
        if (file.mode)
            edits_add(files, path, &file);
    }
    scoped_text_list struct text_list given = {0};
    while (answer.size > 0 && !answer.failed) {
        const char *stem = wire_get_text(&answer);
        const struct wire_reader lacking = wire_get_bytes(&answer);
        struct error passed_over;
        answer.failed |= !find_part(&supply, stem, "pack").mode ||
                         text_list_contains(&given, stem) || !are_names(lacking, 2 * hash_size);
        text_list_add(&given, stem);
        if (!answer.failed &&
            (lacking.size == 0 || !scratch ||
             !give_lacking(&supply, stem, lacking, packer, scratch, &passed_over)))
            give_whole(&supply, stem);
    }
    reader_accept(sides->packs, !answer.failed);
    return (!scratch || files_remove_tree(scratch, error)) && reader_check(sides->packs, error);
}
