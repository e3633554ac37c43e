/*
 * Snapshots: an archive is imported and what it held is read, or layers are used as they are
 * (layers.c). An import must grant nothing, must leave nothing behind if it fails, and must give a
 * snapshot that can be listed, exported and imported again.
 *
 * A forger can make any checksum, so here every checksum is 0, a file's digest is its size and 1,
 * and the archive is compressed for the input.
 *
 * Covers: vmm/shared/layers/chain.c vmm/shared/layers/compaction.c vmm/shared/layers/disk.c
 * vmm/shared/layers/generation.c vmm/shared/layers/layer.c vmm/monitor/saving/state_file.c
 * vmm/host/saves/archive_import.c vmm/confined/archive vmm/host/saves/manifest.c
 * vmm/host/saves/archive_base_admit.c vmm/host/policy/specification.c vmm/base/document.c
 * vmm/host/policy/stored_rules.c
 */
#include <sys/param.h>
#include <unistd.h>
#include <zstd.h>

#include "tests/fuzz/host/saves/layers.h"
#include "tests/fuzz/tools.h"
#include "vmm/base/checksum.h"
#include "vmm/base/document.h"
#include "vmm/base/io.h"
#include "vmm/base/path.h"
#include "vmm/base/platform.h"
#include "vmm/host/saves/snapshots.h"
#include "vmm/monitor/saving/state_file.h"
#include "vmm/shared/layers/chain.h"
#include "vmm/shared/layers/generation.h"
#include "vmm/shared/packs/roots.h"
#include "vmm/shared/paths/host.h"
#include "vmm/shared/protocol/image_defaults.h"

enum {
    INPUT_ARCHIVE,
    INPUT_COMPRESSED_ARCHIVE,
    INPUT_LAYERS,
};

REPLACE(checksum_bytes, checksum_nothing);
uint64_t checksum_nothing(const void *bytes, size_t size, uint64_t seed)
{
    (void)bytes;
    (void)size;
    return seed;
}

/* A range that the file lacks still fails. */
REPLACE(checksum_file_range, checksum_no_range);
bool checksum_no_range(int fd, uint64_t offset, uint64_t size, uint64_t *checksum,
                       struct error *error)
{
    (void)checksum;
    return size == 0 || io_read_at(fd, &(char){0}, 1, offset + size - 1, error);
}

REPLACE(digest_extend, digest_nothing);
struct digest digest_nothing(struct digest digest, uint64_t offset, const void *bytes, size_t size)
{
    (void)offset, (void)bytes, (void)size;
    return digest;
}

/* So that one seed serves both architectures. */
REPLACE(platform_check_saved, accept_any_platform);
bool accept_any_platform(const char *architecture, struct error *error)
{
    (void)architecture;
    (void)error;
    return true;
}

static void fail_on_notice(const char *message)
{
    fuzz_fail("%s", message);
}

static int file_of_compressed(struct wire_reader records)
{
    size_t room = ZSTD_compressBound(records.size);
    scoped_free void *compressed = allocate(room, 1);
    size_t size = ZSTD_compress(compressed, room, records.data, records.size, 1);
    fuzz_require(!ZSTD_isError(size));
    return tools_file_of(wire_reader_of(compressed, size));
}

static void check_grants(const struct specification *specification)
{
    const struct network_rules *network = &specification->network;
    fuzz_require(!specification->workspace && !specification->project);
    fuzz_require(specification->mount_count + specification->rules.unprotect.count == 0);
    fuzz_require(specification->reveal.count == 0);
    fuzz_require(specification->environment.count + specification->labels.count == 0);
    fuzz_require(specification->asked.count + specification->effective.count == 0);
    fuzz_require(network->allow.count + network->secret_count == 0);
    fuzz_require(!network->upstream_proxy && !network->upstream_ca);
    fuzz_require(!specification->frozen ==
                 (specification->mode != WORKSPACE_COPY || specification->pinned));
    fuzz_require(!specification->pinned || specification_has_branch(specification));
}

static bool check_item(void *context, const char *path, const struct item *item,
                       struct error *error)
{
    (void)context, (void)error;
    fuzz_require(!*path || fs_host_check_name(path_last_name(path)) == 0);
    fuzz_require(!item->mode || S_ISREG(item->mode) || S_ISDIR(item->mode) || S_ISLNK(item->mode));
    return true;
}

static void check_base(const struct snapshot *snapshot)
{
    struct error error;
    struct roots roots;
    scoped(packs_cleanup) struct packs *packs = packs_open(snapshot->entry.path, &error);
    fuzz_succeeds(packs && roots_read(packs, FILE_BASE, &roots, &error) &&
                  packs_walk(packs, &roots.lower, check_item, NULL, &error) &&
                  packs_walk(packs, &roots.base, check_item, NULL, &error));
}

/* Each may be refused, as it would be on the way to a restore. */
static void read_files(const struct snapshot *snapshot)
{
    enum {
        READ_LIMIT = 1 << 20
    };
    scoped_text_list struct text_list names = {0};
    struct error error;
    fuzz_succeeds(files_list(snapshot->entry.path, &names, &error));
    scoped_chain struct chain chain = {0};
    chain_open(&chain, snapshot->entry.path, &names, KIND_MEMORY, &error);
    for (size_t index = 0; index < names.count; index++) {
        const char *name = names.items[index];
        scoped_free char *path = entry_file(&snapshot->entry, name);
        scoped_writer struct wire_writer buffer = {0};
        scoped_image_defaults struct image_defaults defaults = {0};
        if (text_equal(name, "image"))
            image_defaults_read(path, &defaults, &error);
        if (generation_parse(name, KIND_MACHINE, &(uint32_t){0}) &&
            document_get_integer(json_object_get(snapshot->files, name), "size") <= READ_LIMIT)
            state_file_read(path, &buffer, &(struct wire_reader){0}, &error);
    }
}

static void check_imported(const struct runtime *runtime, const char *name)
{
    scoped_snapshot struct snapshot snapshot = SNAPSHOT_CLOSED, copy = SNAPSHOT_CLOSED;
    struct error error;
    fuzz_succeeds(snapshot_open(&snapshot, runtime, name, &error) &&
                  snapshot_verify(&snapshot, VERIFY_CHANGED, &error));
    check_grants(&snapshot.specification);
    fuzz_require(snapshot.lineage.count == 0);
    read_files(&snapshot);
    if (snapshot.specification.pinned)
        check_base(&snapshot);
    scoped_json json_t *listed = snapshot_describe_all(runtime, &error);
    fuzz_require(json_array_size(listed) == 1);
    scoped_fd int archive = tools_file_of((struct wire_reader){0});
    fuzz_succeeds(snapshot_export(&snapshot, runtime, archive, &error));
    fuzz_require(lseek(archive, 0, SEEK_SET) == 0);
    fuzz_succeeds(
        snapshot_import(&copy, runtime, archive, text_equal(name, "a") ? "b" : "a", &error));
}

static bool import(int archive)
{
    const struct runtime runtime = {.locations.home = (char[]){"inside"}, .notify = fail_on_notice};
    scoped_snapshot struct snapshot snapshot = SNAPSHOT_CLOSED;
    struct error error;
    bool imported = snapshot_import(&snapshot, &runtime, archive, NULL, &error);
    entry_release(&snapshot.entry);
    if (imported)
        check_imported(&runtime, snapshot.name);
    scoped_text_list struct text_list left = {0};
    fuzz_succeeds(files_list("inside/" SHELF_STAGING, &left, &error) &&
                  (imported || files_list("inside/" SHELF_SNAPSHOTS, &left, &error)));
    fuzz_require(left.count == 0);
    return imported;
}

static bool use(struct wire_reader input)
{
    uint8_t kind = wire_get_u8(&input);
    scoped_fd int archive = kind == INPUT_ARCHIVE              ? file_of_compressed(input)
                            : kind == INPUT_COMPRESSED_ARCHIVE ? tools_file_of(input)
                                                               : -1;
    bool accepted = archive >= 0 ? import(archive) : layers_try(input);
    tools_check_outside();
    return accepted;
}

void fuzz_seed(struct fuzz_seeds *seeds)
{
    tools_make_outside();
    notation_add_seeds(seeds, "host/saves/fuzz_snapshot", use);
}

void fuzz_one(const uint8_t *data, size_t size)
{
    notation_try(use, data, size);
}
