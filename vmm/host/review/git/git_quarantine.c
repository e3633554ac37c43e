/*
 * There are two scratch repositories, whose configuration is ours and which borrow the host's
 * objects. The guest's loose objects and packs are laid out in the raw one, where a name proves
 * nothing. What the commits need is packed from there and indexed into the clean one, which
 * computes every hash and checks every object. All that is decided, is decided in the clean one.
 * Git runs in a jail on both, and never writes to the host's repository: the finished pack is
 * copied there.
 */
#include "vmm/host/review/git/git_quarantine.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "vmm/base/files.h"
#include "vmm/base/path.h"
#include "vmm/base/units.h"
#include "vmm/host/project/paths.h"
#include "vmm/host/reader/reader.h"
#include "vmm/shared/packs/git_config.h"

#define OBJECT_SIZE_LIMIT GIBIBYTE

enum {
    SHALLOW_SIZE_LIMIT = 64 << 20,
    GUEST_PACK_LIMIT = 4096,
    ALTERNATE_LIMIT = 64,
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
                    "packedGitWindowSize = 32m\npackedGitLimit = 256m\n"
                    "[pack]\nthreads = 1\nuseBitmaps = false\n%s",
                    sha256, sha256 ? "[extensions]\nobjectformat = sha256\n" : "");
    scoped_writer struct wire_writer alternates = {0};
    for (size_t index = 0; index < quarantine->jail->objects.count; index++)
        git_put_line(&alternates, "", quarantine->jail->objects.items[index]);
    wire_put_u8(&alternates, '\0');
    scoped_free char *shallow_path = path_join(quarantine->common_directory, "shallow");
    scoped_free char *refs = path_join(directory, "refs");
    scoped_free char *packs = path_join(directory, "objects/pack");
    scoped_writer struct wire_writer shallow = {0};
    return files_make_directories(refs, error) && files_make_directories(packs, error) &&
           write_text(directory, "HEAD", "ref: refs/heads/none\n", error) &&
           write_text(directory, "config", config, error) &&
           write_text(directory, "objects/info/alternates", (char *)alternates.data, error) &&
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

static void add_objects(struct text_list *objects, const char *base, const char *path)
{
    scoped_free char *joined = paths_join(base, path);
    scoped_free char *real = realpath(joined, NULL);
    if (real && objects->count < ALTERNATE_LIMIT && !text_list_contains(objects, real))
        text_list_add(objects, real);
}

/* The jail gets the host's objects, and those that it borrows in turn. */
static bool plan_jail(struct git_quarantine *quarantine, struct error *error)
{
    struct git_jail *jail = quarantine->jail = allocate(1, sizeof *jail);
    jail->required_layers = reader_required(quarantine->packs);
    add_objects(&jail->objects, quarantine->common_directory, "objects");
    for (size_t index = 0; index < jail->objects.count; index++) {
        scoped_free char *list = path_join(jail->objects.items[index], "info/alternates");
        scoped_free char *text = git_config_load(list);
        for (char *rest = text, *line; (line = git_next_line(&rest));) {
            if (*line && *line != '#')
                add_objects(&jail->objects, jail->objects.items[index], line);
        }
    }
    scoped_free char *folder = git_ask_line(&quarantine->host, GIT_ARGUMENTS("--exec-path"), error);
    jail->program = folder ? path_join(folder, "git") : NULL;
    return folder;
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
    /* Beside the repository, where git cannot have left anything in its way. */
    scoped_free char *path = text_format("%s.pack", place->scratch);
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

static bool is_empty(int pack)
{
    uint32_t count = 0;
    return pread(pack, &count, sizeof count, 8) == sizeof count && count == 0;
}

static bool index_pack(const struct git_site *place, int pack, const char *check, int output,
                       struct error *error)
{
    scoped_blocks struct blocks blocks = blocks_of_file(pack, 0, lseek(pack, 0, SEEK_END));
    return git_stream(place, GIT_ARGUMENTS("index-pack", "--stdin", check), &blocks, output, error);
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

/* Also makes sure of the form of each line, for all who read them later. */
static bool measure(struct git_quarantine *quarantine, uint64_t *total_size, struct error *error)
{
    for (const char *line = (char *)quarantine->objects.data, *end; *line; line = end + 1) {
        const char *type = line + git_name_length(line) + 1;
        end = strchr(line, '\n');
        if (!end || type == line + 1 || type[-1] != ' ')
            return failure(error, "git cat-file gave an answer that Cordon cannot read");
        quarantine->commit_count += text_starts_with(type, "commit ");
        if (!count_size(total_size, strtoull(type + strcspn(type, " \n"), NULL, 10), error))
            return false;
    }
    return true;
}

bool git_quarantine_fill(struct git_quarantine *quarantine, const char *directory,
                         uint64_t *total_size, struct error *error)
{
    if (!ask_host(quarantine, error) || !plan_jail(quarantine, error) ||
        !files_make_directories(directory, error))
        return false;
    scoped_free char *real = realpath(directory, NULL);
    if (!real)
        return path_failure("use", directory, error);
    scoped_free char *raw = path_join(real, "raw");
    quarantine->directory = path_join(real, "clean");
    quarantine->clean =
        (struct git_site){.scratch = quarantine->directory, .jail = quarantine->jail};
    struct layout layout = {
        .quarantine = quarantine,
        .raw = {.scratch = raw, .jail = quarantine->jail},
        .base_objects = git_file_find(quarantine->packs, &quarantine->base, "objects"),
        .total_size = total_size,
    };
    if (!make_repository(quarantine, raw, error) ||
        !make_repository(quarantine, quarantine->directory, error))
        return false;
    scoped_fd int pack = pack_from_guest(quarantine, &layout, error);
    if (pack < 0 || !files_remove_tree(raw, error))
        return false;
    if (!(is_empty(pack) ||
          index_pack(&quarantine->clean, pack, choose_check(quarantine), -1, error)) ||
        !check_tips(quarantine, error) || !list_objects(quarantine, error))
        return git_quarantine_failure(error);
    return measure(quarantine, total_size, error);
}

/* As git does it: under a name that `git prune` clears away, and never over an existing pack. */
static bool copy_out(const struct git_quarantine *quarantine, const char *name,
                     const char *extension, struct error *error)
{
    scoped_free char *below = text_format("objects/pack/pack-%s.%s", name, extension);
    scoped_free char *target = path_join(quarantine->common_directory, below);
    scoped_free char *folder = path_parent(target);
    scoped_free char *unfinished = text_format("%s/tmp_%s_XXXXXX", folder, extension);
    scoped_fd int root = open(quarantine->directory, O_PATH | O_CLOEXEC);
    scoped_fd int input = files_open_beneath(root, below, O_RDONLY | O_NONBLOCK);
    struct stat status;
    if (input < 0 || fstat(input, &status) < 0 || !S_ISREG(status.st_mode))
        return failure(error, "git index-pack has left no pack");
    if (mkdir(folder, ACCESSPERMS) < 0 && errno != EEXIST)
        return path_failure("write", folder, error);
    scoped_fd int output = mkostemp(unfinished, O_CLOEXEC);
    /* Whoever may read the folder may read the pack, as in a shared repository. */
    if (output >= 0 && files_copy_contents(input, output) && stat(folder, &status) == 0 &&
        fchmod(output, status.st_mode & 0444) == 0 && fsync(output) == 0 &&
        (files_exist(target) ? unlink(unfinished) : rename(unfinished, target)) == 0)
        return true;
    path_failure("write", target, error);
    unlink(unfinished);
    return false;
}

static bool release(const struct git_quarantine *quarantine, struct error *error)
{
    /* Packed again, as a false object in the raw repository may have brought others along. */
    scoped_fd int pack = pack_range(quarantine, &quarantine->clean, error);
    if (pack < 0 || is_empty(pack))
        return pack >= 0;
    scoped_free char *path = text_format("%s.name", quarantine->directory);
    scoped_fd int answer = open(path, O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (answer < 0)
        return path_failure("write", path, error);
    char line[sizeof "pack\t" + 64] = "", *name = line + strlen("pack\t");
    if (!index_pack(&quarantine->clean, pack, NULL, answer, error))
        return false;
    if (pread(answer, line, sizeof line - 1, 0) < 0 || git_name_length(name) == 0)
        return failure(error, "git index-pack gave an answer that Cordon cannot read");
    name[git_name_length(name)] = '\0';
    /* Git takes no notice of a pack until it has an index. */
    return copy_out(quarantine, name, "pack", error) && copy_out(quarantine, name, "idx", error);
}

bool git_quarantine_release(const struct git_quarantine *quarantine, struct error *error)
{
    return quarantine->commit_count == 0 || release(quarantine, error) ||
           failure_within(error, "cannot write to the repository");
}

void git_quarantine_clear(struct git_quarantine *quarantine)
{
    text_list_clear(&quarantine->tips);
    free_pointer(&quarantine->common_directory);
    free_pointer(&quarantine->directory);
    if (quarantine->jail) {
        free(quarantine->jail->program);
        text_list_clear(&quarantine->jail->objects);
    }
    free_pointer(&quarantine->jail);
    wire_writer_clear(&quarantine->range);
    wire_writer_clear(&quarantine->objects);
}
