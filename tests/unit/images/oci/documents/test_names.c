/* Image names, and the choice of a platform. */
#include <string.h>

#include "images/oci/documents/recipe.h"
#include "tests/unit/unit.h"
#include "vmm/base/cleanup.h"
#include "vmm/base/document.h"
#include "vmm/host/store/image_name.h"

#define DIGEST "sha256:0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"

static void names_mean_what_they_do_to_docker(unused_state)
{
    static const char *const cases[][5] = {
        {"python", "docker.io", "library/python", "latest", "python:latest"},
        {"index.docker.io/library/python:3.12", "docker.io", "library/python", "3.12",
         "python:3.12"},
        {"a__b/c--d.e:V_1", "docker.io", "a__b/c--d.e", "V_1", "a__b/c--d.e:V_1"},
        {"localhost:5000", "docker.io", "library/localhost", "5000", "localhost:5000"},
        {"localhost/app", "localhost", "app", "latest", "localhost/app:latest"},
        {"[::1]:5000/a/b:1", "[::1]:5000", "a/b", "1", "[::1]:5000/a/b:1"},
        {"r.test/app:1@" DIGEST, "r.test", "app", DIGEST, "r.test/app@" DIGEST},
        /* Shortened, this one would pass for an image of the registry r.test. */
        {"docker.io/r.test/app", "docker.io", "r.test/app", "latest",
         "docker.io/r.test/app:latest"},
    };
    for (size_t index = 0; index < ARRAY_LENGTH(cases); index++) {
        scoped_image_name struct image_name name = {0};
        struct error error;
        assert_succeeds(image_name_parse(cases[index][0], &name, &error));
        assert_string_equal(name.registry, cases[index][1]);
        assert_string_equal(name.repository, cases[index][2]);
        assert_string_equal(name.version, cases[index][3]);
        assert_string_equal(name.text, cases[index][4]);
    }
}

static void no_name_can_change_a_path_or_an_address(unused_state)
{
    static const char *const names[] = {
        "",
        "App",
        "../app",
        "a/../b",
        "/app",
        "app/",
        "a//b",
        "a+b",
        "a b",
        "app:",
        "app:.1",
        "a/app:1/2",
        "app:1?x",
        "app@",
        "app@sha256:12",
        "user@r.test/app",
        "r.test:x/app",
        "r.test#/app",
        "[::1/app",
        "https://r.test/app",
        "-app",
        "a___b",
    };
    struct error error;
    for (size_t index = 0; index < ARRAY_LENGTH(names); index++) {
        if (image_name_check(names[index], &error))
            fail_msg("'%s' was accepted", names[index]);
    }
    scoped_free char *long_name = text_format("%0300d", 0);
    assert_false(image_name_check(long_name, &error));
    assert_non_null(strstr(error.message, "too long"));
}

static bool refuse_with_digest(__attribute__((unused)) void *context, const char *digest,
                               __attribute__((unused)) bool manifest,
                               __attribute__((unused)) struct wire_writer *bytes,
                               struct error *error)
{
    return failure(error, "%c", digest[strlen(digest) - 1]);
}

static void an_index_yields_the_plainest_variant_of_the_architecture(unused_state)
{
    static const char *const platforms[][3] = {
        {"unknown", "unknown", ""}, {"windows", "amd64", ""}, {"linux", "amd64", "v3"},
        {"linux", "arm", "v7"},     {"linux", "arm64", "v8"}, {"linux", "amd64", ""},
    };
    scoped_json json_t *index = json_pack("{s[]}", "manifests");
    for (size_t number = 0; number < ARRAY_LENGTH(platforms); number++) {
        scoped_free char *digest = text_format("sha256:%064zu", number);
        json_array_append_new(json_object_get(index, "manifests"),
                              json_pack("{ss si s{ss ss ss}}", "digest", digest, "size", 1,
                                        "platform", "os", platforms[number][0], "architecture",
                                        platforms[number][1], "variant", platforms[number][2]));
    }
    static const char *const choices[][2] = {{"amd64", "5"}, {"arm64", "4"}};
    for (size_t choice = 0; choice < ARRAY_LENGTH(choices); choice++) {
        const struct recipe_source source = {refuse_with_digest, NULL, choices[choice][0]};
        scoped_recipe struct recipe recipe = {0};
        struct error error;
        assert_false(recipe_resolve(&recipe, index, &source, &error));
        assert_string_equal(error.message, choices[choice][1]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(names_mean_what_they_do_to_docker),
        cmocka_unit_test(no_name_can_change_a_path_or_an_address),
        cmocka_unit_test(an_index_yields_the_plainest_variant_of_the_architecture),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
