#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/unit/host/review/scene.h"
#include "vmm/base/files.h"
#include "vmm/host/review/files/transaction.h"

static void links_are_replaced_and_never_followed(unused_state)
{
    shell("mkdir outside; echo safe >outside/file; cp -a outside expected");
    scene_serve("ln -s ../outside directory; ln -s ../outside/file file; ln ../outside/file hard;"
                "ln -s ../outside removed");
    scoped_scene struct scene scene = {0};
    put_directory(&scene, "directory");
    put_removed(&scene, "file");
    put_file(&scene, "planted", 0644, "x");
    put_close(&scene);
    put_file(&scene, "file", 0644, "x");
    put_file(&scene, "hard", 0644, "x");
    put_removed(&scene, "removed");
    put_end(&scene);
    struct error error;
    assert_succeeds(scene_apply(&scene, false, &error));
    shell("diff -r outside expected; test -f work/directory/planted; test -z $(find work -type l)");
}

static void permissions_stay_sensible(unused_state)
{
    scene_serve("touch gains kept loses; chmod 640 gains; chmod 4750 kept; chmod 775 loses");
    scoped_scene struct scene scene = {0};
    put_entry(&scene, CHANGES_WHOLE_DIRECTORY, "closed", 03000, 0, NULL);
    put_close(&scene);
    put_file(&scene, "gains", 0777, "x");
    put_file(&scene, "kept", 06777, "x");
    put_file(&scene, "key", 0600, "x");
    put_file(&scene, "loses", 0, "x");
    put_file(&scene, "setuid", 06777, "x");
    put_file(&scene, "sly", 0011, "x");
    put_end(&scene);
    struct error error;
    assert_succeeds(scene_apply(&scene, false, &error));
    shell("cd work; test \"$(echo $(stat -c %%a *))\" = '700 750 750 600 664 755 400'");
}

/* Leaves the workspace as it starts in ./before, and as it should end in ./after. */
static void set_stage(struct scene *scene)
{
    shell("rm -rf work before after baseline");
    scene_serve(
        "mkdir gone; echo old | tee edited gone/file last >turns; cp -a . ../before;"
        "mkdir -p ../after/turns; cd ../after; echo new | tee added edited last >turns/file");
    put_file(scene, "added", 0644, "new\n");
    put_file(scene, "edited", 0644, "new\n");
    put_removed(scene, "gone");
    put_file(scene, "last", 0644, "new\n");
    put_whole(scene, "turns");
    put_file(scene, "file", 0644, "new\n");
    put_close(scene);
    put_end(scene);
    scene_compare(scene);
    shell("mkdir -p applying");
}

static bool apply(const struct scene *scene, struct error *error)
{
    return transaction_apply("applying", "owner", scene->destination, &scene->merge.outcome,
                             error) &&
           transaction_forget("applying", error);
}

static bool recover(struct recovery *recovery, struct error *error)
{
    return transaction_recover("applying", recovery, error) &&
           (!recovery->finished || transaction_forget("applying", error));
}

static void an_edit_during_the_apply_undoes_it(unused_state)
{
    const char *edits[] = {"echo user >last", "touch gone/mine; touch -d @1 gone",
                           "echo user >added"};
    for (size_t index = 0; index < ARRAY_LENGTH(edits); index++) {
        scoped_scene struct scene scene = {0};
        set_stage(&scene);
        shell("for tree in work before; do (cd $tree; %s) done", edits[index]);
        struct error error;
        assert_false(apply(&scene, &error));
        assert_non_null(strstr(error.message, "nothing was applied"));
        shell("diff -r work before; test -z \"$(ls applying)\"");
    }
}

static void a_failed_write_leaves_nothing(unused_state)
{
    scene_serve("echo old >a; cp -a . ../before");
    scoped_scene struct scene scene = {0};
    put_file(&scene, "a", 0644, "new\n");
    put_entry(&scene, CHANGES_FILE, "large", 0644, 1 << 30, NULL);
    put_end(&scene);
    scene_compare(&scene);
    shell("mkdir applying");
    struct rlimit usual;
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &usual), 0);
    signal(SIGXFSZ, SIG_IGN);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){1 << 20, usual.rlim_max}), 0);
    struct error error;
    bool applied = apply(&scene, &error);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &usual), 0);
    assert_false(applied);
    assert_non_null(strstr(error.message, "nothing was applied: cannot write large"));
    shell("diff -r work before; test -z \"$(ls applying)\"");
}

static bool is_about_to_write(pid_t child)
{
    struct __ptrace_syscall_info call;
    assert_true(ptrace(PTRACE_GET_SYSCALL_INFO, child, sizeof call, &call) > 0);
    uint64_t number = call.entry.nr;
    return call.op == PTRACE_SYSCALL_INFO_ENTRY &&
           (number == SYS_renameat2 || number == SYS_unlinkat || number == SYS_mkdirat ||
            number == SYS_write || number == SYS_pwrite64);
}

/* Applies in a child, and kills that after so many writing calls. False if it finished first. */
static bool apply_and_kill(const struct scene *scene, int writes)
{
    pid_t child = fork();
    if (child == 0) {
        struct error error;
        ptrace(PTRACE_TRACEME, 0, NULL, NULL);
        raise(SIGSTOP);
        apply(scene, &error);
        _exit(0);
    }
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(ptrace(PTRACE_SETOPTIONS, child, NULL, PTRACE_O_TRACESYSGOOD), 0);
    do {
        assert_int_equal(ptrace(PTRACE_SYSCALL, child, NULL, NULL), 0);
        assert_int_equal(waitpid(child, &status, 0), child);
        if (WIFEXITED(status))
            return false;
    } while (!is_about_to_write(child) || writes-- > 0);
    kill(child, SIGKILL);
    assert_int_equal(waitpid(child, &status, 0), child);
    return true;
}

static void a_kill_at_any_moment_is_finished_or_undone(unused_state)
{
    int outcomes[2] = {0};
    for (int writes = 0;; writes++) {
        scoped_scene struct scene scene = {0};
        set_stage(&scene);
        if (!apply_and_kill(&scene, writes))
            break;
        struct error error;
        scoped(recovery_clear) struct recovery recovery = {0};
        assert_succeeds(recover(&recovery, &error));
        shell("diff -r work %s; test -z \"$(ls applying)\"",
              recovery.finished ? "after" : "before");
        assert_int_equal(recovery.kept.count, 0);
        outcomes[recovery.finished]++;
    }
    assert_true(outcomes[false] >= 5 && outcomes[true] >= 10);
}

static void a_kill_while_undoing_loses_nothing(unused_state)
{
    int undone = 0;
    for (int writes = 0;; writes++) {
        scoped_scene struct scene scene = {0};
        set_stage(&scene);
        shell("echo user | tee work/last before/last >after/last");
        if (!apply_and_kill(&scene, writes))
            break;
        struct error error;
        scoped(recovery_clear) struct recovery recovery = {0};
        assert_succeeds(recover(&recovery, &error));
        shell("diff -r work %s; test -z \"$(ls applying)\"",
              recovery.finished ? "after" : "before");
        assert_int_equal(text_list_contains(&recovery.kept, "last"), recovery.finished);
        undone += !recovery.finished;
    }
    assert_true(undone >= 15);
}

static void an_edit_after_the_kill_survives_recovery(unused_state)
{
    for (int writes = 0;; writes++) {
        scoped_scene struct scene scene = {0};
        set_stage(&scene);
        shell("echo user >work/last");
        if (!apply_and_kill(&scene, writes))
            break;
        shell("echo later >work/edited; touch -d tomorrow work/edited");
        struct error error;
        scoped(recovery_clear) struct recovery recovery = {0};
        assert_succeeds(recover(&recovery, &error));
        shell("grep -q later work/edited; test -z \"$(find work -name '.cordon-*')\"");
        assert_int_equal(text_list_contains(&recovery.kept, "last"), recovery.finished);
    }
}

static void a_live_apply_keeps_recovery_out(unused_state)
{
    struct error error;
    scoped_fd int live = transaction_lock("applying", false, &error);
    assert_succeeds(live >= 0);
    assert_int_equal(transaction_lock("applying", false, &error), -1);
    assert_int_equal(error.code, EWOULDBLOCK);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(links_are_replaced_and_never_followed),
        scratch_test(permissions_stay_sensible),
        scratch_test(an_edit_during_the_apply_undoes_it),
        scratch_test(a_failed_write_leaves_nothing),
        scratch_test(a_kill_at_any_moment_is_finished_or_undone),
        scratch_test(a_kill_while_undoing_loses_nothing),
        scratch_test(an_edit_after_the_kill_survives_recovery),
        scratch_test(a_live_apply_keeps_recovery_out),
    };
    return cmocka_run_group_tests(tests, scene_prepare_process, NULL);
}
