#include "vmm/sandbox/images.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "vmm/base/process.h"
#include "vmm/guest/image_defaults.h"
#include "vmm/monitor/control.h"
#include "vmm/sandbox/document.h"

static char *built_in_path(const struct runtime *runtime, const char *name)
{
    return text_format("%s/images/%s.erofs", runtime->locations.resources, name);
}

bool images_is_built_in(const struct runtime *runtime, const char *name)
{
    /* If the installation has lost these two, a stranger's image must not take their place. */
    if (text_equal(name, "base") || text_equal(name, "tiny"))
        return true;
    scoped_free char *path = built_in_path(runtime, name);
    struct error invalid;
    return store_check_name(name, &invalid) && files_exist(path);
}

char *images_record_path(const struct runtime *runtime, const struct image_name *name)
{
    scoped_free char *flat = text_format("%s.json", name->text);
    for (char *slash = flat; (slash = strchr(slash, '/'));)
        *slash = '+';
    return store_path(runtime, SHELF_IMAGE_NAMES, flat);
}

char *images_find(const struct runtime *runtime, const char *name, struct error *error)
{
    if (images_is_built_in(runtime, name))
        return built_in_path(runtime, name);
    scoped_image_name struct image_name parsed = {0};
    if (!image_name_parse(name, &parsed, error))
        return NULL;
    scoped_free char *record_path = images_record_path(runtime, &parsed);
    scoped_json json_t *record = document_read(record_path, IMAGE_RECORD_FORMAT, error);
    if (!record && error->code != ENOENT) {
        error_append(error, "; pull or import the image again");
        return NULL;
    }
    const char *root = json_string_value(json_object_get(record, "id")) ?: "";
    scoped_free char *path = store_path(runtime, SHELF_IMAGE_ROOTS, root);
    if (image_is_digest(root) && files_exist(path))
        return take_pointer(&path);
    error_set(error,
              "there is no image named '%s'; use base or tiny, or run `cordon image pull %s`", name,
              name);
    error->code = ENOENT;
    return NULL;
}

/* Passes its notices on, and puts the reason for any failure in `error`. Closes `fd`. */
static void follow_pull(const struct runtime *runtime, int fd, struct error *error)
{
    FILE *lines = fdopen(fd, "r");
    if (!lines)
        abort(); /* only for want of memory */
    scoped_free char *line = NULL;
    for (size_t capacity = 0; getline(&line, &capacity, lines) > 1;) {
        line[strcspn(line, "\n")] = '\0';
        if (line[0] == IMAGE_PULL_FAILURE)
            error_set(error, "%s", line + 1);
        else
            runtime_notify(runtime, "%s", line + 1);
    }
    fclose(lines);
}

/* cordon-image does it, as we must not load libcurl. */
static bool pull(const struct runtime *runtime, const char *name, struct error *error)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return failure_errno(error, "cannot create a pipe");
    scoped_fd int reports = ends[0];
    scoped_free char *program = text_format("%s/cordon-image", runtime->locations.resources);
    const struct process_options options = {
        .arguments = (const char *[]){program, "image", "provide", "--", name, NULL},
        /* A terminal gets a progress bar. Anything else may be a log with a format of its own. */
        .streams = {-1, ends[1], isatty(STDERR_FILENO) ? STDERR_FILENO : -1},
    };
    pid_t child = process_spawn(&options, error);
    close(ends[1]);
    if (child < 0)
        return false;
    error_set(error, "pulling %s was cut short; try `cordon image pull %s`", name, name);
    follow_pull(runtime, take_fd(&reports), error);
    return process_wait(child) == 0;
}

bool images_provide(const struct runtime *runtime, const char *name, struct error *error)
{
    scoped_free char *path = images_find(runtime, name, error);
    return path || (error->code == ENOENT && pull(runtime, name, error));
}

bool images_complete_command(const struct entry *machine, const char *entrypoint,
                             struct text_list *arguments, struct error *error)
{
    scoped_free char *path = entry_file(machine, FILE_IMAGE);
    scoped_image_defaults struct image_defaults image = {0};
    if (!entrypoint && !image_defaults_read(path, &image, error))
        return false;
    struct text_list complete = {0};
    if (entrypoint && entrypoint[0])
        text_list_add(&complete, entrypoint);
    text_list_extend(&complete, &image.entrypoint);
    text_list_extend(&complete, arguments->count > 0 ? arguments : &image.command);
    text_list_clear(arguments);
    *arguments = complete;
    return complete.count > 0 ||
           failure(
               error,
               "the image has no command of its own; usage: cordon run [OPTIONS] -- COMMAND...");
}
