/* How an apply replaces a file: without a gap, and with what the user had attached to it. */
#include <errno.h>
#include <fcntl.h>
#include <linux/posix_acl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "tests/unit/host/review/scene.h"
#include "vmm/host/review/files/transaction.h"

#define ACCESS_LIST "system.posix_acl_access"

/* The calls that change names are replaced, to play other filesystems and to stop at each one. */
static struct {
    bool cannot_exchange;
    bool checks;
    int calls_left; /* 0: no limit */
    int gaps, whole_flushes;
} host;

static int after_call(long result)
{
    int code = errno;
    struct stat status;
    host.gaps +=
        host.checks && (lstat("work/file", &status) < 0 || lstat("work/link", &status) < 0);
    if (host.calls_left > 0 && --host.calls_left == 0)
        raise(SIGKILL);
    errno = code;
    return (int)result;
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's names are reserved */
int renameat2(int from_parent, const char *from, int to_parent, const char *to, unsigned flags)
{
    errno = EINVAL;
    if (flags && host.cannot_exchange)
        return -1;
    return after_call(syscall(SYS_renameat2, from_parent, from, to_parent, to, flags));
}

int renameat(int from_parent, const char *from, int to_parent, const char *to)
{
    return renameat2(from_parent, from, to_parent, to, 0);
}

int linkat(int from_parent, const char *from, int to_parent, const char *to, int flags)
{
    return after_call(syscall(SYS_linkat, from_parent, from, to_parent, to, flags));
}

int syncfs(int fd)
{
    (void)fd;
    host.whole_flushes++;
    return 0;
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */

static void set_stage(struct scene *scene, bool overtaken)
{
    shell("rm -rf work before after baseline applying; mkdir applying");
    scene_serve("echo old | tee file >zlast; ln -s old link; cp -a . ../before;"
                "mkdir ../after; cd ../after; echo new | tee file >zlast; ln -s new link");
    put_file(scene, "file", 0644, "new\n");
    put_link(scene, "link", "new");
    put_file(scene, "zlast", 0644, "new\n");
    put_end(scene);
    scene_compare(scene);
    if (overtaken)
        shell("echo user | tee work/zlast before/zlast >after/zlast");
}

static bool apply(const struct scene *scene)
{
    struct error error;
    return transaction_apply("applying", "owner", scene->destination, &scene->merge.outcome,
                             &error);
}

/* False if it ended before so many calls. */
static bool apply_and_die(const struct scene *scene, int calls)
{
    pid_t child = fork();
    if (child == 0) {
        host.calls_left = calls;
        apply(scene);
        _exit(0);
    }
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    return WIFSIGNALED(status);
}

static void a_reader_always_finds_it(unused_state)
{
    for (int variant = 0; variant < 4; variant++) {
        bool undone = variant & 1;
        host.cannot_exchange = variant & 2;
        scoped_scene struct scene scene = {0};
        set_stage(&scene, undone);
        host.checks = true;
        assert_int_equal(apply(&scene), !undone);
        host.checks = false;
        assert_int_equal(host.gaps, 0);
        shell("diff -r --no-dereference work %s", undone ? "before" : "after");
    }
    host.cannot_exchange = false;
}

static void a_kill_at_any_call_leaves_it_there_and_is_recovered(unused_state)
{
    for (int variant = 0; variant < 4; variant++) {
        host.cannot_exchange = variant & 2;
        for (int calls = 1;; calls++) {
            scoped_scene struct scene scene = {0};
            set_stage(&scene, variant & 1);
            if (!apply_and_die(&scene, calls)) {
                assert_true(calls > 6);
                break;
            }
            shell("test -f work/file; test -L work/link");
            struct error error;
            scoped(recovery_clear) struct recovery recovery = {0};
            host.checks = true;
            assert_succeeds(transaction_recover("applying", &recovery, &error));
            host.checks = false;
            assert_int_equal(host.gaps, 0);
            assert_false(text_list_contains(&recovery.kept, "file"));
            shell("diff -r --no-dereference work %s; test $(stat -c %%h work/file) = 1",
                  recovery.finished ? "after" : "before");
        }
    }
    host.cannot_exchange = false;
}

struct access_list {
    uint32_t version;
    struct {
        uint16_t tag, permissions;
        uint32_t identifier;
    } entries[5];
};

static struct access_list granting(uint16_t permissions)
{
    return (struct access_list){2,
                                {{ACL_USER_OBJ, ACL_READ, -1},
                                 {ACL_USER, permissions, getuid()},
                                 {ACL_GROUP_OBJ, 0, -1},
                                 {ACL_MASK, permissions, -1},
                                 {ACL_OTHER, 0, -1}}};
}

static void attributes_and_access_lists_are_kept(unused_state)
{
    const struct access_list own = granting(ACL_READ), inherited = granting(ACL_READ | ACL_WRITE);
    const uint32_t capability[5] = {0x02000001, 1 << 13};
    scene_serve("echo old | tee marked >plain");
    assert_int_equal(setxattr("work/marked", "user.note", "kept", 4, 0), 0);
    assert_int_equal(setxattr("work/marked", ACCESS_LIST, &own, sizeof own, 0), 0);
    assert_int_equal(setxattr("work", "system.posix_acl_default", &inherited, sizeof own, 0), 0);
    /* Only root can. */
    setxattr("work/marked", "security.capability", capability, sizeof capability, 0);

    scoped_scene struct scene scene = {0};
    put_file(&scene, "added", 0644, "new\n");
    put_file(&scene, "marked", 0644, "new\n");
    put_file(&scene, "plain", 0644, "new\n");
    put_end(&scene);
    struct error error;
    assert_succeeds(scene_apply(&scene, true, &error));

    char value[sizeof own];
    assert_int_equal(getxattr("work/marked", "user.note", value, sizeof value), 4);
    assert_memory_equal(value, "kept", 4);
    assert_int_equal(getxattr("work/marked", ACCESS_LIST, value, sizeof value), sizeof own);
    assert_memory_equal(value, &own, sizeof own);
    assert_int_equal(getxattr("work/marked", "security.capability", NULL, 0), -1);
    assert_int_equal(getxattr("work/plain", ACCESS_LIST, NULL, 0), -1);
    assert_int_equal(getxattr("work/added", ACCESS_LIST, NULL, 0), sizeof own);
    shell("cd work; grep -q new marked; test \"$(echo $(stat -c %%a marked plain))\" = '440 644'");
}

static void only_a_large_apply_flushes_the_whole_filesystem(unused_state)
{
    for (int count = 3; count <= 300; count *= 100) {
        shell("rm -rf work baseline");
        scene_serve("touch old");
        scoped_scene struct scene scene = {0};
        put_whole(&scene, "new");
        for (int index = 0; index < count; index++) {
            scoped_free char *name = text_format("%03d", index);
            put_file(&scene, name, 0644, "x");
        }
        put_link(&scene, "link", "nowhere");
        put_close(&scene);
        put_removed(&scene, "old");
        put_end(&scene);
        host.whole_flushes = 0;
        struct error error;
        assert_succeeds(scene_apply(&scene, false, &error));
        assert_int_equal(host.whole_flushes > 0, count > 3);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(a_reader_always_finds_it),
        scratch_test(a_kill_at_any_call_leaves_it_there_and_is_recovered),
        scratch_test(attributes_and_access_lists_are_kept),
        scratch_test(only_a_large_apply_flushes_the_whole_filesystem),
    };
    return cmocka_run_group_tests(tests, scene_prepare_process, NULL);
}
