#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/unit/unit.h"
#include "vmm/base/io.h"
#include "vmm/base/units.h"
#include "vmm/confined/archive/base.h"
#include "vmm/host/project/pin.h"
#include "vmm/host/saves/archive.h"
#include "vmm/host/saves/archive_base.h"
#include "vmm/shared/packs/edits.h"
#include "vmm/shared/packs/holdings.h"

#define ENTRY(name) (&(struct entry){.path = (char[]){name}})

static bool export(const struct entry *holder, const char *path, struct error *error)
{
    scoped_fd int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    scoped(compressor_close) struct compressor compressor;
    compressor_open(&compressor, fd);
    return archive_base_export(holder, &compressor, error) &&
           compressor_put(&compressor, ARCHIVE_END, NULL, 0, true, error);
}

static bool unpack(const char *path, struct wire_writer *report, struct error *error)
{
    scratch_shell("rm -rf copy; mkdir copy");
    scoped_fd int fd = open(path, O_RDONLY | O_CLOEXEC);
    scoped(decompressor_close) struct decompressor decompressor;
    decompressor_open(&decompressor, fd);
    struct frame record;
    return decompressor_get(&decompressor, &record, error) &&
           base_unpack("copy", record.payload, &decompressor, GIBIBYTE, report, error) &&
           decompressor_get(&decompressor, &record, error) && record.type == ARCHIVE_END;
}

static bool import(const char *path, struct error *error)
{
    scoped_writer struct wire_writer report = {0};
    return unpack(path, &report, error) &&
           archive_base_admit("copy", wire_reader_of(report.data, report.size), GIBIBYTE, error);
}

static void pin(struct packer *packer, const struct item *object, struct item *root)
{
    struct error error;
    scoped_free char *directory = realpath("project", NULL);
    scoped(path_rules_cleanup) struct path_rules *rules =
        path_rules_create(&(struct path_rule_lists){0}, &error);
    const struct pin_request request = {.directory = directory, .rules = rules, .whole = true};
    scoped_edits struct edits edits = {0};
    edits_add(&edits, ".git/objects/large", object);
    edits_add(&edits, "target", &(struct item){.mode = S_IFDIR | 0755, .flags = ITEM_THROUGH});
    edits_add(&edits, "target/gone", &(struct item){0});
    assert_succeeds(pin_project(packer, &request, root, &error) &&
                    edits_apply(&edits, packer, root, &error));
}

/* In ./original, whose packs also hold a version that neither tree has. */
static struct roots make_base(void)
{
    scratch_shell("mkdir -p original project/a/b project/empty project/turns; cd project;"
                  "echo dead version >edited; echo text | tee a/b/file removed >mode; : >nothing;"
                  "ln -s a/b link; truncate -s 3G holes; echo end >>holes; seq 400000 >../object");
    struct error error;
    scoped(packs_cleanup) struct packs *packs = packs_open("original", &error);
    scoped(packer_cleanup) struct packer *packer = packer_create(packs);
    scoped_fd int fd = open("object", O_RDONLY | O_CLOEXEC);
    struct item object = {.mode = S_IFREG | 0444, .size = lseek(fd, 0, SEEK_END)};
    assert_succeeds(packer_put_object(packer, fd, "large", &object, &error));
    assert_true(object.pack & PACK_LINKED);

    struct roots roots = {.flags = ROOTS_STALE | ROOTS_TOLD};
    pin(packer, &object, &roots.lower);
    scratch_shell("echo first >project/edited");
    pin(packer, &object, &roots.lower);
    scratch_shell("cd project; echo second >edited; rm removed; chmod +x mode; touch a/b/file;"
                  "rmdir turns; echo file >turns; rm link; mkdir link; echo new >link/new");
    roots.base = roots.lower;
    pin(packer, &object, &roots.base);
    scoped_edits struct edits edits = {0};
    edits_add(&edits, "unknown", &(struct item){.flags = ITEM_UNCERTAIN});
    assert_succeeds(edits_apply(&edits, packer, &roots.base, &error) &&
                    roots_write(packs, &roots, DURABILITY_PROCESS, &error));
    return roots;
}

struct comparison {
    struct packs *original, *copy;
    struct item root;
};

static bool compare_item(void *context, const char *path, const struct item *item,
                         struct error *error)
{
    struct comparison *comparison = context;
    struct item twin;
    scoped_blocks struct blocks first = {0}, second = {0};
    bool equal = true;
    if (!packs_find(comparison->copy, &comparison->root, path, &twin, error) ||
        (!S_ISDIR(item->mode) && !(packs_blocks(comparison->original, item, &first, error) &&
                                   packs_blocks(comparison->copy, &twin, &second, error) &&
                                   blocks_compare(&first, &second, &equal))))
        return false;
    if (!S_ISDIR(twin.mode) && item_is_unchanged(&twin, item))
        return failure(error, "%s passes for the host's file", path);
    twin.flags = (twin.flags & ~ITEM_RACY) | (item->flags & ITEM_RACY);
    twin.pack = item->pack;
    twin.offset = item->offset;
    return (equal && memcmp(&twin, item, sizeof twin) == 0) || failure(error, "%s differs", path);
}

static void both_trees_arrive_whole_and_nothing_else(unused_state)
{
    const struct roots sent = make_base();
    struct roots got;
    struct error error;
    assert_succeeds(export(ENTRY("original"), "first", &error) && import("first", &error));
    scoped(packs_cleanup) struct packs *original = packs_open("original", &error);
    scoped(packs_cleanup) struct packs *copy = packs_open("copy", &error);
    assert_succeeds(roots_read(copy, FILE_BASE, &got, &error));
    assert_int_equal(got.flags, ROOTS_STALE | ROOTS_IMPORTED);
    assert_succeeds(packs_walk(original, &sent.lower, compare_item,
                               &(struct comparison){original, copy, got.lower}, &error));
    assert_succeeds(packs_walk(original, &sent.base, compare_item,
                               &(struct comparison){original, copy, got.base}, &error));
    scratch_shell("small() { find $1 -type f -size -1000k | xargs cat; };"
                  "small original | grep -ac 'dead version';"
                  "test $(small copy | grep -ac 'dead version') = 0;"
                  "test $(du -sk copy | cut -f1) -lt 4000");
}

static void the_stream_does_not_depend_on_the_packs(unused_state)
{
    struct roots roots = make_base();
    struct error error;
    assert_succeeds(export(ENTRY("original"), "first", &error) && import("first", &error) &&
                    export(ENTRY("copy"), "second", &error));
    /* Here the two trees share nothing. */
    scratch_shell("mkdir apart");
    scoped(packs_cleanup) struct packs *from = packs_open("copy", &error);
    scoped(packs_cleanup) struct packs *to = packs_open("apart", &error);
    scoped(packer_cleanup) struct packer *packer = packer_create(to);
    assert_succeeds(roots_read(from, FILE_BASE, &roots, &error) &&
                    pack_copy_tree(packer, from, NULL, NULL, &roots.lower, &error) &&
                    pack_copy_tree(packer, from, NULL, NULL, &roots.base, &error) &&
                    roots_write(to, &roots, DURABILITY_PROCESS, &error) &&
                    export(ENTRY("apart"), "third", &error));
    scratch_shell("cmp first second; cmp first third");
}

static void a_damaged_base_is_neither_sent_nor_shared(unused_state)
{
    const struct roots roots = make_base();
    struct error error;
    scratch_shell("mkdir sound other");
    assert_true(archive_base_share(ENTRY("sound"), ENTRY("original")));
    assert_succeeds(archive_base_export(ENTRY("sound"), NULL, &error));

    scoped(packs_cleanup) struct packs *packs = packs_open("original", &error);
    struct item item;
    assert_succeeds(packs_find(packs, &roots.base, "edited", &item, &error));
    scoped_fd int fd =
        openat(packs_directory(packs), pack_name_of(item.pack).text, O_WRONLY | O_CLOEXEC);
    assert_succeeds(io_write_at(fd, "X", 1, item.offset, &error));
    assert_false(export(ENTRY("original"), "first", &error));
    assert_non_null(strstr(error.message, "edited is damaged"));
    assert_false(archive_base_share(ENTRY("other"), ENTRY("original")));
    scratch_shell("rmdir other");
}

/* One record of a made-up lower tree. A file's digest is that of `data`. */
struct forged {
    enum archive_record type;
    const char *name;
    uint32_t mode, flags;
    uint64_t size; /* or the offset of data */
    enum archive_bytes bytes;
    const char *data;
    int repeats;
};

static void put_forged(struct compressor *compressor, const struct forged *forged)
{
    scoped_writer struct wire_writer record = {0};
    const char *data = forged->data ?: "";
    if (forged->name)
        wire_put_text(&record, forged->name);
    if (forged->type == ARCHIVE_ITEM) {
        wire_put_u32(&record, forged->mode);
        wire_put_u32(&record, forged->flags);
        wire_put_raw(&record, (uint64_t[3]){0}, 3 * sizeof(uint64_t));
    }
    if (forged->type != ARCHIVE_GONE && !S_ISDIR(forged->mode))
        wire_put_u64(&record, forged->size);
    if (forged->type == ARCHIVE_DATA)
        wire_put_raw(&record, data, strlen(data));
    if (forged->type == ARCHIVE_ITEM && !S_ISDIR(forged->mode)) {
        const struct digest digest =
            *data ? digest_of_bytes(data, strlen(data)) : digest_start(forged->size);
        wire_put_raw(&record, &digest, sizeof digest);
        wire_put_u8(&record, forged->bytes);
    }
    struct error error;
    for (int count = 0; count <= forged->repeats; count++)
        assert_succeeds(
            compressor_put(compressor, forged->type, record.data, record.size, false, &error));
}

#define DIRECTORY(text) .type = ARCHIVE_ITEM, .name = (text), .mode = S_IFDIR | 0755
#define LEAF(text, bits) .type = ARCHIVE_ITEM, .name = (text), .mode = (bits)
#define TEXT(text) LEAF(text, S_IFREG), .size = 2, .bytes = ARCHIVE_BYTES_FOLLOW, .data = "ab"

static void forgeries_are_refused(unused_state)
{
    static const struct {
        const char *reason; /* NULL: it is sound */
        struct forged records[3];
    } cases[] = {
        {NULL, {{TEXT("a")}, {.type = ARCHIVE_DATA, .data = "ab"}}},
        {"name", {{LEAF("..", S_IFREG)}}},
        {"name", {{LEAF("a/b", S_IFREG)}}},
        {"name", {{LEAF("", S_IFREG)}}},
        {"order", {{LEAF("b", S_IFREG)}, {LEAF("a", S_IFREG)}}},
        {"order", {{LEAF("a", S_IFREG), .repeats = 1}}},
        {"too long", {{DIRECTORY("a"), .repeats = 300}}},
        {"kind", {{LEAF("a", S_IFCHR | 0666)}}},
        {"kind", {{LEAF("a", S_IFREG | 04755)}}},
        {"newer", {{LEAF("a", S_IFREG), .flags = 1 << 30}}},
        {"invalid file", {{LEAF("a", S_IFREG), .size = 1}}},
        {"invalid file", {{LEAF("a", S_IFREG), .size = -1, .bytes = ARCHIVE_BYTES_FOLLOW}}},
        {"invalid file", {{LEAF("a", S_IFREG), .size = 1, .bytes = ARCHIVE_BYTES_AS_LOWER}}},
        {"invalid file", {{LEAF("a", S_IFREG), .size = 1 << 20, .bytes = ARCHIVE_BYTES_OF_OBJECT}}},
        {"invalid link", {{LEAF("a", S_IFLNK), .size = 1, .bytes = ARCHIVE_BYTES_FOLLOW}}},
        {"damaged", {{TEXT("a")}, {.type = ARCHIVE_DATA, .data = "xy"}}},
        {"out of place", {{TEXT("a")}, {.type = ARCHIVE_DATA, .data = "abc"}}},
        {"out of place", {{TEXT("a")}, {.type = ARCHIVE_DATA, .size = 1, .data = "b"}}},
        {"out of place", {{TEXT("a")}, {.type = ARCHIVE_DATA, .data = "ab", .repeats = 1}}},
        {"never had", {{.type = ARCHIVE_GONE, .name = "a"}}},
    };
    for (size_t index = 0; index < ARRAY_LENGTH(cases); index++) {
        scoped_fd int fd = open("forged", O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
        scoped(compressor_close) struct compressor compressor;
        compressor_open(&compressor, fd);
        put_forged(&compressor, &(struct forged){.type = ARCHIVE_BASE});
        for (int tree = 0; tree < 2; tree++) {
            put_forged(&compressor, &(struct forged){DIRECTORY("")});
            for (const struct forged *record = cases[index].records; !tree && record->type;
                 record++)
                put_forged(&compressor, record);
            put_forged(&compressor, &(struct forged){.type = ARCHIVE_CLOSE, .mode = S_IFDIR});
        }
        struct error error;
        assert_succeeds(compressor_put(&compressor, ARCHIVE_END, NULL, 0, true, &error));
        if (!cases[index].reason)
            assert_succeeds(import("forged", &error));
        else if (import("forged", &error) || !strstr(error.message, cases[index].reason))
            fail_msg("case %zu: %s", index, error.message);
    }
}

/* An unpacker that was taken over can write what no archive would lead to. */
static void forged_packs_are_refused(unused_state)
{
    static const struct {
        const char *reason; /* NULL: it is sound */
        const char *path;   /* of the item that is changed */
        size_t field;
        uint64_t flipped;
    } cases[] = {
        {NULL, "edited", offsetof(struct item, modified), 1},
        {"invalid file", "edited", offsetof(struct item, mode), (uint64_t)ITEM_RACY << 32},
        {"kind", "edited", offsetof(struct item, mode), (uint64_t)ITEM_DROPPED << 32},
        {"damaged file", "edited", offsetof(struct item, digest), 1},
        {"damaged file", "edited", offsetof(struct item, offset), 1},
        {"damaged file", "edited", offsetof(struct item, offset), UINT64_C(1) << 63},
        {"damaged", "edited", offsetof(struct item, pack), 2},
        {"invalid file", "edited", offsetof(struct item, pack), PACK_LINKED},
        {"invalid file", "nothing", offsetof(struct item, digest), 1},
        {"invalid directory", "a", offsetof(struct item, digest), 1},
        {"invalid directory", "empty", offsetof(struct item, digest), 1},
    };
    make_base();
    struct error error;
    scoped_writer struct wire_writer report = {0};
    wire_extend(&report, 0);
    assert_succeeds(export(ENTRY("original"), "first", &error) && unpack("first", &report, &error));
    scoped(packs_cleanup) struct packs *packs = packs_open("copy", &error);
    scoped(packer_cleanup) struct packer *packer = packer_create(packs);
    struct item sound;
    uint8_t *base = report.data + report.size - sizeof sound;
    memcpy(&sound, base, sizeof sound);
    const struct wire_reader told = wire_reader_of(report.data, report.size);
    assert_false(archive_base_admit("copy", told, 10, &error));
    assert_non_null(strstr(error.message, "room"));

    for (size_t index = 0; index < ARRAY_LENGTH(cases); index++) {
        struct listing listing;
        assert_succeeds(packs_list(packs, &sound, &listing, &error));
        scoped_draft struct draft draft = {0};
        for (size_t child = 0; child < listing.count; child++) {
            struct item item = listing.children[child].item;
            if (text_equal(listing_name(&listing, child), cases[index].path))
                *(uint64_t *)((char *)&item + cases[index].field) ^= cases[index].flipped;
            draft_add(&draft, listing_name(&listing, child), &item);
        }
        struct item root = sound;
        assert_succeeds(packer_put_directory(packer, &draft, NULL, &root, &error) &&
                        packer_flush(packer, &error));
        memcpy(base, &root, sizeof root);
        bool admitted = archive_base_admit("copy", told, GIBIBYTE, &error);
        if (cases[index].reason ? admitted || !strstr(error.message, cases[index].reason)
                                : !admitted)
            fail_msg("case %zu: %s", index, admitted ? "admitted" : error.message);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(both_trees_arrive_whole_and_nothing_else),
        scratch_test(the_stream_does_not_depend_on_the_packs),
        scratch_test(a_damaged_base_is_neither_sent_nor_shared),
        scratch_test(forgeries_are_refused),
        scratch_test(forged_packs_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
