/* The layout is in git's manual, gitformat-index(5). Its integers are big-endian. */
#include "vmm/shared/packs/git_index.h"

#include "vmm/base/cleanup.h"
#include "vmm/base/hex.h"

#include <endian.h>
#include <sha1.h>
#include <sha2.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>

enum {
    HEADER_SIZE = 12,
    COUNT_OFFSET = 8,
    MODE_OFFSET = 24, /* these four in an entry */
    USER_OFFSET = 28,
    GROUP_OFFSET = 32,
    HASH_OFFSET = 40,
    EXTENSION_HEADER_SIZE = 8,

    LENGTH_MASK = 0xfff,
    STAGE_SHIFT = 12,
    EXTENDED = 1 << 14,
    COMPRESSED_VERSION = 4,
};

static uint32_t load_u32(const uint8_t *at)
{
    uint32_t value;
    memcpy(&value, at, sizeof value);
    return be32toh(value);
}

static void store_u32(uint8_t *at, uint32_t value)
{
    memcpy(at, &(uint32_t){htobe32(value)}, sizeof value);
}

/* How much of the last path does not begin this one. Stops early at what no path could be. */
static size_t get_stripped(struct wire_reader *reader)
{
    uint8_t byte = wire_get_u8(reader);
    size_t value = byte & 127;
    while (byte & 128 && value < PATH_MAX) {
        byte = wire_get_u8(reader);
        value = (value + 1) << 7 | (byte & 127);
    }
    return value;
}

static size_t padded(size_t entry_size)
{
    return (entry_size + 7) & ~(size_t)7;
}

bool git_index_next(struct git_index_cursor *cursor, struct git_index_record *record)
{
    const uint8_t *entry = cursor->bytes + cursor->position;
    size_t room = cursor->size - cursor->hash_size - cursor->position;
    size_t fixed = HASH_OFFSET + cursor->hash_size;
    if (cursor->passed == cursor->count || room < fixed)
        return false;

    struct wire_reader rest = wire_reader_of(entry + fixed, room - fixed);
    uint32_t flags = __builtin_bswap16(wire_get_u16(&rest));
    if (flags & EXTENDED)
        flags |= (uint32_t)__builtin_bswap16(wire_get_u16(&rest)) << 16;
    bool compressed = cursor->version == COMPRESSED_VERSION;
    size_t stripped = compressed ? get_stripped(&rest) : cursor->path_length;
    if (rest.failed || stripped > cursor->path_length)
        return false;

    size_t kept = cursor->path_length - stripped;
    size_t added = strnlen((const char *)rest.data, rest.size);
    size_t size = rest.data - entry + added + 1;
    size = compressed ? size : padded(size);
    if (size > room || kept + added >= PATH_MAX ||
        (flags & LENGTH_MASK) != MIN(kept + added, LENGTH_MASK))
        return false;
    memcpy(cursor->path + kept, rest.data, added + 1);
    cursor->path_length = kept + added;

    *record = (struct git_index_record){
        .path = cursor->path,
        .mode = load_u32(entry + MODE_OFFSET),
        .hash = entry + HASH_OFFSET,
        .stage = flags >> STAGE_SHIFT & 3,
        .flags = flags & ~(uint32_t)(LENGTH_MASK | 3 << STAGE_SHIFT | EXTENDED),
        .offset = cursor->position,
    };
    cursor->position += size;
    cursor->passed++;
    return true;
}

struct extension {
    const uint8_t *start; /* of its name, which its size and its body follow */
    struct wire_reader body;
};

/* Moves `*position` past it. False at the checksum, or short of it if one is malformed. */
static bool next_extension(const struct git_index_cursor *cursor, size_t *position,
                           struct extension *extension)
{
    const uint8_t *start = cursor->bytes + *position;
    size_t room = cursor->size - cursor->hash_size - *position;
    if (room < EXTENSION_HEADER_SIZE || start[0] < 'A' ||
        load_u32(start + 4) > room - EXTENSION_HEADER_SIZE)
        return false;
    *extension = (struct extension){
        start, wire_reader_of(start + EXTENSION_HEADER_SIZE, load_u32(start + 4))};
    *position += EXTENSION_HEADER_SIZE + extension->body.size;
    return true;
}

static bool is_named(const struct extension *extension, const char *name)
{
    return memcmp(extension->start, name, 4) == 0;
}

static bool is_local(const struct extension *extension)
{
    return is_named(extension, "link") || is_named(extension, "UNTR") ||
           is_named(extension, "FSMN");
}

static bool start_with_hash(struct git_index_cursor *cursor, size_t hash_size)
{
    if (cursor->size < HEADER_SIZE + hash_size)
        return false;
    cursor->hash_size = hash_size;
    struct git_index_cursor ahead = *cursor;
    struct git_index_record record;
    while (git_index_next(&ahead, &record))
        continue;
    if (ahead.passed != ahead.count)
        return false;

    cursor->extensions = ahead.position;
    cursor->is_flat = true;
    cursor->shared_name[0] = '\0';
    for (struct extension extension; next_extension(cursor, &ahead.position, &extension);) {
        cursor->is_flat &= !is_local(&extension);
        if (!is_named(&extension, "link"))
            continue;
        if (extension.body.size < hash_size)
            return false;
        scoped_free char *digits = hex_encode(extension.body.data, hash_size);
        if (digits[strspn(digits, "0")])
            snprintf(cursor->shared_name, sizeof cursor->shared_name, "sharedindex.%s", digits);
    }
    return ahead.position == cursor->size - hash_size;
}

bool git_index_start(struct git_index_cursor *cursor, const void *bytes, size_t size)
{
    if (size < HEADER_SIZE || memcmp(bytes, "DIRC", 4) != 0)
        return false;
    *cursor = (struct git_index_cursor){.bytes = bytes, .size = size, .position = HEADER_SIZE};
    cursor->version = load_u32(cursor->bytes + 4);
    cursor->count = load_u32(cursor->bytes + COUNT_OFFSET);
    /* The file does not name its hash, but the lengths in it add up with only one. */
    return cursor->version >= 2 && cursor->version <= COMPRESSED_VERSION &&
           (start_with_hash(cursor, SHA1_DIGEST_LENGTH) ||
            start_with_hash(cursor, SHA256_DIGEST_LENGTH));
}

void git_index_hash(const uint8_t *bytes, size_t size, size_t hash_size, uint8_t *hash)
{
    if (hash_size == SHA1_DIGEST_LENGTH) {
        SHA1_CTX context;
        SHA1Init(&context);
        SHA1Update(&context, bytes, size);
        SHA1Final(hash, &context);
    } else {
        SHA2_CTX context;
        SHA256Init(&context);
        SHA256Update(&context, bytes, size);
        SHA256Final(hash, &context);
    }
}

static void write_checksum(uint8_t *bytes, size_t size, size_t hash_size)
{
    git_index_hash(bytes, size - hash_size, hash_size, bytes + size - hash_size);
}

bool git_index_give_away(uint8_t *bytes, size_t size, uint32_t user, uint32_t group)
{
    struct git_index_cursor cursor;
    if (!git_index_start(&cursor, bytes, size))
        return false;
    /* index.skipHash leaves zeros, which `git fsck` rejects before 2.40. */
    static const uint8_t skipped[SHA256_DIGEST_LENGTH];
    bool needs_checksum = memcmp(bytes + size - cursor.hash_size, skipped, cursor.hash_size) == 0;
    for (struct git_index_record record; git_index_next(&cursor, &record);) {
        uint8_t *entry = bytes + record.offset;
        needs_checksum |=
            load_u32(entry + USER_OFFSET) != user || load_u32(entry + GROUP_OFFSET) != group;
        store_u32(entry + USER_OFFSET, user);
        store_u32(entry + GROUP_OFFSET, group);
    }
    if (needs_checksum)
        write_checksum(bytes, size, cursor.hash_size);
    return true;
}

static int compare_places(const struct git_index_record *first,
                          const struct git_index_record *second)
{
    return strcmp(first->path, second->path) ?: (int)first->stage - (int)second->stage;
}

bool git_index_same_staged(const void *first, size_t first_size, const void *second,
                           size_t second_size)
{
    struct git_index_cursor left, right;
    if (!git_index_start(&left, first, first_size) ||
        !git_index_start(&right, second, second_size) || left.shared_name[0] ||
        right.shared_name[0] || left.count != right.count || left.hash_size != right.hash_size)
        return false;
    for (struct git_index_record one, other;
         git_index_next(&left, &one) && git_index_next(&right, &other);) {
        if (compare_places(&one, &other) != 0 || one.mode != other.mode ||
            memcmp(one.hash, other.hash, left.hash_size) != 0 ||
            (one.flags ^ other.flags) & GIT_INDEX_INTENDED)
            return false;
    }
    return true;
}

/* What a split index does to an entry of the shared one. */
enum fate {
    DELETED = 1,
    REPLACED = 2,
};

/* An EWAH bitmap: each marker gives a run of equal words, and counts the literal ones after it. */
static void get_fates(struct wire_reader *reader, enum fate fate, uint8_t *fates, uint64_t count)
{
    wire_get_u32(reader);
    uint32_t words = __builtin_bswap32(wire_get_u32(reader));
    for (uint64_t at = 0, literals = 0; words > 0 && !reader->failed; words--) {
        uint64_t word = __builtin_bswap64(wire_get_u64(reader));
        uint64_t length = literals ? 64 : 64 * (word >> 1 & UINT32_MAX);
        for (uint64_t bit = 0; bit < length && at < count; bit++)
            fates[at++] |= word >> (literals ? bit : 0) & 1 ? fate : 0;
        literals = literals ? literals - 1 : word >> 33;
    }
    wire_get_u32(reader);
}

struct flattening {
    struct wire_writer *flat;
    size_t hash_size;
    bool compressed;
    uint32_t count;
    char last_path[PATH_MAX];
};

/* `record` is from the index `bytes`. */
static void put_entry(struct flattening *output, const uint8_t *bytes,
                      const struct git_index_record *record)
{
    struct wire_writer *flat = output->flat;
    size_t start = flat->size, length = strlen(record->path), kept = 0;
    uint16_t extended = record->flags >> 16;
    wire_put_raw(flat, bytes + record->offset, HASH_OFFSET + output->hash_size);
    wire_put_u16(flat, __builtin_bswap16(record->flags | record->stage << STAGE_SHIFT |
                                         (extended ? EXTENDED : 0) | MIN(length, LENGTH_MASK)));
    if (extended)
        wire_put_u16(flat, __builtin_bswap16(extended));
    if (output->compressed) {
        while (kept < length && record->path[kept] == output->last_path[kept])
            kept++;
        size_t stripped = strlen(output->last_path) - kept;
        if (stripped > 127)
            wire_put_u8(flat, 128 | ((stripped >> 7) - 1));
        wire_put_u8(flat, stripped & 127);
        memcpy(output->last_path, record->path, length + 1);
    }
    wire_put_raw(flat, record->path + kept, length - kept + 1);
    if (!output->compressed)
        wire_put_raw(flat, &(uint64_t){0}, padded(flat->size - start) - (flat->size - start));
    output->count++;
}

/* A split index starts with the replacements, which have no names. Its own entries follow. */
static bool put_entries(struct flattening *output, const struct git_index_cursor *index,
                        struct git_index_cursor *shared, const uint8_t *fates)
{
    struct git_index_cursor replacements = *index, additions = *index;
    struct git_index_record added, old;
    bool has_added;
    while ((has_added = git_index_next(&additions, &added)) && !added.path[0])
        continue;

    /* Paths that are out of order could make it far larger. */
    size_t limit = 2 * (index->size + shared->size);
    bool has_old = shared->count > 0 && git_index_next(shared, &old);
    while ((has_added || has_old) && output->flat->size < limit) {
        int order = !has_old ? -1 : !has_added ? 1 : compare_places(&added, &old);
        if (order < 0) {
            put_entry(output, index->bytes, &added);
            has_added = git_index_next(&additions, &added);
            continue;
        }
        uint8_t fate = *fates++;
        if (fate & REPLACED && (!git_index_next(&replacements, &old) || old.path[0]))
            return false;
        old.path = shared->path;
        if (order > 0 && !(fate & DELETED))
            put_entry(output, fate & REPLACED ? index->bytes : shared->bytes, &old);
        has_old = git_index_next(shared, &old);
    }
    return !has_added && !has_old;
}

bool git_index_flatten(const struct git_index_cursor *index, const struct git_index_cursor *shared,
                       struct wire_writer *flat)
{
    if (index->shared_name[0] && (!shared || shared->hash_size != index->hash_size))
        return false;
    struct git_index_cursor base = index->shared_name[0] ? *shared : (struct git_index_cursor){0};
    scoped_free uint8_t *fates = allocate((size_t)base.count + 1, 1);
    scoped_writer struct wire_writer kept = {0};
    struct extension extension;
    for (size_t position = index->extensions; next_extension(index, &position, &extension);) {
        struct wire_reader *body = &extension.body;
        if (is_named(&extension, "link") && body->size > index->hash_size) {
            *body = wire_reader_of(body->data + index->hash_size, body->size - index->hash_size);
            get_fates(body, DELETED, fates, base.count);
            get_fates(body, REPLACED, fates, base.count);
            if (!wire_finished(body))
                return false;
            break;
        }
    }
    /* The last two hold positions in the file. */
    for (size_t position = index->extensions; next_extension(index, &position, &extension);) {
        if (!is_local(&extension) && !is_named(&extension, "EOIE") && !is_named(&extension, "IEOT"))
            wire_put_raw(&kept, extension.start, EXTENSION_HEADER_SIZE + extension.body.size);
    }

    uint32_t version = MAX(index->version, base.version);
    struct flattening output = {
        .flat = flat, .hash_size = index->hash_size, .compressed = version == COMPRESSED_VERSION};
    wire_put_raw(flat, index->bytes, HEADER_SIZE);
    if (!put_entries(&output, index, &base, fates))
        return false;
    store_u32(flat->data + 4, version);
    store_u32(flat->data + COUNT_OFFSET, output.count);
    wire_put_raw(flat, kept.data, kept.size);
    wire_extend(flat, index->hash_size);
    write_checksum(flat->data, flat->size, index->hash_size);
    return true;
}
