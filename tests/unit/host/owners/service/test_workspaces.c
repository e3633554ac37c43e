#include "tests/unit/unit.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "vmm/base/files.h"
#include "vmm/host/owners/service/service.h"

static void write_file(const char *path, const char *text)
{
    struct error error;
    assert_succeeds(files_replace(path, text, strlen(text), DURABILITY_PROCESS, &error));
}

static bool is_permitted(struct pools *pools, const char *relative)
{
    struct error error;
    scoped_free char *here = realpath(".", NULL);
    scoped_free char *path = text_format("%s/%s", here, relative);
    scoped_free char *resolved = pools_resolve_workspace(pools, path, &error);
    assert_true(resolved || error.code == EACCES);
    return resolved != NULL;
}

static void test_client_cannot_choose_where_path_rules_start(unused_state)
{
    static const char *const directories[] = {"many/app/.git", "many/app/secrets", "many/plain",
                                              "one/secrets",   "bare/secrets",     "many-more"};
    struct error error;
    for (size_t index = 0; index < ARRAY_LENGTH(directories); index++)
        assert_succeeds(files_make_directories(directories[index], &error));
    write_file("one/cordon.yaml", "");
    write_file("rules.yaml", "");
    write_file("serve.yaml",
               "{workspace_roots: [many, one, bare], pools: {a: {policy: rules.yaml}}}");
    setenv("XDG_CONFIG_HOME", "/nonexistent", true);
    scoped_configuration struct configuration configuration = {0};
    assert_succeeds(configuration_read(&configuration, "serve.yaml", &error));
    char home[] = "state";
    struct runtime runtime = {.locations.home = home};
    scoped(pools_cleanup) struct pools *pools = pools_create(&runtime, configuration.pools);

    assert_true(is_permitted(pools, "many/app"));
    assert_true(is_permitted(pools, "many/plain/"));
    assert_true(is_permitted(pools, "one"));
    assert_true(is_permitted(pools, "bare"));
    assert_false(is_permitted(pools, "many"));
    assert_false(is_permitted(pools, "many-more"));
    assert_false(is_permitted(pools, "many/missing"));
    assert_false(is_permitted(pools, "many/app/secrets"));
    assert_false(is_permitted(pools, "one/secrets"));

    write_file("rules.yaml", "paths: {deny: [secrets/]}");
    assert_true(is_permitted(pools, "many/app"));
    assert_false(is_permitted(pools, "bare/secrets"));
    assert_false(is_permitted(pools, "bare"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(test_client_cannot_choose_where_path_rules_start),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
