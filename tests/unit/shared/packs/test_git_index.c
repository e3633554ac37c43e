/* Indexes that the host's git wrote, and what it makes of ours. */
#include <stdlib.h>
#include <string.h>

#include "tests/unit/unit.h"
#include "vmm/base/cleanup.h"
#include "vmm/base/files.h"
#include "vmm/base/hex.h"
#include "vmm/shared/packs/git_index.h"

static const char *const formats[] = {
    "",
    "git add -N new",
    "git update-index --index-version 4",
    "git sparse-checkout set --sparse-index b",
    "git config core.untrackedCache true; git status",
    "git checkout -qb x; echo x >a/1; git commit -qam x; git checkout -q -; echo y >a/1\n"
    "git commit -qam y; ! git merge x",
    "git config splitIndex.maxPercentChange 100; git update-index --split-index\n"
    "git rm -q a/1?; git rm -qr b; echo x >>a/3; echo x >>a/99; touch a/0 z; git add .",
    "git update-index --index-version 4; git update-index --split-index; git mv a/7 a/77x",
};

static void load(const char *name, struct wire_writer *bytes, struct git_index_cursor *cursor)
{
    struct error error;
    scoped_free char *path = text_format("w/.git/%s", name);
    assert_succeeds(files_read(path, 1 << 20, bytes, &error));
    assert_true(git_index_start(cursor, bytes->data, bytes->size));
}

static void save(const char *path, const struct wire_writer *bytes)
{
    struct error error;
    assert_succeeds(files_replace(path, bytes->data, bytes->size, DURABILITY_PROCESS, &error));
}

static void make_repository(const char *hash, const char *format)
{
    scoped_free char *script =
        text_format("rm -rf w; git init -q --object-format=%s w; cd w; mkdir a b\n"
                    "for i in $(seq 200); do echo $i >a/$i; echo $i >b/$i; done\n"
                    "touch a/$(printf %%0200d 5); git add .; git commit -qm x; touch new\n%s",
                    hash, format);
    scratch_shell(script);
}

static void check_format(const char *hash, const char *format)
{
    make_repository(hash, format);
    scoped_writer struct wire_writer own = {0}, other = {0}, flat = {0}, listed = {0};
    struct git_index_cursor index, shared;
    load("index", &own, &index);
    bool is_split = index.shared_name[0];
    if (is_split)
        load(index.shared_name, &other, &shared);
    assert_true(git_index_flatten(&index, &shared, &flat));
    assert_true(git_index_give_away(flat.data, flat.size, 1234, 5678));
    assert_int_equal(git_index_same_staged(own.data, own.size, flat.data, flat.size), !is_split);

    assert_true(git_index_start(&index, flat.data, flat.size));
    assert_true(index.is_flat);
    for (struct git_index_record record; git_index_next(&index, &record);) {
        scoped_free char *digits = hex_encode(record.hash, index.hash_size);
        scoped_free char *line =
            text_format("%06o %s %u\t%s\n", record.mode, digits, record.stage, record.path);
        wire_put_raw(&listed, line, strlen(line));
    }
    save("listed", &listed);
    save("flat", &flat);
    scratch_shell("cd w; git ls-files --sparse --stage | cmp - ../listed\n"
                  "git ls-files --sparse --debug | grep -v -e uid: -e flags: >../before\n"
                  "git status -s >../status; rm -f .git/sharedindex.*; cp ../flat .git/index\n"
                  "git ls-files --sparse --debug >../after; git fsck --no-progress\n"
                  "grep -v -e uid: -e flags: ../after | cmp - ../before\n"
                  "test -z \"$(grep uid: ../after | grep -v 'uid: 1234.gid: 5678')\"\n"
                  "git status -s | cmp - ../status");
}

static void every_format_is_read_as_git_reads_it(unused_state)
{
    for (size_t index = 0; index < ARRAY_LENGTH(formats); index++) {
        check_format("sha1", formats[index]);
        check_format("sha256", formats[index]);
    }
}

static void a_skipped_checksum_is_written(unused_state)
{
    make_repository("sha256", "");
    scoped_writer struct wire_writer bytes = {0};
    struct git_index_cursor index;
    load("index", &bytes, &index);
    memset(bytes.data + bytes.size - index.hash_size, 0, index.hash_size);
    assert_true(git_index_give_away(bytes.data, bytes.size, 1, 1));
    save("w/.git/index", &bytes);
    scratch_shell("git -C w fsck --no-progress");
}

static void only_what_is_staged_counts(unused_state)
{
    static const char *const changes[] = {"echo x >a/1; git add a/1", "git add -N new",
                                          "git update-index --chmod=+x a/2", "git add new",
                                          "git mv a/99 a/990"};
    make_repository("sha1", "");
    for (size_t change = 0; change <= ARRAY_LENGTH(changes); change++) {
        scoped_writer struct wire_writer before = {0}, after = {0};
        struct git_index_cursor index;
        load("index", &before, &index);
        scoped_free char *script = text_format(
            "cd w; %s", change ? changes[change - 1] : "touch -d 2001-01-01 a/*; git add a");
        scratch_shell(script);
        load("index", &after, &index);
        assert_int_equal(git_index_same_staged(before.data, before.size, after.data, after.size),
                         change == 0);
    }
}

static void damaged_bytes_do_no_harm(unused_state)
{
    make_repository("sha1", formats[ARRAY_LENGTH(formats) - 1]);
    scoped_writer struct wire_writer own = {0}, other = {0};
    struct git_index_cursor index, shared, damaged;
    load("index", &own, &index);
    load(index.shared_name, &other, &shared);
    srandom(1);
    for (int round = 0; round < 4000; round++) {
        const struct wire_writer *source = round % 2 ? &own : &other;
        size_t size = round % 5 ? source->size : 1 + random() % source->size;
        scoped_free uint8_t *bytes = memcpy(allocate(size, 1), source->data, size);
        bytes[size - 1 - random() % (round % 3 ? size : 1 + size / 50)] = random();
        scoped_free uint8_t *copy = memcpy(allocate(size, 1), bytes, size);
        scoped_writer struct wire_writer flat = {0};
        if (!git_index_give_away(bytes, size, 1, 1)) {
            assert_memory_equal(bytes, copy, size);
            continue;
        }
        assert_true(git_index_start(&damaged, bytes, size));
        if (round % 2 ? git_index_flatten(&damaged, &shared, &flat)
                      : git_index_flatten(&index, &damaged, &flat))
            assert_true(git_index_start(&damaged, flat.data, flat.size));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(every_format_is_read_as_git_reads_it),
        scratch_test(a_skipped_checksum_is_written),
        scratch_test(only_what_is_staged_counts),
        scratch_test(damaged_bytes_do_no_harm),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
