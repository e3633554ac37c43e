#include "tests/unit/unit.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "vmm/base/files.h"
#include "vmm/base/units.h"
#include "vmm/host/owners/service/service.h"

static void write_file(const char *path, const char *text)
{
    struct error error;
    assert_succeeds(files_replace(path, text, strlen(text), DURABILITY_PROCESS, &error));
}

static bool read_text(struct configuration *configuration, const char *text, struct error *error)
{
    write_file("serve.yaml", text);
    return configuration_read(configuration, "serve.yaml", error);
}

static void test_defaults_need_no_file(unused_state)
{
    struct error error;
    scoped_configuration struct configuration configuration = {0};
    assert_succeeds(configuration_read(&configuration, NULL, &error));
    assert_true(text_starts_with(configuration.listen, "127.0.0.1:"));
    assert_int_equal(configuration.pools->count, 1);
    assert_string_equal(configuration.pools->definitions[0].name, CONFIGURATION_DEFAULT_POOL);
    assert_true(configuration.pools->definitions[0].minimum > 0);
    assert_int_equal(configuration.pools->workspace_roots.count, 0);
}

static void test_values(unused_state)
{
    struct error error;
    scoped_configuration struct configuration configuration = {0};
    assert_int_equal(mkdir("projects", 0700), 0);
    write_file("rules.yaml", "network: {allow: [npm]}");
    assert_succeeds(read_text(&configuration,
                              "\xef\xbb\xbflisten: '[::1]:80'\r\n"
                              "leases: {maximum: 1m, pause_idle: Never}\r\n"
                              "limits: {memory: 2 GiB, queue: 0}\r\n"
                              "workspace_roots: ./projects/\r\n"
                              "pools:\r\n"
                              "  plain:\r\n"
                              "  node: {cpus: 2, memory: 0.5g, policy: rules.yaml, minimum: 0,\r\n"
                              "         warm_up: [cd /, node server.js &]}\r\n",
                              &error));
    uint16_t port;
    scoped_free char *host = configuration_split_address(configuration.listen, &port, &error);
    assert_string_equal(host, "::1");
    assert_int_equal(port, 80);
    assert_int_equal(configuration.lease_default_milliseconds, 60000);
    assert_int_equal(configuration.pause_idle_milliseconds, 0);
    const struct pool_settings *pools = configuration.pools;
    scoped_free char *root = realpath("projects", NULL);
    scoped_free char *rules = realpath("rules.yaml", NULL);
    assert_int_equal(pools->limits.memory, 2 * GIBIBYTE);
    assert_int_equal(pools->limits.queue, 0);
    assert_string_equal(pools->workspace_roots.items[0], root);
    assert_int_equal(pools->count, 2);
    assert_int_equal(pools->definitions[0].minimum, 1);
    assert_int_equal(pools->definitions[1].shape.memory, 512 * MEBIBYTE);
    assert_string_equal(pools->definitions[1].policy_path, rules);
    assert_string_equal(pools->definitions[1].warm_up, "cd /\nnode server.js &");
}

static void test_refusals_name_the_line_and_the_remedy(unused_state)
{
    static const char *const cases[][2] = {
        {"pools:\n  a:\n    minimun: 1",
         ":3: pools: a: unknown key 'minimun'; the nearest valid key is 'minimum'"},
        {"pools:\n  a: {minimum: 3, maximum: 2}", ":2: pools: a: its minimum is above"},
        {"pools:\n  a:\n  a:", ":3: pools: duplicate key 'a'"},
        {"pools: {'a b': {}}", "not a valid name"},
        {"pools: [a]", "keys are expected here"},
        {"pools: {a: {memory: 512}}", "from 64M to 1T"},
        {"pools: {a: {minimum: -1}}", "give a whole number"},
        {"pools: {a: {policy: missing.yaml}}", "missing.yaml: cannot open it"},
        {"pools: {a: {policy: serve.yaml}}", "unknown key 'pools'"},
        {"pools:\n  a:\n    warm_up:\n      - echo a: b",
         ":4: pools: a: warm_up: this is not one command"},
        {"pools: {a: {memory: 2G}}\nlimits: {memory: 1G}", ":2: one sandbox of the pool a"},
        {"listen: 7700", "is not an address"},
        {"listen: http://127.0.0.1:7700", "is not an address"},
        {"listen: 127.0.0.1:70000", "is not an address"},
        {"node: Rack.One", "node: 'Rack.One' cannot be part of a host name"},
        {"node: one-", "cannot be part of a host name"},
        {"node: a23456789012345678901234567890", "use up to 28"},
        {"keys: missing.json", "missing.json: cannot open it"},
        {"pools: {a: {snapshot: example.com/warm:1, memory: 1G}}",
         "a: a snapshot keeps the machine"},
        {"pools: {a: {snapshot: warm}}", "pools: a: snapshot: "},
        {"tls: {key: serve.yaml}", "give both"},
        {"leases: {default: 2h, maximum: 1h}", "above the maximum"},
        {"limits: {memory: 16}", "add a unit"},
        {"workspace_roots: [/]", "name a narrower one"},
        {"workspace_roots: [serve.yaml]", "is not a directory"},
    };
    for (size_t index = 0; index < ARRAY_LENGTH(cases); index++) {
        struct error error;
        scoped_configuration struct configuration configuration = {0};
        assert_false(read_text(&configuration, cases[index][0], &error));
        if (!strstr(error.message, cases[index][1]))
            fail_msg("%s: %s", cases[index][0], error.message);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_defaults_need_no_file),
        scratch_test(test_values),
        scratch_test(test_refusals_name_the_line_and_the_remedy),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
