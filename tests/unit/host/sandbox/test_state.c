#include <fcntl.h>
#include <sys/file.h>
#include <sys/resource.h>

#include "tests/unit/unit.h"
#include "vmm/base/files.h"
#include "vmm/host/sandbox/instance.h"

static void a_monitor_is_not_taken_for_dead_when_descriptors_run_out(unused_state)
{
    const struct entry entry = {.path = (char[]){"."}};
    struct error error;
    struct rlimit usual;
    scoped_fd int lock = files_lock(FILE_MONITOR_LOCK, O_RDWR | O_CREAT, LOCK_EX, &error);
    assert_int_equal(getrlimit(RLIMIT_NOFILE, &usual), 0);
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, usual.rlim_max}), 0);
    bool alive = instance_is_alive(&entry);
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &usual), 0);
    assert_true(alive);
    close_fd(&lock);
    assert_false(instance_is_alive(&entry));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(a_monitor_is_not_taken_for_dead_when_descriptors_run_out),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
