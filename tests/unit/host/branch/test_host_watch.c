/* A lock stands in for the monitor, and this program, under another name, for cordon-watch. */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/unit/unit.h"
#include "vmm/base/files.h"
#include "vmm/base/path.h"
#include "vmm/host/branch/host_watch.h"
#include "vmm/shared/control/control.h"

struct rig {
    struct runtime runtime;
    struct sandbox sandbox;
    int monitor;
};

static void rig_open(struct rig *rig)
{
    scratch_shell("rm -rf above staged lib; mkdir -p above/project/inner staged lib;"
                  "echo old >above/project/inner/file");
    scoped_free char *self = realpath("/proc/self/exe", NULL);
    assert_int_equal(symlink(self, "lib/" KEEPER_PROGRAM), 0);
    rig->runtime.locations = (struct locations){realpath("lib", NULL), realpath(".", NULL)};
    rig->sandbox = SANDBOX_CLOSED;
    rig->sandbox.runtime = &rig->runtime;
    rig->sandbox.entry.path = realpath("staged", NULL);
    rig->sandbox.specification.workspace = realpath("above/project", NULL);
    struct error error;
    rig->monitor = files_lock("staged/" FILE_MONITOR_LOCK, O_RDWR | O_CREAT, LOCK_EX, &error);
    assert_succeeds(rig->monitor >= 0);
}

static void rig_close(struct rig *rig)
{
    close_fd(&rig->monitor);
    sandbox_close(&rig->sandbox);
    locations_clear(&rig->runtime.locations);
}

#define scoped_rig scoped(rig_close)

static void add(struct host_watch *watch, const char *path)
{
    scoped_fd int directory = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    assert_true(directory >= 0);
    host_watch_add(watch, directory);
}

static void begin(struct host_watch *watch, const struct rig *rig)
{
    host_watch_begin(watch, &rig->sandbox);
    add(watch, "above/project");
    add(watch, "above/project/inner");
}

static void look(const struct rig *rig)
{
    scoped_host_watch struct host_watch watch = HOST_WATCH_CLOSED;
    begin(&watch, rig);
    host_watch_finish(&watch);
}

/* Returns a descriptor that holds all of the allowance, once nothing else holds any. */
static int take_allowance(off_t from)
{
    int fd = open("watches.lock", O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    assert_int_equal(fcntl(fd, F_OFD_SETLKW, &(struct flock){.l_type = F_WRLCK, .l_start = from}),
                     0);
    return fd;
}

static void every_change_is_noticed(unused_state)
{
    static const char *const changes[] = {
        "echo new >>above/project/inner/file",
        "chmod +x above/project/inner/file",
        "rm above/project/inner/file",
        "mkdir above/project/new",
        "mv above/project/inner/file lib",
        "mv above/project above/elsewhere",
        "rm -r above/project",
        "mv above lib; mkdir -p above/project",
        "cd above/project; touch a b; yes 'a b' | head -n 20000 | xargs touch",
    };
    for (size_t index = 0; index < ARRAY_LENGTH(changes); index++) {
        scoped_rig struct rig rig = {0};
        rig_open(&rig);
        assert_false(host_watch_is_quiet(&rig.sandbox));
        look(&rig);
        scratch_shell("grep -rq old above; ls -lR above >lib/listing; touch above/beside");
        assert_true(host_watch_is_quiet(&rig.sandbox));
        scratch_shell(changes[index]);
        assert_false(host_watch_is_quiet(&rig.sandbox));
        assert_false(host_watch_is_quiet(&rig.sandbox));
    }
}

static void only_a_finished_look_at_a_still_project_counts(unused_state)
{
    scoped_rig struct rig rig = {0};
    scoped_host_watch struct host_watch watch = HOST_WATCH_CLOSED;
    rig_open(&rig);
    look(&rig);
    begin(&watch, &rig);
    assert_false(host_watch_is_quiet(&rig.sandbox));
    host_watch_close(&watch);
    assert_false(host_watch_is_quiet(&rig.sandbox));

    begin(&watch, &rig);
    scratch_shell("touch above/project/meanwhile");
    host_watch_finish(&watch);
    assert_false(host_watch_is_quiet(&rig.sandbox));
    look(&rig);
    assert_true(host_watch_is_quiet(&rig.sandbox));
}

static void the_keeper_follows_a_rename_and_ends_with_the_monitor(unused_state)
{
    scoped_rig struct rig rig = {0};
    scoped_host_watch struct host_watch watch = HOST_WATCH_CLOSED;
    rig_open(&rig);
    int inheritable[2];
    assert_int_equal(pipe(inheritable), 0);
    begin(&watch, &rig);
    scratch_shell("mv staged published");
    host_watch_finish(&watch);
    free(rig.sandbox.entry.path);
    rig.sandbox.entry.path = realpath("published", NULL);
    assert_true(host_watch_is_quiet(&rig.sandbox));
    close_fd(&inheritable[1]);
    assert_int_equal(read(inheritable[0], &(char){0}, 1), 0);
    close_fd(&inheritable[0]);

    close_fd(&rig.monitor);
    close(take_allowance(0));
    assert_false(host_watch_is_quiet(&rig.sandbox));
    look(&rig);
    assert_false(host_watch_is_quiet(&rig.sandbox));
}

static void an_unfit_filesystem_is_never_quiet(unused_state)
{
    scoped_rig struct rig rig = {0};
    scoped_host_watch struct host_watch watch = HOST_WATCH_CLOSED;
    rig_open(&rig);
    begin(&watch, &rig);
    add(&watch, "/proc/self");
    add(&watch, "above");
    host_watch_finish(&watch);
    assert_false(host_watch_is_quiet(&rig.sandbox));
}

static void all_watches_are_given_back_when_they_run_out(unused_state)
{
    scoped_rig struct rig rig = {0};
    scoped_host_watch struct host_watch watch = HOST_WATCH_CLOSED;
    rig_open(&rig);
    /* Other sandboxes have all but the first slot. */
    scoped_fd int others = take_allowance((1 << 20) + 1);
    look(&rig);
    assert_true(host_watch_is_quiet(&rig.sandbox));
    scratch_shell("cd lib; mkdir $(seq 100)");
    begin(&watch, &rig);
    for (int number = 1; number <= 100; number++) {
        scoped_free char *path = text_format("lib/%d", number);
        add(&watch, path);
    }
    assert_int_equal(watch.fd, -1);
    close_fd(&others);
    close(take_allowance(0));
    host_watch_finish(&watch);
    assert_false(host_watch_is_quiet(&rig.sandbox));
}

int main(int count, char **arguments)
{
    if (count > 0 && text_equal(path_last_name(arguments[0]), KEEPER_PROGRAM))
        return watch_keeper_run(STDIN_FILENO);
    const struct CMUnitTest tests[] = {
        scratch_test(every_change_is_noticed),
        scratch_test(only_a_finished_look_at_a_still_project_counts),
        scratch_test(the_keeper_follows_a_rename_and_ends_with_the_monitor),
        scratch_test(an_unfit_filesystem_is_never_quiet),
        scratch_test(all_watches_are_given_back_when_they_run_out),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
