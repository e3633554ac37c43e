/*
 * There are two scratch repositories, whose configuration is ours and which borrow the host's
 * objects. The guest's loose objects and packs are laid out in the raw one, where a name proves
 * nothing. What the commits need is packed from there and indexed into the clean one, which
 * computes every hash and checks every object. All that is decided, is decided in the clean one.
 */
#include "vmm/host/review/git/git_quarantine.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "vmm/base/files.h"
#include "vmm/base/path.h"
#include "vmm/base/units.h"
#include "vmm/host/project/paths.h"
#include "vmm/host/review/git/git_refs.h"

#define OBJECT_SIZE_LIMIT GIBIBYTE

enum {
    SHALLOW_SIZE_LIMIT = 64 << 20,
    GUEST_PACK_LIMIT = 4096,
};

bool git_quarantine_failure(struct error *error)
{
    if (error->code == EFBIG)
        return failure(error, "the sandbox's commits are too large; apply its files instead");
    if (error->code == 0) {
        error_prefix(error, "the sandbox's commits are damaged or incomplete");
        error_append(error, "; run `git fsck` in the sandbox, or apply its files instead");
    }
    return false;
}

static bool count_size(uint64_t *total, uint64_t size, struct error *error)
{
    *total += size;
    if (size <= OBJECT_SIZE_LIMIT && *total <= GIT_TOTAL_SIZE_LIMIT)
        return true;
    error->code = EFBIG;
    return git_quarantine_failure(error);
}

static bool write_text(const char *directory, const char *name, const char *text,
                       struct error *error)
{
    scoped_free char *path = path_join(directory, name);
    scoped_free char *parent = path_parent(path);
    return files_make_directories(parent, error) &&
           files_replace(path, text, strlen(text), DURABILITY_PROCESS, error);
}

static bool make_repository(const struct git_quarantine *quarantine, const char *directory,
                            struct error *error)
{
    /* The tips are known to be in the host's format. */
    bool sha256 = strlen(quarantine->tips.items[0]) == 64;
    scoped_free char *config =
        text_format("[core]\nbare = true\nrepositoryformatversion = %d\nfsync = none\n"
                    "bigFileThreshold = 32m\ncommitGraph = false\n"
                    "[pack]\nthreads = 1\nuseBitmaps = false\n%s",
                    sha256, sha256 ? "[extensions]\nobjectformat = sha256\n" : "");
    scoped_free char *alternates = text_format("%s/objects\n", quarantine->common_directory);
    scoped_free char *shallow_path = path_join(quarantine->common_directory, "shallow");
    scoped_free char *refs = path_join(directory, "refs");
    scoped_free char *packs = path_join(directory, "objects/pack");
    scoped_writer struct wire_writer shallow = {0};
    return files_make_directories(refs, error) && files_make_directories(packs, error) &&
           write_text(directory, "HEAD", "ref: refs/heads/none\n", error) &&
           write_text(directory, "config", config, error) &&
           write_text(directory, "objects/info/alternates", alternates, error) &&
           (!files_exist(shallow_path) ||
            (files_read(shallow_path, SHALLOW_SIZE_LIMIT, &shallow, error) &&
             write_text(directory, "shallow", (char *)shallow.data, error)));
}

static bool ask_host(struct git_quarantine *quarantine, struct error *error)
{
    const struct git_site *host = &quarantine->host;
    scoped_writer struct wire_writer answer = {0};
    if (!git_ask(host, GIT_ARGUMENTS("rev-parse", "--show-object-format", "--git-common-dir"), NULL,
                 &answer, error))
        return false;
    char *rest = (char *)answer.data;
    size_t length = text_equal(git_next_line(&rest), "sha256") ? 64 : 40;
    scoped_free char *work_tree = path_join(host->workspace, host->work_tree);
    quarantine->common_directory = paths_join(work_tree, git_next_line(&rest) ?: ".git");

    for (size_t index = 0; index < quarantine->tips.count; index++) {
        if (strlen(quarantine->tips.items[index]) != length)
            return failure(error,
                           "the sandbox's repository uses another hash than yours; apply its "
                           "files instead");
        git_put_line(&quarantine->range, "", quarantine->tips.items[index]);
    }
    if (!git_ask(host, GIT_ARGUMENTS("rev-list", "--no-walk", "--all"), NULL, &answer, error))
        return false;
    rest = (char *)answer.data;
    for (const char *commit; (commit = git_next_line(&rest));)
        git_put_line(&quarantine->range, "^", commit);
    return true;
}

struct layout {
    const struct git_quarantine *quarantine;
    struct git_site raw;
    struct item base_objects;
    uint64_t *total_size;
    size_t pack_count;
};

static bool is_loose(const char *path)
{
    return fnmatch("[0-9a-f][0-9a-f]/[0-9a-f]*", path, FNM_PATHNAME) == 0;
}

static bool lay_file(const struct layout *layout, const char *path, const struct item *file,
                     bool may_link, struct error *error)
{
    struct packs *packs = layout->quarantine->packs;
    scoped_free char *target = text_format("%s/objects/%s", layout->raw.scratch, path);
    scoped_free char *parent = path_parent(target);
    return files_make_directories(parent, error) &&
           (files_exist(target) ||
            (may_link && (file->pack & PACK_LINKED) &&
             linkat(packs_directory(packs), pack_name_of(file->pack).text, AT_FDCWD, target, 0) ==
                 0) ||
            git_lay_file(packs, file, target, error));
}

static bool lay_guest_file(void *context, const char *path, const struct item *base,
                           const struct item *file, struct error *error)
{
    struct layout *layout = context;
    bool is_pack = fnmatch("pack/*.pack", path, FNM_PATHNAME) == 0;
    if (base->mode || !S_ISREG(file->mode) || item_is_through(file) || !(is_pack || is_loose(path)))
        return true;
    layout->pack_count += is_pack;
    if (!count_size(layout->total_size,
                    layout->pack_count > GUEST_PACK_LIMIT ? UINT32_MAX : file->size, error))
        return false;
    if (!is_pack)
        return lay_file(layout, path, file, false, error);
    scoped_blocks struct blocks blocks = {0};
    return packs_blocks(layout->quarantine->packs, file, &blocks, error) &&
           (git_stream(&layout->raw, GIT_ARGUMENTS("index-pack", "--stdin"), &blocks, -1, error) ||
            git_quarantine_failure(error));
}

static bool lay_base_file(void *layout, const char *path, const struct item *file,
                          struct error *error)
{
    return !S_ISREG(file->mode) ||
           !(is_loose(path) || fnmatch("pack/*.pack", path, FNM_PATHNAME) == 0 ||
             fnmatch("pack/*.idx", path, FNM_PATHNAME) == 0) ||
           lay_file(layout, path, file, true, error);
}

/* Returns a file with what the range needs and `place` does not borrow. */
static int pack_range(const struct git_quarantine *quarantine, const struct git_site *place,
                      struct error *error)
{
    scoped_free char *path = path_join(place->scratch, "range.pack");
    scoped_fd int fd = open(path, O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    scoped_blocks struct blocks range =
        blocks_of_bytes(quarantine->range.data, quarantine->range.size);
    bool packed = fd < 0 ? path_failure("write", path, error)
                         : git_stream(place,
                                      GIT_ARGUMENTS("pack-objects", "-q", "--revs", "--local",
                                                    "--delta-base-offset", "--stdout"),
                                      &range, fd, error);
    return packed ? take_fd(&fd) : -1;
}

static bool index_pack(const struct git_site *place, int pack, const char *check,
                       struct error *error)
{
    uint32_t count = 0;
    if (pread(pack, &count, sizeof count, 8) == sizeof count && count == 0)
        return true;
    scoped_blocks struct blocks blocks = blocks_of_file(pack, 0, lseek(pack, 0, SEEK_END));
    return git_stream(place, GIT_ARGUMENTS("index-pack", "--stdin", check), &blocks, -1, error);
}

/* Lays out no more than it turns out to need. The host may have pruned what the base has. */
static int pack_from_guest(const struct git_quarantine *quarantine, struct layout *layout,
                           struct error *error)
{
    const struct item objects = git_file_find(quarantine->packs, &quarantine->guest, "objects");
    int pack = pack_range(quarantine, &layout->raw, error);
    if (pack >= 0 || !packs_walk_differences(quarantine->packs, &layout->base_objects, &objects,
                                             lay_guest_file, layout, error))
        return pack;
    pack = pack_range(quarantine, &layout->raw, error);
    if (pack < 0 && error->code == 0) {
        if (!packs_walk(quarantine->packs, &layout->base_objects, lay_base_file, layout, error))
            return -1;
        pack = pack_range(quarantine, &layout->raw, error);
    }
    if (pack < 0)
        git_quarantine_failure(error);
    return pack;
}

/* --strict wants every object that a new tree names, and a partial clone does without old ones. */
static const char *choose_check(const struct git_quarantine *quarantine)
{
    scoped_free char *directory = path_join(quarantine->common_directory, "objects/pack");
    scoped_text_list struct text_list names = {0};
    struct error unknown;
    files_list(directory, &names, &unknown);
    for (size_t index = 0; index < names.count; index++) {
        if (text_equal(strrchr(names.items[index], '.'), ".promisor"))
            return "--fsck-objects";
    }
    return "--strict";
}

static bool check_tips(const struct git_quarantine *quarantine, struct error *error)
{
    scoped_writer struct wire_writer tips = {0};
    scoped_writer struct wire_writer types = {0};
    for (size_t index = 0; index < quarantine->tips.count; index++)
        git_put_line(&tips, "", quarantine->tips.items[index]);
    if (!git_ask(&quarantine->clean, GIT_ARGUMENTS("cat-file", "--batch-check"), &tips, &types,
                 error))
        return false;
    for (char *rest = (char *)types.data, *line; (line = git_next_line(&rest));) {
        if (!strstr(line, " commit "))
            return failure(error, "%.*s is no commit", (int)git_name_length(line), line);
    }
    return true;
}

/* Listing them proves that they are connected. */
static bool list_objects(struct git_quarantine *quarantine, struct error *error)
{
    scoped_writer struct wire_writer names = {0};
    return git_ask(&quarantine->clean, GIT_ARGUMENTS("rev-list", "--objects", "--stdin"),
                   &quarantine->range, &names, error) &&
           git_ask(&quarantine->clean,
                   GIT_ARGUMENTS("cat-file", "--buffer",
                                 "--batch-check=%(objectname) %(objecttype) %(objectsize) %(rest)"),
                   &names, &quarantine->objects, error);
}

static bool measure(struct git_quarantine *quarantine, uint64_t *total_size, struct error *error)
{
    for (const char *line = (char *)quarantine->objects.data; *line;
         line = strchr(line, '\n') + 1) {
        const char *type = line + git_name_length(line) + 1;
        quarantine->commit_count += text_starts_with(type, "commit ");
        if (!count_size(total_size, strtoull(type + strcspn(type, " \n"), NULL, 10), error))
            return false;
    }
    return true;
}

bool git_quarantine_fill(struct git_quarantine *quarantine, const char *directory,
                         uint64_t *total_size, struct error *error)
{
    scoped_free char *raw = path_join(directory, "raw");
    quarantine->directory = path_join(directory, "clean");
    quarantine->clean = (struct git_site){quarantine->host.workspace, NULL, quarantine->directory};
    struct layout layout = {
        .quarantine = quarantine,
        .raw = {quarantine->host.workspace, NULL, raw},
        .base_objects = git_file_find(quarantine->packs, &quarantine->base, "objects"),
        .total_size = total_size,
    };
    if (!ask_host(quarantine, error) || !make_repository(quarantine, raw, error) ||
        !make_repository(quarantine, quarantine->directory, error))
        return false;
    scoped_fd int pack = pack_from_guest(quarantine, &layout, error);
    if (pack < 0 || !files_remove_tree(raw, error))
        return false;
    if (!index_pack(&quarantine->clean, pack, choose_check(quarantine), error) ||
        !check_tips(quarantine, error) || !list_objects(quarantine, error))
        return git_quarantine_failure(error);
    return measure(quarantine, total_size, error);
}

bool git_quarantine_release(const struct git_quarantine *quarantine, struct error *error)
{
    if (quarantine->commit_count == 0)
        return true;
    /* Packed again, as a false object in the raw repository may have brought others along. */
    scoped_fd int pack = pack_range(quarantine, &quarantine->clean, error);
    return (pack >= 0 && index_pack(&quarantine->host, pack, NULL, error)) ||
           failure_within(error, "cannot write to the repository");
}

void git_quarantine_clear(struct git_quarantine *quarantine)
{
    text_list_clear(&quarantine->tips);
    free_pointer(&quarantine->common_directory);
    free_pointer(&quarantine->directory);
    wire_writer_clear(&quarantine->range);
    wire_writer_clear(&quarantine->objects);
}
