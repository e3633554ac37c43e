#include "tests/unit/unit.h"
#include "vmm/host/policy/account.h"

#include <pwd.h>
#include <stdlib.h>
#include <unistd.h>

#include "vmm/base/cleanup.h"

static void a_home_is_the_accounts_whatever_the_environment_says(unused_state)
{
    setenv("HOME", "/elsewhere", true);
    const uid_t users[] = {0, getuid(), 65534, 3999999999};
    for (size_t index = 0; index < ARRAY_LENGTH(users); index++) {
        const struct passwd *expected = getpwuid(users[index]);
        scoped_free char *home = account_find_home(users[index]);
        assert_string_equal(home ?: "none", expected ? expected->pw_dir : "none");
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_home_is_the_accounts_whatever_the_environment_says),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
