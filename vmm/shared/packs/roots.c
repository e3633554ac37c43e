#include "vmm/shared/packs/roots.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>

#include "vmm/base/io.h"
#include "vmm/shared/packs/holdings.h"

#define MAGIC "CORDONBS"

enum {
    VERSION = 1
};

struct stored_roots {
    char magic[sizeof MAGIC - 1];
    uint64_t version;
    struct digest digest;
    struct roots roots;
};

_Static_assert(sizeof(struct item) == 72 && sizeof(struct stored_roots) == 656, "stored as it is");

bool roots_read(struct packs *packs, const char *name, struct roots *roots, struct error *error)
{
    scoped_fd int fd = openat(packs_directory(packs), name, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return failure_errno(error, "cannot open the record of the branch's base");

    struct stored_roots stored = {0};
    bool whole = io_read_at(fd, &stored, sizeof stored, 0, error);
    bool ours = memcmp(stored.magic, MAGIC, sizeof stored.magic) == 0;
    if (ours && stored.version > VERSION)
        return failure(error, "the branch's base is newer than this Cordon; upgrade Cordon");
    if (!whole || !ours ||
        !digest_equal(stored.digest, digest_of_bytes(&stored.roots, sizeof stored.roots)))
        return failure(error, "the record of the branch's base is damaged; roll the sandbox back");
    *roots = stored.roots;
    return true;
}

bool roots_write(struct packs *packs, const struct roots *roots, enum durability durability,
                 struct error *error)
{
    return roots_write_as(packs, FILE_BASE, roots, durability, error);
}

bool roots_write_as(struct packs *packs, const char *name, const struct roots *roots,
                    enum durability durability, struct error *error)
{
    struct stored_roots stored = {
        .version = VERSION, .digest = digest_of_bytes(roots, sizeof *roots), .roots = *roots};
    memcpy(stored.magic, MAGIC, sizeof stored.magic);
    scoped_free char *path = text_format("/proc/self/fd/%d/%s", packs_directory(packs), name);
    if ((durability == DURABILITY_PROCESS || pack_sync_all(packs, error)) &&
        files_replace(path, &stored, sizeof stored, durability, error))
        return true;
    errno = error->code;
    return failure_errno(error, "cannot record the branch's base in the state directory");
}

void roots_conclude_delivery(struct roots *roots, bool carried_out)
{
    if (carried_out) {
        roots->base = roots->next_base;
        roots->shown = roots->next_shown;
        if (digest_equal(roots->host.digest, roots->next_host))
            roots->flags &= ~(ROOTS_BEHIND | ROOTS_BLOCKED | ROOTS_TOLD);
    }
    roots->delivery = 0;
    roots->next_base = roots->next_shown = (struct item){0};
    roots->next_host = (struct digest){0};
}

void roots_conclude_apply(struct roots *roots)
{
    roots->base = roots->applying;
    /* Merging a pin from before the apply would take its changes back in the guest. */
    roots->applying = roots->host = (struct item){0};
    roots->flags &= ~(ROOTS_BEHIND | ROOTS_BLOCKED);
}

bool roots_own_file(const char *name)
{
    uint64_t pack;
    return text_equal(name, FILE_BASE) || pack_name_parse(name, &pack);
}
