/* Real repositories are pinned, and written out as `guest` for the host's git to judge. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/fsuid.h>
#include <unistd.h>

#include "tests/unit/unit.h"
#include "vmm/base/files.h"
#include "vmm/base/io.h"
#include "vmm/base/path.h"
#include "vmm/host/project/pin.h"

#define PRELUDE                                                                                    \
    "git config --global protocol.file.allow always\n"                                             \
    "commit() { echo $2 >$1/$2; git -C $1 add .; git -C $1 commit -qm $2; }\n"                     \
    "new() { git init -q -b main $2 $1; commit $1 first; }\n"                                      \
    "absent() { for p; do if test -e $p -o -L $p; then echo found $p >&2; exit 1; fi; done; }\n"

struct pinned {
    struct item root;
    bool stored;
    uint64_t bytes_read;
};

static void shell(const char *script)
{
    scoped_free char *whole = text_format(PRELUDE "%s", script);
    scratch_shell(whole);
}

static bool write_out(void *packs, const char *path, const struct item *item, struct error *error)
{
    scoped_free char *target = path_join("guest", path);
    scoped_writer struct wire_writer bytes = {0};
    if (S_ISDIR(item->mode))
        return files_make_directories(target, error);
    if (!packs_load(packs, item, &bytes, error))
        return false;
    if (S_ISLNK(item->mode))
        return symlink((const char *)bytes.data, target) == 0;
    scoped_fd int fd = open(target, O_WRONLY | O_CREAT | O_EXCL, item->mode & ACCESSPERMS);
    return io_write(fd, bytes.data, bytes.size, error);
}

static bool note_progress(void *pinned, uint64_t files, uint64_t bytes_read)
{
    (void)files;
    ((struct pinned *)pinned)->bytes_read = bytes_read;
    return true;
}

static void pin(const char *directory, const char *denied, struct pinned *pinned)
{
    struct error error;
    scoped_path_rule_lists struct path_rule_lists lists = {0};
    scoped_text_list struct text_list hidden = {0};
    if (denied)
        text_list_add(&lists.deny, denied);
    assert_succeeds(files_make_directories("state", &error) && files_remove_tree("guest", &error) &&
                    files_make_directories("guest", &error));
    scoped_free char *state = realpath("state", NULL);
    text_list_add(&hidden, state);
    scoped(path_rules_cleanup) struct path_rules *rules = path_rules_create(&lists, &error);
    scoped(packs_cleanup) struct packs *packs = packs_open(state, &error);
    scoped(packer_cleanup) struct packer *packer = packer_create(packs);
    scoped_free char *canonical = realpath(directory, NULL);
    const struct pin_request request = {.directory = canonical,
                                        .rules = rules,
                                        .hidden_paths = &hidden,
                                        .progress = note_progress,
                                        .context = pinned};
    assert_succeeds(pin_project(packer, &request, &pinned->root, &error));
    pinned->stored = packer_has_written(packer);
    assert_succeeds(packs_walk(packs, &pinned->root, write_out, packs, &error));
}

static void pin_anew(const char *directory, const char *denied)
{
    pin(directory, denied, &(struct pinned){0});
}

/* Each of `trees` must be in the guest as it is on the host, with the host out of reach. */
static void expect_alike(const char *directory, const char *trees)
{
    struct pinned pinned = {0};
    usleep(50000); /* so that nothing is racy */
    pin(directory, NULL, &pinned);
    const struct item first = pinned.root;
    pin(directory, NULL, &pinned);
    assert_memory_equal(&first, &pinned.root, sizeof first);
    assert_false(pinned.stored);
    assert_int_equal(pinned.bytes_read, 0);

    scoped_free char *script = text_format(
        "describe() { for t in %s; do (cd $1/$t; git status -sb; git log --format=%%H%%s\n"
        "git for-each-ref; git reflog; git ls-files -st) 2>&1; done; }\n"
        "describe %s >expected; mv host away; describe guest | diff expected - >&2\n"
        "for t in %s; do (cd guest/$t; test -d .git; git fsck --no-progress --no-dangling\n"
        "absent .git/modules .git/worktrees .git/commondir .git/objects/info/alternates\n"
        "test \"$(git rev-parse --show-toplevel)\" = $PWD; git commit -qm x --allow-empty); done\n"
        "mv away host",
        trees, directory, trees);
    shell(script);
}

static struct item find(const struct pinned *pinned, const char *path)
{
    struct error error;
    struct item item;
    scoped(packs_cleanup) struct packs *packs = packs_open("state", &error);
    assert_succeeds(packs_find(packs, &pinned->root, path, &item, &error));
    return item;
}

static void an_ordinary_checkout_is_kept_as_it_is(unused_state)
{
    shell(
        "new host; cd host; head -c 2000000 /dev/urandom >big; commit . a; git gc -q; commit . b\n"
        "echo x >>a; git stash -q; echo y >c; git add c; echo z >>b; cd .git\n"
        "touch -d 2001-01-01 index.lock; touch gc.pid refs/heads/x.lock objects/pack/tmp_pack_1\n"
        "ln objects/pack/*.pack ../../pack");
    pin_anew("host", NULL);
    shell("test $(stat -c %h pack) = 3; cd guest/.git; cmp config ../../host/.git/config\n"
          "absent index.lock gc.pid refs/heads/x.lock objects/pack/tmp_pack_1");
    expect_alike("host", ".");

    struct pinned pinned = {0};
    struct stat status;
    pin("host", NULL, &pinned);
    assert_int_equal(stat("host/.git/index", &status), 0);
    assert_true(find(&pinned, ".git/index").flags & ITEM_GIT_INDEX);
    assert_int_equal(find(&pinned, ".git/index").modified, item_time_of(status.st_mtim));
}

static void what_would_break_is_taken_out(unused_state)
{
    shell("new host --object-format=sha256; cd host; git config core.splitIndex true\n"
          "git config core.worktree $PWD; git config include.path ../common\n"
          "git config --add include.path '~/private'; git config core.fsmonitor false; commit . a\n"
          "git update-index --untracked-cache; git status; commit . b");
    expect_alike("host", ".");
    shell("git -C host config commit.gpgSign true; git -C host config core.fsmonitor true");
    pin_anew("host", NULL);
    shell("grep -v -e split -e worktree -e private -e gpg -e fsmon host/.git/config |\n"
          "cmp - guest/.git/config; absent guest/.git/sharedindex.*");
}

static void a_linked_worktree_becomes_a_repository(unused_state)
{
    shell(
        "new host/main; cd host/main; git worktree add -q ../linked; commit ../linked a\n"
        "git worktree add -q trees/near; git worktree add -q trees/relative; git pack-refs --all\n"
        "echo 'gitdir: ../../.git/worktrees/relative' >trees/relative/.git\n"
        "git update-ref refs/bisect/bad HEAD; echo private >.git/MERGE_MSG\n"
        "git -C ../linked update-ref refs/worktree/mine HEAD\n"
        "git -C ../linked sparse-checkout set x; git worktree add -q ../linked/inner\n"
        "echo ../../../../linked/inner/.git >.git/worktrees/inner/gitdir");
    expect_alike("host/linked", ". inner");
    shell("absent guest/.git/MERGE_MSG guest/.git/refs/bisect; test -d guest/.git/hooks");
    expect_alike("host/main", ". trees/near trees/relative");
    shell("git clone -q --bare host/main host/bare; git -C host/bare worktree add -q ../of-bare");
    expect_alike("host/of-bare", ".");
    shell("git -C host/of-bare status; mv host/of-bare host/moved");
    expect_alike("host/moved", ".");
}

static void submodules_have_repositories_of_their_own(unused_state)
{
    shell("new host/deep; new host/lib; new host/top; cd host\n"
          "git -C lib submodule -q add ../deep; commit lib a; git -C top submodule -q add ../lib "
          "a/b\n"
          "commit top b; git -C top worktree add -q ../linked\n"
          "for t in top linked; do git -C $t submodule -q update --init --recursive; done\n"
          "commit linked/a/b ahead");
    expect_alike("host/top", ". a/b a/b/deep");
    expect_alike("host/linked", ". a/b a/b/deep");
    expect_alike("host/top/a/b", ". deep");
    shell("git -C guest submodule -q update");
}

static void other_layouts_are_made_ordinary(unused_state)
{
    shell(
        "mkdir host; cd host; new apart --separate-git-dir=store; new origin; commit origin a\n"
        "git -C origin gc -q; commit origin b; git clone -q --shared origin shared\n"
        "commit shared c; git clone -q --shared shared twice; commit twice d\n"
        "git clone -q --depth 1 file://$PWD/origin shallow; git -C shallow worktree add -q ../cut\n"
        "touch origin/.git/objects/secret origin/.git/objects/pack/secret");
    expect_alike("host/apart", ".");
    expect_alike("host/cut", ".");
    expect_alike("host/twice", ".");
    shell("absent guest/.git/objects/secret guest/.git/objects/pack/secret");
}

static void large_files_come_with_a_worktree(unused_state)
{
    shell("git lfs install --skip-repo; new host/main; cd host/main; git lfs install --local\n"
          "git lfs track big; commit . big; git worktree add -q ../linked");
    expect_alike("host/linked", ".");
    shell("rm -r host; cd guest; rm big; git checkout -q big; test $(cat big) = big; git lfs fsck");
}

/* Debian 12's git has no reftables, so a script answers for one that has. */
static void reftables_are_converted_when_they_change(unused_state)
{
    shell("new host; mkdir bin host/.git/reftable; id=$(git -C host rev-parse HEAD)\n"
          "printf '%s\\n' \"$id HEAD refs/heads/main\" \"$id ORIG_HEAD \" \"$id refs/heads/main \" "
          "\\\n"
          "\"$id refs/remotes/o/HEAD refs/heads/main\" \"$id refs/../../escape x\" >listed\n"
          "printf '#!/bin/sh\\ncase \"$*\" in *for-each-ref*) echo >>~/asked; cat ~/listed; esac' "
          ">bin/git\n"
          "chmod +x bin/git; cd host/.git; touch reftable/tables.list; rm refs/heads/main\n"
          "echo 'ref: refs/heads/.invalid' >HEAD; printf '[extensions]\\nrefStorage=reftable' "
          ">>config\n"
          "sleep 0.05");
    scoped_free char *original = text_copy(getenv("PATH"));
    scoped_free char *path = text_format("%s/bin:%s", getenv("HOME"), original);
    struct pinned pinned = {0};
    setenv("PATH", path, 1);
    pin("host", NULL, &pinned);
    pin("host", NULL, &pinned);
    assert_false(pinned.stored);
    scratch_shell(
        "test $(wc -l <asked) = 1; sed -i s/main/next/g listed; touch host/.git/reftable/1");
    pin("host", NULL, &pinned);
    setenv("PATH", original, 1);
    shell("cd guest; test \"$(git status -sb)\" = '## next'; git rev-parse ORIG_HEAD o/HEAD\n"
          "git fsck --no-progress; absent escape .git/reftable");
}

static void planted_pointers_lead_nowhere(unused_state)
{
    static const char *const plantings[] = {
        "echo gitdir: $HOME/secret/.git >.git",
        "echo gitdir: $HOME/store >.git; cp ~/apart/d/* .; ln -s ~/apart/d d",
        "echo gitdir: $HOME/secret/.git/worktrees/linked >.git",
        "ln -s ~/linked/.git .git",
        "ln -s ~/secret/.git .git",
        "mkdir .git; cp ~/secret/.git/HEAD .git; echo $HOME/secret/.git >.git/commondir\n"
        "echo $PWD/.git >.git/gitdir",
        "git init -q; rm -r .git/objects; ln -s ~/secret/.git/objects .git/objects",
        "git init -q; ln -s ~/secret/.git/objects/?? .git/objects",
        "git init -q a; echo $HOME/secret/.git/objects >a/.git/objects/info/alternates",
        "git init -q; echo $HOME/secret/.git/objects >list; ln -s $PWD/list "
        ".git/objects/info/alternates",
        "git init -q; echo $HOME/state/own/.git/objects >.git/objects/info/alternates",
        "git -C ~/state/own worktree add -q --detach $PWD/a",
        "git clone -q ~/secret denied; echo gitdir: denied/.git >.git",
        "git clone -q ~/secret denied; git init -q a\n"
        "echo $PWD/denied/.git/objects >a/.git/objects/info/alternates",
    };
    shell("new secret; new state/own; git -C secret worktree add -q ../linked\n"
          "git init -q --separate-git-dir=store apart; mkdir apart/d; commit apart/d first");
    for (size_t index = 0; index < ARRAY_LENGTH(plantings); index++) {
        scoped_free char *script = text_format("rm -rf w; mkdir w; cd w; %s", plantings[index]);
        scoped_free char *check =
            text_format("test -z \"$(find guest -type f -path '*/objects/?\?/*')\" # %zu", index);
        shell(script);
        pin_anew("w", "/denied");
        shell(check);
    }
}

static void what_is_denied_stays_out(unused_state)
{
    shell("new main; cd main; git worktree add -q inner; git worktree add -q ../linked\n"
          "git worktree add -q ../linked/nested");
    pin_anew("main", ".git/config");
    shell("cd guest; absent .git/config inner/.git/config; test -f inner/.git/HEAD");
    pin_anew("linked", ".git/config");
    shell("cd guest; absent .git/config nested/.git/config; test -f nested/.git/HEAD");
    pin_anew("linked", "/.git");
    shell("cd guest; absent .git; test -f nested/.git");
}

static void what_is_unreadable_is_left_out(unused_state)
{
    enum {
        NOBODY = 65534
    };
    shell("new w; mkdir state w/.git/closed; touch w/.git/shut; chmod -R a+rwX .\n"
          "chmod 0 w/.git/closed w/.git/shut");
    uid_t user = setfsuid(NOBODY);
    pin_anew("w", NULL);
    setfsuid(user);
    shell("chmod 700 w/.git/closed; cd guest/.git; absent closed shut; test -f HEAD");
}

static void a_repository_is_whole_whatever_the_host_does(unused_state)
{
    shell("new w; for i in $(seq 200); do echo $i >w/f$i; done; commit w a\n"
          "(for i in $(seq 25); do commit w n$i; git -C w commit -q --amend -m again\n"
          "git -C w reflog expire --expire=now --all; git -C w gc -q --prune=now; done\n"
          "touch finished) || touch finished failed &");
    struct pinned pinned = {0};
    do {
        pin("w", NULL, &pinned);
        scratch_shell("cd guest; git fsck --no-progress --no-dangling >&2; git status");
    } while (!files_exist("finished"));
    assert_false(files_exist("failed"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(an_ordinary_checkout_is_kept_as_it_is),
        scratch_test(what_would_break_is_taken_out),
        scratch_test(a_linked_worktree_becomes_a_repository),
        scratch_test(submodules_have_repositories_of_their_own),
        scratch_test(other_layouts_are_made_ordinary),
        scratch_test(large_files_come_with_a_worktree),
        scratch_test(reftables_are_converted_when_they_change),
        scratch_test(planted_pointers_lead_nowhere),
        scratch_test(what_is_denied_stays_out),
        scratch_test(what_is_unreadable_is_left_out),
        scratch_test(a_repository_is_whole_whatever_the_host_does),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
