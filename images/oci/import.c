#include "images/oci/import.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "images/oci/bundle.h"
#include "images/oci/directory.h"
#include "images/oci/flatten.h"
#include "vmm/base/files.h"

/* Cuts off and returns what follows the longest part of `path`, up to a colon, that exists. */
static const char *take_tag(char *path)
{
    if (files_exist(path))
        return NULL;
    for (size_t index = strlen(path); index-- > 0;) {
        if (path[index] != ':')
            continue;
        path[index] = '\0';
        if (files_exist(path) || text_equal(path, "-"))
            return path + index + 1;
        path[index] = ':';
    }
    return NULL;
}

static int open_input(const char *path, struct stat *status, struct error *error)
{
    scoped_fd int input =
        text_equal(path, "-") ? dup(STDIN_FILENO) : open(path, O_RDONLY | O_CLOEXEC);
    if (input < 0 || fstat(input, status) < 0) {
        error_set_errno(error, "cannot open it");
        error_append(error, "; name a directory or a tar archive");
        return -1;
    }
    if (isatty(input)) {
        error_set(error, "it is a terminal; name a directory or a tar archive");
        return -1;
    }
    return take_fd(&input);
}

/*
 * What an archive holds is known only once it has been read, and a pipe can be read only once. So
 * it is read as a root filesystem; if it then proves to hold images, that tree serves as its index.
 */
static char *flatten_source(const struct depot *depot, const char *path, const char *tag,
                            const struct image_name *name, struct error *error)
{
    struct stat status;
    scoped_fd int input = open_input(path, &status, error);
    scoped_free char *scratch = store_invent_identifier();
    scoped_claim struct claim claim = CLAIM_EMPTY;
    if (input < 0 || !depot_claim(depot, SHELF_IMAGE_ROOTS, scratch, &claim, error))
        return NULL;
    bool directory = S_ISDIR(status.st_mode);
    bool is_whole_file = S_ISREG(status.st_mode) && lseek(input, 0, SEEK_CUR) == 0;
    const struct slice source = {input, 0, is_whole_file ? (uint64_t)status.st_size : SLICE_STREAM};
    scoped_builder struct builder builder = BUILDER_CLOSED;
    if (!builder_start(&builder, depot, claim.fd, error) ||
        (!directory && !builder_add(&builder, source, NULL, error)))
        return NULL;
    scoped_bundle struct bundle bundle = {.directory = directory ? path : NULL,
                                          .archive = &builder};
    if (bundle_holds_images(&bundle))
        return bundle_flatten(&bundle, depot, tag, name, error);
    if (tag) {
        error_set(error, "it is a root filesystem, and has no tags; leave out :%s", tag);
        return NULL;
    }
    if (directory && !directory_send(&builder, path, error))
        return NULL;
    if (builder.is_empty) {
        error_set(error, "it is empty; name a root filesystem or a saved image");
        return NULL;
    }
    return flatten_tree(&builder, &claim, error);
}

bool import_image(const struct depot *depot, const char *source, const struct image_name *name,
                  struct error *error)
{
    if (name->pinned)
        return failure(error, "only a pulled image is named by a digest; give a tag instead");
    scoped_free char *path = text_copy(source);
    const char *tag = take_tag(path);
    scoped_free char *id = flatten_source(depot, path, tag, name, error);
    return (id && depot_set_name(depot, name, id, NULL, &(struct text_list){0}, error)) ||
           failure_within(error, "cannot import %s", source);
}
