#include "vmm/host/launch/template.h"

#include <inttypes.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "vmm/base/checksum.h"
#include "vmm/base/files.h"
#include "vmm/base/units.h"
#include "vmm/host/launch/launching.h"
#include "vmm/host/launch/rehearsal.h"
#include "vmm/host/sandbox/instance.h"
#include "vmm/host/sandbox/objects.h"
#include "vmm/host/store/live.h"
#include "vmm/shared/kvm/probe.h"
#include "vmm/shared/packs/roots.h"

static char *family_name(const struct runtime *runtime, const struct shape *shape)
{
    /* An image's name may be long, and hold slashes. */
    uint64_t image = checksum_bytes(shape->image, strlen(shape->image), 0);
    const char *baseline = cpu_baseline_hides_features(shape->cpu_baseline)
                               ? cpu_baseline_name(shape->cpu_baseline)
                               : "";
    return text_format("%016" PRIx64 "-%u%s-%" PRIu64 "M-%" PRIu64 "M-%s-", image, shape->cpus,
                       baseline, shape->memory / MEBIBYTE, shape->disk / MEBIBYTE,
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
        scoped_free char *path = text_format("%s/%s", shelf, names.items[index]);
        if (text_starts_with(names.items[index], family))
            remove_template(runtime, path);
    }
}

bool template_provide(const struct runtime *runtime, const struct shape *shape,
                      const struct entry *setup, const struct entry *entry, struct error *error)
{
    return setup->path ? entry_link_disks(entry, setup->path, error)
                       : objects_provide(runtime, shape, entry, error);
}

bool template_save(struct sandbox *sandbox, struct entry *saved, struct error *error)
{
    close_fd(&sandbox->guest_stream);
    if (!control_call(sandbox->lifeline, CONTROL_SAVE_AND_HOLD, NULL, NULL, error))
        return false;
    instance_stop(sandbox);
    return live_adopt_remains(&sandbox->entry, error) &&
           entry_stage(saved, sandbox->runtime, error) &&
           entry_link_machine(saved, sandbox->entry.path, error);
}

/* Each clone brings a base of its own. */
static bool remove_stand_in(const struct entry *entry, struct error *error)
{
    scoped_text_list struct text_list names = {0};
    if (!files_list(entry->path, &names, error))
        return false;
    for (size_t index = 0; index < names.count; index++) {
        scoped_free char *path = entry_file(entry, names.items[index]);
        if (roots_own_file(names.items[index]) && unlink(path) < 0)
            return failure_errno(error, "cannot remove %s", path);
    }
    return true;
}

static bool boot(struct sandbox *booted, const struct entry *setup, struct error *error)
{
    const struct shape *shape = &booted->specification.shape;
    scoped(shares_clear) struct shares shares = {0};
    if (!entry_stage(&booted->entry, booted->runtime, error) ||
        !template_provide(booted->runtime, shape, setup, &booted->entry, error) ||
        !rehearsal_plan_shares(booted, &shares, error) ||
        !launching_boot_bare(booted, &shares, error))
        return false;
    booted->guest_stream = instance_connect_guest(booted, error);
    if (booted->guest_stream >= 0 &&
        guest_ping(booted->guest_stream, shares.mounts[0].share, error))
        return true;
    instance_explain(booted, error);
    return failure_within(error, "the image %s did not boot", shape->image);
}

static bool build(struct runtime *runtime, const struct specification *specification,
                  const struct entry *setup, const char *shelf, const char *name,
                  struct error *error)
{
    scoped_sandbox struct sandbox booted = rehearsal_machine(runtime, specification);
    scoped_entry struct entry saved = ENTRY_EMPTY;
    if (!boot(&booted, setup, error) || !template_save(&booted, &saved, error) ||
        !remove_stand_in(&saved, error))
        return false;
    rehearsal_record(&booted, &saved);
    return entry_sync(&saved, error) && entry_publish_in(&saved, shelf, name, error);
}

bool template_open(struct entry *template, struct runtime *runtime,
                   const struct specification *specification, const struct entry *setup,
                   bool *built, struct error *error)
{
    const struct shape *shape = &specification->shape;
    scoped_free char *name = template_name(runtime, shape, error);
    if (!name)
        return false;
    scoped_free char *shelf = setup->path ? entry_file(setup, SHELF_TEMPLATES)
                                          : store_path(runtime, SHELF_TEMPLATES, NULL);
    scoped_free char *path = text_format("%s/%s", shelf, name);
    *built = false;
    if (entry_lock(template, path, LOCK_SH, error))
        return true;

    /* The shelf's own lock makes concurrent first uses wait for one boot. */
    scoped_entry struct entry builder = ENTRY_EMPTY;
    if (!files_make_directories(shelf, error) || !entry_lock(&builder, shelf, LOCK_EX, error))
        return false;
    if (!files_exist(path)) {
        /* For a person who waits. A script's stderr stays the same from run to run. */
        if (isatty(STDERR_FILENO))
            runtime_notify(runtime, "booting %s, to save a template for later starts",
                           shape->image);
        remove_family(runtime, shelf, shape);
        if (!build(runtime, specification, setup, shelf, name, error))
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
