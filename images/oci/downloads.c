#include "images/oci/downloads.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/param.h>
#include <time.h>
#include <unistd.h>

#include "images/oci/documents/digest.h"
#include "images/oci/registry/progress.h"

enum {
    THREAD_LIMIT = 4,
    REDRAW_NANOSECONDS = 100000000,
};

struct downloads {
    const struct depot *depot;
    struct registry *registry;
    const struct recipe *recipe;
    struct fetch_file files[RECIPE_LAYER_LIMIT];
    atomic_size_t next;
    struct error failure; /* written by whoever cancels the session */
};

bool downloads_check(const struct blob *blob, int fd, struct error *error)
{
    off_t size = lseek(fd, 0, SEEK_END);
    return digest_check_slice(blob->digest, (struct slice){fd, 0, size}, error) &&
           ((uint64_t)size == blob->size ||
            failure(error, "%s is not of the size that is stated for it", blob->digest));
}

static bool is_stored(const struct depot *depot, const struct blob *blob)
{
    scoped_free char *path = store_path(depot->runtime, SHELF_IMAGE_BLOBS, blob->digest);
    scoped_fd int fd = open(path, O_RDONLY | O_CLOEXEC);
    struct error damage;
    if (fd < 0 || downloads_check(blob, fd, &damage))
        return fd >= 0;
    if (damage.code == EBADMSG)
        unlink(path);
    return false;
}

static bool fill(struct registry *registry, const struct blob *blob, struct claim *claim,
                 struct fetch_file *file, struct error *error)
{
    file->fd = claim->fd;
    file->size = lseek(claim->fd, 0, SEEK_END);
    claim->keep = true;
    if (file->size < blob->size && !registry_download(registry, blob, file, NULL, error))
        return false;
    claim->keep = false;
    return downloads_check(blob, claim->fd, error);
}

static bool download(struct downloads *downloads, size_t index, struct error *error)
{
    const struct blob *blob = &downloads->recipe->layers[index];
    struct fetch_file *file = &downloads->files[index];
    scoped_claim struct claim claim = CLAIM_EMPTY;
    if (!is_stored(downloads->depot, blob) &&
        !depot_claim(downloads->depot, SHELF_IMAGE_BLOBS, blob->digest, &claim, error))
        return false;
    if (claim.fd < 0) {
        file->size = blob->size;
        return true;
    }
    bool resumed = lseek(claim.fd, 0, SEEK_END) > 0;
    bool filled = fill(downloads->registry, blob, &claim, file, error);
    /* What an earlier pull left may be at fault, as after a power cut. */
    if (!filled && resumed && error->code == EBADMSG && ftruncate(claim.fd, 0) == 0)
        filled = fill(downloads->registry, blob, &claim, file, error);
    return filled && claim_publish(&claim, error);
}

static void *work(void *context)
{
    struct downloads *downloads = context;
    atomic_bool *cancelled = &downloads->registry->session.cancelled;
    for (size_t index;
         !*cancelled && (index = downloads->next++) < downloads->recipe->layer_count;) {
        struct error error;
        if (!download(downloads, index, &error) && !atomic_exchange(cancelled, true)) {
            downloads->failure = error;
            error_prefix(&downloads->failure, "layer %zu", index + 1);
        }
    }
    return NULL;
}

static void await_thread(const struct downloads *downloads, pthread_t thread)
{
    while (pthread_tryjoin_np(thread, NULL) == EBUSY) {
        uint64_t done = 0;
        uint64_t total = 0;
        for (size_t index = 0; index < downloads->recipe->layer_count; index++) {
            done += downloads->files[index].size;
            total += downloads->recipe->layers[index].size;
        }
        progress_show("downloading", done, total);
        nanosleep(&(struct timespec){.tv_nsec = REDRAW_NANOSECONDS}, NULL);
    }
}

bool downloads_complete(const struct depot *depot, struct registry *registry,
                        const struct recipe *recipe, struct error *error)
{
    struct downloads downloads = {.depot = depot, .registry = registry, .recipe = recipe};
    pthread_t threads[THREAD_LIMIT];
    size_t count = 0;
    while (count < MIN(recipe->layer_count, THREAD_LIMIT) &&
           pthread_create(&threads[count], NULL, work, &downloads) == 0)
        count++;
    if (count == 0)
        work(&downloads);
    for (size_t index = 0; index < count; index++)
        await_thread(&downloads, threads[index]);
    progress_erase();
    if (registry->session.cancelled)
        *error = downloads.failure;
    return !registry->session.cancelled;
}
