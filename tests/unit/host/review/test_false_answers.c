/* What trusted code makes of a reader that a guest has taken over, or that never answers. */
#include <errno.h>
#include <string.h>
#include <sys/socket.h>

#include "tests/unit/host/review/local_programs.h"
#include "tests/unit/host/review/scene.h"
#include "vmm/base/clock.h"
#include "vmm/host/reader/reader.h"
#include "vmm/host/review/files/patch.h"
#include "vmm/host/review/files/text_merge.h"
#include "vmm/host/review/git/git_refs.h"

#define NAME "0123456789012345678901234567890123456789"

static struct wire_writer script;

static void answer_with(struct scene *scene, struct wire_writer *payload)
{
    reader_dismiss(scene->packs);
    script.size = 0;
    frame_put(&script, READER_ANSWER, payload->data, payload->size);
    wire_writer_clear(payload);
    local_programs_script(&script);
}

static void be_honest(struct scene *scene)
{
    reader_dismiss(scene->packs);
    local_programs_script(NULL);
    wire_writer_clear(&script);
}

static struct version version_of(struct scene *scene, const void *bytes, size_t size)
{
    struct error error;
    struct item item = {.mode = S_IFREG | 0644};
    scene_open(scene);
    assert_succeeds(packer_put_bytes(scene->packer, bytes, size, &item, &error) &&
                    packer_flush(scene->packer, &error));
    return version_of_item(scene->packs, "file", &item);
}

#define VERSION_OF(scene, literal) version_of(scene, literal, sizeof(literal) - 1)

static bool is_shown(struct scene *scene, const struct change *change, struct wire_writer *answer)
{
    struct error error;
    scoped(patch_clear) struct patch patch = {.packs = scene->packs};
    answer_with(scene, answer);
    bool made = patch_make(&patch, change, true, &error);
    assert_true(made || strstr(error.message, "cannot compare file: the jailed reader gave"));
    return made;
}

static void hunks_cannot_hide_or_invent_a_change(unused_state)
{
    static const struct {
        uint32_t alike;
        const char *heading, *signs;
    } cases[] = {{0, "", "-+ +"}, /* the truth */
                 {0, "", "-+ "},  {2, "", "+"},    {0, "", "  +"},        {0, "", "-+ ++"},
                 {0, "", "-+x+"}, {9, "", "-+ +"}, {0, "\n+more", "-+ +"}};
    scoped_scene struct scene scene = {0};
    const struct change change = {.before = VERSION_OF(&scene, "a\nb\n"),
                                  .after = VERSION_OF(&scene, "A\nb\nevil\n")};
    struct wire_writer answer = {0};
    assert_false(is_shown(&scene, &change, &answer));
    for (size_t index = 0; index < ARRAY_LENGTH(cases); index++) {
        wire_put_u32(&answer, cases[index].alike);
        wire_put_bytes(&answer, cases[index].heading, strlen(cases[index].heading));
        wire_put_bytes(&answer, cases[index].signs, strlen(cases[index].signs));
        assert_int_equal(is_shown(&scene, &change, &answer), index == 0);
    }
    be_honest(&scene);
}

static void a_binary_patch_cannot_begin_another(unused_state)
{
    static const char *const bodies[] = {"GIT binary patch\nliteral 1\nIcmZ\n\n",
                                         "GIT binary patch\nliteral 1\n\ndiff --git a/x b/x\n",
                                         "GIT binary patch\n\033[2J\n", "@@\n", ""};
    scoped_scene struct scene scene = {0};
    const struct change change = {.before = VERSION_OF(&scene, "\0a"),
                                  .after = VERSION_OF(&scene, "\0b")};
    for (size_t index = 0; index < ARRAY_LENGTH(bodies); index++) {
        struct wire_writer answer = {0};
        wire_put_raw(&answer, bodies[index], strlen(bodies[index]));
        assert_int_equal(is_shown(&scene, &change, &answer), index == 0);
    }
    be_honest(&scene);
}

static void a_merge_cannot_bring_a_line_of_its_own(unused_state)
{
    static const char *const results[] = {"A\nb\nC\n", "A\nevil\nC\n", "A\nbC\n"};
    scoped_scene struct scene scene = {0};
    const struct version ancestor = VERSION_OF(&scene, "a\nb\nc\n");
    const struct version ours = VERSION_OF(&scene, "A\nb\nc\n");
    const struct version theirs = VERSION_OF(&scene, "a\nb\nC\n");
    for (size_t index = 0; index < ARRAY_LENGTH(results); index++) {
        struct error error;
        struct wire_writer answer = {0};
        struct text_merge merge = {&ancestor, &ours, &theirs, "ours", "theirs", .overlaps = false};
        wire_put_u16(&answer, 0);
        wire_put_bytes(&answer, results[index], strlen(results[index]));
        answer_with(&scene, &answer);
        assert_int_equal(text_merge_run(scene.packs, &merge, &error), index == 0);
        wire_writer_clear(&merge.contents);
    }
    be_honest(&scene);
}

static void references_are_checked_again(unused_state)
{
    static const char *const cases[][2] = {{"refs/heads/main", NAME},
                                           {"refs/../../config", NAME},
                                           {"refs/heads/main", "--upload-pack=x"},
                                           {"HEAD", "ref: ../config"}};
    scoped_scene struct scene scene = {0};
    scene_open(&scene);
    for (size_t index = 0; index < ARRAY_LENGTH(cases); index++) {
        struct error error;
        struct wire_writer answer = {0};
        scoped_git_refs struct git_refs refs = {0};
        wire_put_u8(&answer, false);
        wire_put_text(&answer, cases[index][0]);
        wire_put_text(&answer, cases[index][1]);
        wire_put_u16(&answer, 1);
        answer_with(&scene, &answer);
        git_refs_load(&refs, scene.packs, &scene.roots.lower);
        assert_int_equal(refs.count, index == 0);
        assert_int_equal(refs.is_partial, index > 0);
        assert_int_equal(reader_check(scene.packs, &error), index == 0);
    }
    be_honest(&scene);
}

static void entries_are_checked_again(unused_state)
{
    struct reader_entry entries[] = {{.type = CHANGES_SYMLINK, .name = "link"},
                                     {.type = CHANGES_SYMLINK, .name = "link", .doubt = 9},
                                     {.type = CHANGES_SYMLINK, .name = ".."},
                                     {.type = CHANGES_KNOWN, .name = "odd"},
                                     {.type = CHANGES_SYMLINK}};
    memset(entries[4].name, 'n', sizeof entries[4].name);
    scoped_scene struct scene scene = {0};
    scene_open(&scene);
    for (size_t index = 0; index < ARRAY_LENGTH(entries); index++) {
        struct error error;
        scoped_writer struct wire_writer payload = {0};
        wire_put_raw(&payload, &(struct reader_state){0}, sizeof(struct reader_state));
        answer_with(&scene, &payload);
        wire_put_raw(&payload, &entries[index], sizeof *entries);
        wire_put_u8(&payload, 't');
        frame_put(&script, READER_ENTRY, payload.data, payload.size);
        frame_put(&script, READER_ENTRY, &(struct reader_entry){.type = CHANGES_END},
                  sizeof *entries);
        assert_int_equal(scene_load(&scene, &error), index == 0);
    }
    be_honest(&scene);
}

static void silence_ends_at_the_deadline_and_changes_nothing(unused_state)
{
    struct error error;
    int ends[2];
    scoped_scene struct scene scene = {0};
    put_file(&scene, "work", 0644, "text");
    put_end(&scene);
    assert_succeeds(scene_load(&scene, &error));
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends), 0);
    scoped_fd int silent = ends[0];
    scoped_fd int stream = ends[1];
    const struct item before = scene.roots.guest;
    assert_false(overlay_read(scene.packer,
                              &(struct overlay_source){stream, 1000, clock_milliseconds() + 50},
                              &scene.roots.lower, &(struct overlay_stock){0}, &scene.roots.guest,
                              &scene.state, NULL, &error));
    assert_int_equal(error.code, ETIMEDOUT);
    assert_non_null(strstr(error.message, "takes too long"));
    assert_memory_equal(&scene.roots.guest, &before, sizeof before);
    assert_succeeds(scene_load(&scene, &error));
    assert_true(silent >= 0 && item_same(&scene.roots.guest, &before));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(hunks_cannot_hide_or_invent_a_change),
        scratch_test(a_binary_patch_cannot_begin_another),
        scratch_test(a_merge_cannot_bring_a_line_of_its_own),
        scratch_test(references_are_checked_again),
        scratch_test(entries_are_checked_again),
        scratch_test(silence_ends_at_the_deadline_and_changes_nothing),
    };
    return cmocka_run_group_tests(tests, scene_prepare_process, NULL);
}
