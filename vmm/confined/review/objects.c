/*
 * Which of the host's git objects a guest lacks.
 *
 * This goes by the names of objects alone, from the names of loose files and from the indexes of
 * packs, so it holds whatever either side has repacked or pruned, and for shallow and partial
 * clones. A guest that lies in an index only deprives itself. Names are taken one first byte at a
 * time, which bounds memory.
 */
#include <stdlib.h>
#include <string.h>

#include "vmm/base/hex.h"
#include "vmm/base/path.h"
#include "vmm/confined/review/answers.h"

enum {
    BUCKETS = 256,
    NAMES_OFFSET = 8 + 4 * BUCKETS,
    BUCKET_LIMIT = 1 << 20,
    GUEST_PACK_LIMIT = 4096,
    LIST_LIMIT = 128 << 20, /* bytes of names for pack-objects, from one pack */
};

struct hash {
    uint8_t bytes[32];
};

struct object_pack {
    char *stem; /* its path, less the extension */
    struct item index;
    uint32_t ends[BUCKETS];
    bool is_opaque; /* its objects could not be listed */
    size_t lacking_count;
    struct wire_writer lacking; /* as lines */
};

struct object_packs {
    struct object_pack *items;
    size_t count;
};

struct supply {
    struct packs *packs;
    struct item host_directory, guest_directory;
    struct text_list loose; /* paths of those that it lacks */
    size_t hash_size;
    struct object_packs guest, host; /* of the host's, those that the guest has not */
    struct hash *held;               /* what the guest has, of one bucket */
    size_t held_count;
};

static void object_packs_clear(struct object_packs *list)
{
    for (size_t index = 0; index < list->count; index++) {
        free(list->items[index].stem);
        wire_writer_clear(&list->items[index].lacking);
    }
    free(list->items);
}

static void supply_clear(struct supply *supply)
{
    object_packs_clear(&supply->guest);
    object_packs_clear(&supply->host);
    text_list_clear(&supply->loose);
    free(supply->held);
}

static struct listing list(const struct supply *supply, const struct item *side, const char *path)
{
    const struct item directory = git_file_find(supply->packs, side, path);
    struct listing listing;
    struct error unreadable;
    return packs_list(supply->packs, &directory, &listing, &unreadable) ? listing
                                                                        : (struct listing){0};
}

static bool read_part(const struct supply *supply, const struct item *file, uint64_t offset,
                      uint64_t size, struct wire_writer *part)
{
    struct item range = *file;
    struct error unreadable;
    range.offset += offset;
    range.size = size;
    return offset + size <= file->size && packs_load(supply->packs, &range, part, &unreadable);
}

static bool read_ends(const struct supply *supply, struct object_pack *pack)
{
    scoped_writer struct wire_writer header = {0};
    if (!read_part(supply, &pack->index, 0, NAMES_OFFSET, &header) ||
        memcmp(header.data, "\377tOc\0\0\0\2", 8) != 0)
        return false;
    memcpy(pack->ends, header.data + 8, sizeof pack->ends);
    for (size_t bucket = 0; bucket < BUCKETS; bucket++)
        pack->ends[bucket] = be32toh(pack->ends[bucket]);
    return true;
}

static bool read_bucket(const struct supply *supply, const struct object_pack *pack, size_t bucket,
                        struct wire_writer *names)
{
    uint64_t first = bucket ? pack->ends[bucket - 1] : 0, count = pack->ends[bucket] - first;
    return !pack->is_opaque && count <= BUCKET_LIMIT &&
           read_part(supply, &pack->index, NAMES_OFFSET + first * supply->hash_size,
                     count * supply->hash_size, names);
}

static struct item find_part(const struct supply *supply, const struct item *side, const char *stem,
                             const char *extension)
{
    scoped_free char *path = text_format("%s.%s", stem, extension);
    return git_file_find(supply->packs, side, path);
}

static bool has_pack(const struct supply *supply, const struct item *side, const char *stem)
{
    return S_ISREG(find_part(supply, side, stem, "pack").mode) &&
           S_ISREG(find_part(supply, side, stem, "idx").mode);
}

static void find_packs(const struct supply *supply, const struct item *side,
                       struct object_packs *found)
{
    const struct item *guest = &supply->guest_directory;
    const struct listing listing = list(supply, side, "objects/pack");
    for (size_t index = 0; index < listing.count; index++) {
        const char *name = listing_name(&listing, index), *dot = strrchr(name, '.');
        if (!text_equal(dot, ".idx"))
            continue;
        scoped_free char *stem = text_format("objects/pack/%.*s", (int)(dot - name), name);
        if (!has_pack(supply, side, stem) ||
            (side == guest ? found->count == GUEST_PACK_LIMIT : has_pack(supply, guest, stem)))
            continue;
        struct object_pack *pack = array_append(found->items, found->count);
        *pack = (struct object_pack){.stem = take_pointer(&stem),
                                     .index = listing.children[index].item};
        pack->is_opaque = !read_ends(supply, pack);
    }
}

static bool parse_loose(const struct supply *supply, size_t bucket, const char *name,
                        struct hash *hash)
{
    size_t length = 2 * (supply->hash_size - 1);
    *hash = (struct hash){{bucket}};
    if (strspn(name, "0123456789abcdef") != length || name[length])
        return false;
    for (size_t index = 0; index < length; index++) {
        int digit = name[index] <= '9' ? name[index] - '0' : name[index] - 'a' + 10;
        hash->bytes[1 + index / 2] |= index % 2 ? digit : digit << 4;
    }
    return true;
}

static struct hash hash_at(const struct supply *supply, const uint8_t *bytes)
{
    struct hash hash = {0};
    memcpy(hash.bytes, bytes, supply->hash_size);
    return hash;
}

static int by_bytes(const void *first, const void *second)
{
    return memcmp(first, second, sizeof(struct hash));
}

static void hold(struct supply *supply, struct hash hash)
{
    if (supply->held_count < BUCKET_LIMIT)
        *array_append(supply->held, supply->held_count) = hash;
}

static bool is_held(const struct supply *supply, const struct hash *hash)
{
    return supply->held_count > 0 &&
           bsearch(hash, supply->held, supply->held_count, sizeof *hash, by_bytes);
}

static void load_held(struct supply *supply, size_t bucket, const struct listing *loose)
{
    scoped_writer struct wire_writer names = {0};
    struct hash hash;
    supply->held_count = 0;
    for (size_t index = 0; index < loose->count; index++) {
        if (parse_loose(supply, bucket, listing_name(loose, index), &hash))
            hold(supply, hash);
    }
    for (size_t index = 0; index < supply->guest.count && supply->held_count < BUCKET_LIMIT;
         index++) {
        if (!read_bucket(supply, &supply->guest.items[index], bucket, &names))
            continue;
        for (size_t at = 0; at < names.size; at += supply->hash_size)
            hold(supply, hash_at(supply, names.data + at));
    }
    if (supply->held_count > 0)
        qsort(supply->held, supply->held_count, sizeof hash, by_bytes);
}

static void subtract_from_pack(const struct supply *supply, struct object_pack *pack, size_t bucket,
                               const struct listing *given_loose)
{
    scoped_writer struct wire_writer names = {0};
    pack->is_opaque = pack->lacking.size > LIST_LIMIT || !read_bucket(supply, pack, bucket, &names);
    for (size_t at = 0; !pack->is_opaque && at < names.size; at += supply->hash_size) {
        const struct hash hash = hash_at(supply, names.data + at);
        scoped_free char *name =
            is_held(supply, &hash) ? NULL : hex_encode(hash.bytes, supply->hash_size);
        if (name && !listing_find(given_loose, name + 2)) {
            git_put_line(&pack->lacking, "", name);
            pack->lacking_count++;
        }
    }
}

static void subtract(struct supply *supply, size_t bucket)
{
    scoped_free char *folder = text_format("objects/%02zx", bucket);
    const struct listing host = list(supply, &supply->host_directory, folder);
    const struct listing guest = list(supply, &supply->guest_directory, folder);
    bool loaded = supply->host.count > 0;
    if (loaded)
        load_held(supply, bucket, &guest);
    for (size_t index = 0; index < host.count; index++) {
        const char *name = listing_name(&host, index);
        struct hash hash;
        if (listing_find(&guest, name) || !parse_loose(supply, bucket, name, &hash))
            continue;
        if (!loaded)
            load_held(supply, bucket, &guest);
        loaded = true;
        scoped_free char *path = path_join(folder, name);
        if (!is_held(supply, &hash))
            text_list_add(&supply->loose, path);
    }
    for (size_t index = 0; index < supply->host.count; index++)
        subtract_from_pack(supply, &supply->host.items[index], bucket, &host);
}

void answer_lacking_objects(struct answering *answering)
{
    scoped(supply_clear) struct supply supply = {.packs = answering->packs};
    supply.host_directory = wire_get_item(&answering->question);
    supply.guest_directory = wire_get_item(&answering->question);
    supply.hash_size = wire_get_u8(&answering->question);
    find_packs(&supply, &supply.guest_directory, &supply.guest);
    find_packs(&supply, &supply.host_directory, &supply.host);
    for (size_t bucket = 0; bucket < BUCKETS; bucket++)
        subtract(&supply, bucket);

    for (size_t index = 0; index <= supply.loose.count; index++)
        wire_put_text(&answering->answer,
                      index < supply.loose.count ? supply.loose.items[index] : "");
    for (size_t index = 0; index < supply.host.count; index++) {
        const struct object_pack *pack = &supply.host.items[index];
        bool whole = pack->is_opaque || pack->lacking_count == pack->ends[BUCKETS - 1];
        if (!pack->is_opaque && pack->lacking_count == 0)
            continue;
        wire_put_text(&answering->answer, pack->stem);
        wire_put_bytes(&answering->answer, pack->lacking.data, whole ? 0 : pack->lacking.size);
    }
}
