#include "vmm/sandbox/template.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <sys/file.h>

#include "vmm/base/files.h"
#include "vmm/base/units.h"
#include "vmm/machine/probe.h"
#include "vmm/sandbox/instance.h"
#include "vmm/sandbox/live.h"
#include "vmm/sandbox/objects.h"
#include "vmm/snapshot/checksum.h"

static char *family_name(const struct runtime *runtime, const struct shape *shape)
{
    /* An image's name may be long, and hold slashes. */
    uint64_t image = checksum_bytes(shape->image, strlen(shape->image), 0);
    return text_format("%016" PRIx64 "-%u-%" PRIu64 "M-%" PRIu64 "M-%s-", image, shape->cpus,
                       shape->memory / MEBIBYTE, shape->disk / MEBIBYTE,
                       accelerator_name(runtime->accelerator));
}

/* The family's name, then a digest of all that would make a template of it stale. */
static char *template_name(const struct runtime *runtime, const struct shape *shape,
                           struct error *error)
{
    scoped_writer struct wire_writer description = {0};
    if (!objects_describe(runtime, shape, &description, error))
        return NULL;
    probe_describe_processor(&description);
    scoped_free char *family = family_name(runtime, shape);
    return text_format("%s%016" PRIx64, family,
                       checksum_bytes(description.data, description.size, 0));
}

static void remove_template(struct runtime *runtime, const char *path)
{
    scoped_entry struct entry entry = ENTRY_EMPTY;
    struct error already_gone;
    if (entry_lock(&entry, path, LOCK_EX, &already_gone))
        entry_withdraw(&entry, runtime, &already_gone);
}

static void remove_family(struct runtime *runtime, const char *shelf, const struct shape *shape)
{
    scoped_free char *family = family_name(runtime, shape);
    scoped_text_list struct text_list names = {0};
    struct error ignored;
    files_list(shelf, &names, &ignored);
    for (size_t index = 0; index < names.count; index++) {
        scoped_free char *path = store_path(runtime, SHELF_TEMPLATES, names.items[index]);
        if (text_starts_with(names.items[index], family))
            remove_template(runtime, path);
    }
}

static bool boot_and_save(struct sandbox *booted, struct error *error)
{
    if (!entry_stage(&booted->entry, booted->runtime, error) ||
        !objects_provide(booted->runtime, &booted->specification.shape, &booted->entry, error) ||
        !instance_boot_bare(booted, error))
        return false;
    booted->guest_stream = instance_connect_guest(booted, error);
    if (booted->guest_stream < 0 || !guest_ping(booted->guest_stream, error)) {
        instance_explain(booted, error);
        return failure_within(error, "the image %s did not boot",
                              booted->specification.shape.image);
    }
    close_fd(&booted->guest_stream);
    if (!control_call(booted->lifeline, CONTROL_SAVE_AND_HOLD, NULL, NULL, error))
        return false;
    instance_stop(booted);
    return live_adopt_remains(&booted->entry, error);
}

static bool build(struct runtime *runtime, const struct shape *shape, const char *name,
                  struct error *error)
{
    scoped_sandbox struct sandbox booted = SANDBOX_CLOSED;
    booted.runtime = runtime;
    booted.accelerator = runtime->accelerator;
    booted.name = text_copy("template");
    booted.transient = true;
    booted.specification.shape = *shape;
    booted.specification.shape.image = text_copy(shape->image);
    scoped_entry struct entry saved = ENTRY_EMPTY;
    return boot_and_save(&booted, error) && entry_stage(&saved, runtime, error) &&
           entry_link_machine(&saved, booted.entry.path, error) && entry_sync(&saved, error) &&
           entry_publish(&saved, runtime, SHELF_TEMPLATES, name, error);
}

bool template_open(struct entry *template, struct runtime *runtime, const struct shape *shape,
                   bool *built, struct error *error)
{
    scoped_free char *name = template_name(runtime, shape, error);
    if (!name)
        return false;
    scoped_free char *path = store_path(runtime, SHELF_TEMPLATES, name);
    *built = false;
    if (entry_lock(template, path, LOCK_SH, error))
        return true;

    /* The shelf's own lock makes concurrent first uses wait for one boot. */
    scoped_free char *shelf = store_path(runtime, SHELF_TEMPLATES, NULL);
    scoped_entry struct entry builder = ENTRY_EMPTY;
    if (!files_make_directories(shelf, error) || !entry_lock(&builder, shelf, LOCK_EX, error))
        return false;
    if (!files_exist(path)) {
        remove_family(runtime, shelf, shape);
        if (!build(runtime, shape, name, error))
            return false;
        *built = true;
    }
    return entry_lock(template, path, LOCK_SH, error);
}

void template_discard(struct entry *template, struct runtime *runtime)
{
    scoped_free char *path = text_copy(template->path);
    entry_release(template);
    remove_template(runtime, path);
}
