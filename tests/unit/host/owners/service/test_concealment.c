#include "tests/unit/unit.h"
#include "vmm/base/cleanup.h"
#include "vmm/host/interface/tenants.h"

static void assert_becomes(const struct concealment *concealment, const char *message,
                           const char *expected)
{
    scoped_free char *concealed = concealment_apply(concealment, message);
    assert_string_equal(concealed, expected);
}

static void named_directories_and_then_all_paths_are_concealed(unused_state)
{
    scoped(concealment_clear) struct concealment concealment = {0};
    concealment_add(&concealment, "/srv/my state", "<state>");
    assert_becomes(&concealment, "", "");
    assert_becomes(&concealment, "cannot write /srv/my state/pins/a: full; see /srv/my state",
                   "cannot write <state>/pins/a: full; see <state>");
    assert_becomes(&concealment, "/srv/my statement, /etc/x", "/srv/my statement, /etc/x");
    concealment.all = true;
    assert_becomes(&concealment, "git: '/home/a b/.git' (/workspace2) d/f /workspace/.git; /",
                   "git: '<host path>' (<host path>) d/f /workspace/.git; <host path>");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(named_directories_and_then_all_paths_are_concealed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
