#include "vmm/host/review/git/lfs.h"

#include <sha2.h>
#include <string.h>
#include <sys/param.h>

#include "vmm/base/hex.h"
#include "vmm/base/path.h"
#include "vmm/host/reader/reader.h"
#include "vmm/host/review/git/git_refs.h"

bool lfs_parse(struct packs *packs, const void *bytes, size_t size, struct lfs_pointer *pointer)
{
    static const char start[] = "version https://";
    if (size < strlen(start) || size >= LFS_POINTER_LIMIT ||
        memcmp(bytes, start, strlen(start)) != 0)
        return false;
    scoped_writer struct wire_writer question = {0};
    wire_put_raw(&question, bytes, size);
    struct wire_reader answer = reader_ask(packs, ASK_LFS_POINTER, &question, LFS_POINTER_LIMIT);
    if (!wire_get_u8(&answer))
        return false;
    const char *hash = wire_get_text(&answer);
    *pointer = (struct lfs_pointer){.size = wire_get_u64(&answer)};
    if (!reader_accept(packs, wire_finished(&answer) && git_is_name(hash) &&
                                  strlen(hash) == sizeof pointer->hash - 1))
        return false;
    memcpy(pointer->hash, hash, sizeof pointer->hash);
    return true;
}

char *lfs_object_path(const struct lfs_pointer *pointer)
{
    return text_format("objects/%.2s/%.2s/%s", pointer->hash, pointer->hash + 2, pointer->hash);
}

static bool has_hash(struct blocks *blocks, const char *expected)
{
    static const uint8_t zeros[4096];
    SHA2_CTX context;
    SHA256Init(&context);
    for (uint64_t done = 0; done < blocks->size; done += blocks->block.size) {
        if (!blocks_next(blocks))
            return false;
        for (uint64_t end = blocks->block.size ? blocks->offset : blocks->size; done < end;) {
            size_t size = MIN(sizeof zeros, end - done);
            SHA256Update(&context, zeros, size);
            done += size;
        }
        SHA256Update(&context, blocks->block.data, blocks->block.size);
    }
    uint8_t hash[SHA256_DIGEST_LENGTH];
    SHA256Final(hash, &context);
    scoped_free char *found = hex_encode(hash, sizeof hash);
    return text_equal(found, expected);
}

bool lfs_find_in(struct packs *packs, const struct item *git_directory,
                 const struct lfs_pointer *pointer, struct item *object)
{
    scoped_free char *name = lfs_object_path(pointer);
    scoped_free char *path = path_join("lfs", name);
    scoped_blocks struct blocks blocks = {0};
    struct error unreadable;
    *object = git_file_find(packs, git_directory, path);
    return S_ISREG(object->mode) && object->size == pointer->size &&
           object->size <= LFS_SIZE_LIMIT && packs_blocks(packs, object, &blocks, &unreadable) &&
           has_hash(&blocks, pointer->hash);
}
