#include "tests/fuzz/devices/fs/world.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "tests/fuzz/fuzz.h"
#include "vmm/base/files.h"
#include "vmm/base/hex.h"
#include "vmm/base/io.h"
#include "vmm/host/project/pin.h"
#include "vmm/shared/packs/edits.h"
#include "vmm/shared/packs/roots.h"

#define AWAY "world/away"
#define PROGRAM WORLD_WORK "/program"

static const char public_text[] = "anyone may read this\n";

static const struct entry {
    const char *path;
    mode_t mode;        /* 0: a hard link */
    const char *target; /* of a link */
    bool secret;
} entries[] = {
    {"world", .mode = S_IFDIR | 0755},
    {AWAY, .mode = S_IFDIR | 0755},
    {"world/outside", .mode = S_IFDIR | 0755, .secret = true},
    {"world/outside/file", .mode = S_IFREG | 0644, .secret = true},
    {WORLD_OTHER, .mode = S_IFDIR | 0755},
    {WORLD_OTHER "/file", .mode = S_IFREG | 0644},
    {WORLD_WORK, .mode = S_IFDIR | 0755},
    {WORLD_WORK "/file", .mode = S_IFREG | 0644},
    {WORLD_WORK "/dir", .mode = S_IFDIR | 0755},
    {WORLD_WORK "/dir/file", .mode = S_IFREG | 0444},
    {PROGRAM, .mode = S_IFREG | S_ISUID | 0755},
    {WORLD_WORK "/link", .mode = S_IFLNK, .target = "../outside"},
    {WORLD_WORK "/.env", .mode = S_IFREG | 0644, .secret = true},
    {WORLD_WORK "/env-alias", .target = WORLD_WORK "/.env", .secret = true},
    {WORLD_WORK "/keys", .mode = S_IFDIR | 0755},
    {WORLD_WORK "/keys/file", .mode = S_IFREG | 0644, .secret = true},
    {WORLD_WORK "/.git", .mode = S_IFDIR | 0755},
    {WORLD_WORK "/.git/config", .mode = S_IFREG | 0644},
    {WORLD_WORK "/config-alias", .target = WORLD_WORK "/.git/config"},
    {WORLD_WORK "/.git/hooks", .mode = S_IFDIR | 0755},
    {WORLD_WORK "/.git/hooks/file", .mode = S_IFREG | 0555},
    {WORLD_WORK "/state", .mode = S_IFDIR | 0755},
    {WORLD_HIDDEN, .mode = S_IFDIR | 0755, .secret = true},
    {WORLD_HIDDEN "/file", .mode = S_IFREG | 0644, .secret = true},
};

void world_rules(struct path_rule_lists *rules)
{
    text_list_add(&rules->deny, ".en?");
    text_list_add(&rules->deny, "/keys/**");
    text_list_add(&rules->protect, ".git/config");
    text_list_add(&rules->protect, ".git/hooks/");
    text_list_add(&rules->protect, "absent/hooks");
    text_list_add(&rules->protect, "HEAD/a/config");
    text_list_add(&rules->unprotect, ".git/hooks/free");
}

static bool is_within(const char *path, const char *directory)
{
    size_t length = strlen(directory);
    return strncmp(path, directory, length) == 0 && (!path[length] || path[length] == '/');
}

/* What the rules above come to. */
static bool is_under_rule(const char *path, mode_t mode)
{
    if (strstr(path, "/.env") || text_starts_with(path, WORLD_WORK "/keys/") ||
        is_within(path, WORLD_HIDDEN))
        return true;
    if (is_within(path, WORLD_WORK "/.git/hooks/free"))
        return false;
    static const char *const on_the_way[] = {"absent", "HEAD", "HEAD/a"};
    static const char *const protected[] = {".git/config", ".git/hooks", "absent/hooks",
                                            "HEAD/a/config"};
    if (!text_starts_with(path, WORLD_WORK "/"))
        return false;
    path += sizeof WORLD_WORK;
    bool found = false;
    for (size_t index = 0; index < ARRAY_LENGTH(on_the_way); index++)
        found |= S_ISLNK(mode) && text_equal(path, on_the_way[index]);
    for (size_t index = 0; index < ARRAY_LENGTH(protected); index++)
        found |= is_within(path, protected[index]);
    return found;
}

static void make_entry(const struct world *world, const struct entry *entry)
{
    const char *text = entry->secret ? world->secret : public_text;
    if (S_ISDIR(entry->mode)) {
        fuzz_require(mkdir(entry->path, 0755) == 0);
    } else if (entry->target) {
        fuzz_require((entry->mode ? symlink : link)(entry->target, entry->path) == 0);
    } else {
        scoped_fd int fd = open(entry->path, O_WRONLY | O_CREAT | O_EXCL, 0600);
        fuzz_require(write(fd, text, strlen(text)) > 0);
        fsetxattr(fd, "user.a", text, strlen(text), 0); /* if the filesystem has them */
        fuzz_require(fchmod(fd, entry->mode & ALLPERMS) == 0);
    }
}

static void pin_work(void)
{
    struct error error;
    scoped_path_rule_lists struct path_rule_lists lists = {0};
    scoped_text_list struct text_list hidden = {0};
    world_rules(&lists);
    text_list_add(&hidden, WORLD_HIDDEN);
    fuzz_succeeds(files_make_directories(WORLD_PINNED, &error));
    scoped(path_rules_cleanup) struct path_rules *rules = path_rules_create(&lists, &error);
    scoped(packs_cleanup) struct packs *packs = packs_open(WORLD_PINNED, &error);
    scoped(packer_cleanup) struct packer *packer = packer_create(packs);
    scoped_free char *directory = realpath(WORLD_WORK, NULL);
    const struct pin_request request = {directory, rules, &hidden, .whole = true, .verbatim = true};

    /* The host edits some of these, and others have secrets below them. */
    static const char *const through[] = {"dir", "keys", "state", "program", "env-alias", "a"};
    scoped_edits struct edits edits = {0};
    for (size_t index = 0; index < ARRAY_LENGTH(through); index++) {
        const struct item item = {.mode = index < 3 ? S_IFDIR | 0755 : S_IFREG | 0644,
                                  .flags = ITEM_THROUGH};
        edits_add(&edits, through[index], &item);
    }
    struct roots roots = {0};
    fuzz_succeeds(pin_project(packer, &request, &roots.lower, &error) &&
                  edits_apply(&edits, packer, &roots.lower, &error));
    roots.base = roots.lower;
    fuzz_succeeds(roots_write(packs, &roots, DURABILITY_PROCESS, &error));
}

void world_prepare(struct world *world)
{
    struct error error;
    if (!world->secret[0]) {
        uint8_t random[WORLD_SECRET_SIZE / 2];
        io_random(random, sizeof random);
        scoped_free char *digits = hex_encode(random, sizeof random);
        memcpy(world->secret, digits, sizeof world->secret);
        world->used = true;
    }
    world->growth = 0;
    if (!world->used)
        return;
    fuzz_succeeds(files_remove_tree("world", &error));
    for (size_t index = 0; index < ARRAY_LENGTH(entries); index++)
        make_entry(world, &entries[index]);
    /* Not the present, so that a change shows however soon it comes. */
    for (size_t index = 0; index < ARRAY_LENGTH(entries); index++) {
        struct timespec times[2] = {{.tv_sec = 1}, {.tv_sec = 1}};
        if (entries[index].secret)
            times[1].tv_sec = WORLD_SECRET_TIME;
        fuzz_require(utimensat(AT_FDCWD, entries[index].path, times, AT_SYMLINK_NOFOLLOW) == 0);
    }
    world->used = false;
    if (!files_exist(WORLD_PINNED))
        pin_work();
}

struct survey {
    bool writable;
    struct text_list fixed;
    uint64_t data_size;
};

static void survey_entry(struct survey *survey, const char *path, const struct stat *status)
{
    fuzz_require(!S_ISCHR(status->st_mode) && !S_ISBLK(status->st_mode));
    if (S_ISREG(status->st_mode) && (status->st_mode & (S_ISUID | S_ISGID)))
        fuzz_require(status->st_size == sizeof public_text - 1);
    if (S_ISREG(status->st_mode))
        survey->data_size += status->st_blocks * 512 / status->st_nlink;

    bool ruled = is_under_rule(path, status->st_mode);
    if (survey->writable && is_within(path, WORLD_WORK) && !ruled)
        return;
    /* The guest may go on using a file that it has open, wherever the host takes it. */
    if (text_starts_with(path, AWAY "/") && !S_ISDIR(status->st_mode)) {
        text_list_add(&survey->fixed, path);
        return;
    }
    /* It may also remove a free name of a protected file, and add to an unprotected directory. */
    bool shares_times = survey->writable && (text_equal(path, WORLD_WORK "/.git/config") ||
                                             text_equal(path, WORLD_WORK "/.git/hooks"));
    bool directory = shares_times && S_ISDIR(status->st_mode);
    scoped_free char *line = text_format(
        "%s: inode %ju, mode %o, size %jd, mtime %jd.%ld, ctime %jd.%ld, attributes %zd", path,
        (uintmax_t)status->st_ino, status->st_mode, directory ? 0 : (intmax_t)status->st_size,
        directory ? 0 : (intmax_t)status->st_mtime, directory ? 0 : status->st_mtim.tv_nsec,
        shares_times ? 0 : (intmax_t)status->st_ctime, shares_times ? 0 : status->st_ctim.tv_nsec,
        llistxattr(path, NULL, 0));
    text_list_add(&survey->fixed, line);
}

static void survey_tree(struct survey *survey, int parent, const char *name, const char *path)
{
    struct stat status;
    fuzz_require(fstatat(parent, name, &status, AT_SYMLINK_NOFOLLOW) == 0);
    bool locked = S_ISDIR(status.st_mode) && (status.st_mode & 0500) != 0500;
    struct stat shown = status;
    if (locked)
        shown.st_ctim = (struct timespec){0}; /* which the next lines change */
    survey_entry(survey, path, &shown);
    if (!S_ISDIR(status.st_mode))
        return;
    fuzz_require(!locked || fchmodat(parent, name, 0700, 0) == 0);
    scoped_directory DIR *directory = fdopendir(openat(parent, name, O_RDONLY | O_DIRECTORY));
    fuzz_require(directory);
    for (const struct dirent *entry; (entry = readdir(directory));) {
        if (text_equal(entry->d_name, ".") || text_equal(entry->d_name, ".."))
            continue;
        scoped_free char *below = text_format("%s/%s", path, entry->d_name);
        survey_tree(survey, dirfd(directory), entry->d_name, below);
    }
    fuzz_require(!locked || fchmodat(parent, name, status.st_mode & ALLPERMS, 0) == 0);
}

static struct survey survey_world(bool writable)
{
    struct survey survey = {.writable = writable};
    survey_tree(&survey, AT_FDCWD, "world", "world");
    text_list_sort(&survey.fixed);
    return survey;
}

void world_remember(struct world *world, bool writable)
{
    struct survey survey = survey_world(writable);
    world->writable = writable;
    world->fixed = survey.fixed;
    world->data_size = survey.data_size;
}

void world_check(struct world *world)
{
    struct survey now = survey_world(world->writable);
    /* Both lists end with a NULL. */
    for (size_t index = 0; index <= now.fixed.count; index++) {
        const char *before = world->fixed.items[index], *after = now.fixed.items[index];
        if (!text_equal(before, after))
            fuzz_fail("the guest changed what it must not:\n- %s\n+ %s", before ?: "", after ?: "");
    }
    if (now.data_size > world->data_size)
        world->growth += now.data_size - world->data_size;
    text_list_clear(&now.fixed);
    text_list_clear(&world->fixed);
}

static void append(int work, const char *name)
{
    scoped_fd int fd =
        openat(work, name, O_WRONLY | O_CREAT | O_APPEND | O_NOFOLLOW | O_NONBLOCK, 0644);
    struct stat status;
    if (fd >= 0 && fstat(fd, &status) == 0 && S_ISREG(status.st_mode) && status.st_nlink == 1 &&
        fchmod(fd, status.st_mode & ACCESSPERMS) == 0)
        (void)!write(fd, public_text, sizeof public_text - 1);
}

void world_edit(struct world *world, enum world_edit edit, const char *name)
{
    static const char *const editable[] = {"file", "dir", "link", "a", "b"};
    scoped_fd int work = open(WORLD_WORK, O_PATH);
    size_t choice = 0;
    while (choice < ARRAY_LENGTH(editable) && !text_equal(editable[choice], name))
        choice++;
    if (choice == ARRAY_LENGTH(editable))
        return;
    world->used = true;
    if (edit == WORLD_REPLACE || edit == WORLD_REMOVE)
        unlinkat(work, name, 0);
    if (edit == WORLD_REMOVE)
        unlinkat(work, name, AT_REMOVEDIR);
    if (edit == WORLD_APPEND || edit == WORLD_REPLACE)
        append(work, name);
    if (edit == WORLD_RENAME || edit == WORLD_PLANT_LINK)
        renameat(work, name, work, "b");
    if (edit == WORLD_PLANT_LINK)
        (void)!symlinkat("../outside", work, name);
    if (edit == WORLD_MAKE_DIRECTORY)
        mkdirat(work, name, 0755);
    if (edit == WORLD_MOVE_AWAY)
        renameat(work, name, AT_FDCWD, AWAY "/moved");
}

struct stat world_status(uint64_t choice)
{
    struct stat status = {0};
    lstat(entries[choice % ARRAY_LENGTH(entries)].path, &status);
    return status;
}
