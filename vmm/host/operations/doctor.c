/* What `doctor` checks. */

#include <jansson.h>
#include <string.h>
#include <sys/statvfs.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/locations.h"
#include "vmm/base/platform.h"
#include "vmm/emulator/requirements.h"
#include "vmm/host/operations/host_facts.h"
#include "vmm/host/policy/resolve.h"
#include "vmm/host/sandbox/confinement.h"
#include "vmm/host/store/filesystem.h"
#include "vmm/host/store/runtime.h"

enum {
    LEAST_FREE_MEBIBYTES = 1024,
};

enum accelerator_set {
    KVM = 1 << ACCELERATOR_KVM,
    EMULATED = 1 << ACCELERATOR_EMULATED,
    EITHER = KVM | EMULATED,
};

struct doctor {
    struct runtime *runtime;
    enum accelerator accelerator;
    struct error locations_error; /* why a member of the runtime's locations is NULL */
};

/* Each check returns an allocated description of what it found, or NULL with `error` set. */
struct requirement {
    const char *name;
    enum accelerator_set needed_by;
    char *(*check)(const struct doctor *doctor, const char *subject, struct error *error);
    const char *subject;
};

#define maybe_unused __attribute__((unused))

static bool is_installed(const struct doctor *doctor, struct error *error)
{
    if (!doctor->runtime->locations.resources)
        *error = doctor->locations_error;
    return doctor->runtime->locations.resources != NULL;
}

static char *check_kvm(const struct doctor *doctor, const char *subject, struct error *error)
{
    return is_installed(doctor, error) && runtime_try_kvm(doctor->runtime, error)
               ? text_copy(subject)
               : NULL;
}

static char *check_linux(maybe_unused const struct doctor *doctor, const char *oldest,
                         struct error *error)
{
    struct utsname system;
    uname(&system);
    if (strverscmp(system.release, oldest) >= 0)
        return text_copy(system.release);
    error_set(error, "Linux %s is too old; use %s or later", system.release, oldest);
    return NULL;
}

static char *check_resource(const struct doctor *doctor, const char *name, struct error *error)
{
    if (!is_installed(doctor, error))
        return NULL;
    scoped_free char *path = text_format("%s/%s", doctor->runtime->locations.resources, name);
    if (access(path, R_OK) == 0)
        return take_pointer(&path);
    error_set_errno(error, "cannot read %s", path);
    error_append(error, "; run `make`, or reinstall Cordon");
    return NULL;
}

static char *check_mke2fs(maybe_unused const struct doctor *doctor, const char *name,
                          struct error *error)
{
    char *path = requirements_find_program(name, "/usr/sbin:/sbin");
    if (!path)
        error_set(error, "%s was not found; install the package e2fsprogs", name);
    return path;
}

static char *check_state(const struct doctor *doctor, maybe_unused const char *subject,
                         struct error *error)
{
    const char *home = doctor->runtime->locations.home;
    struct statvfs space;
    if (!home) {
        *error = doctor->locations_error;
        return NULL;
    }
    if (statvfs(home, &space) < 0 || access(home, W_OK | X_OK) < 0) {
        error_set_errno(error, "cannot write in %s", home);
        error_append(error, "; set CORDON_HOME to a directory that you can write");
        return NULL;
    }
    unsigned long mebibytes = space.f_bavail * space.f_frsize >> 20;
    if (mebibytes >= LEAST_FREE_MEBIBYTES)
        return filesystem_check(doctor->runtime, error)
                   ? text_format("%s, %lu GiB free", home, mebibytes >> 10)
                   : NULL;
    error_set(error, "%s has only %lu MiB free; make room for %d MiB, or set CORDON_HOME", home,
              mebibytes, LEAST_FREE_MEBIBYTES);
    return NULL;
}

static char *check_qemu(maybe_unused const struct doctor *doctor, maybe_unused const char *subject,
                        struct error *error)
{
    return requirements_find_qemu(model_find(platform_architecture()), error);
}

static const struct requirement requirements[] = {
    {"kvm", KVM, check_kvm, "/dev/kvm"},
    {"linux", EITHER, check_linux, "5.15"},
    {"vmm", EITHER, check_resource, "cordon-vmm"},
    {"guest-kernel", EITHER, check_resource, "vmlinux"},
    {"guest-initramfs", EITHER, check_resource, "initramfs.cpio"},
    {"image-base", EITHER, check_resource, "images/base.erofs"},
    {"image-tiny", EITHER, check_resource, "images/tiny.erofs"},
    {"mke2fs", EITHER, check_mke2fs, "mke2fs"},
    {"state-directory", EITHER, check_state, NULL},
    {"qemu", EMULATED, check_qemu, NULL},
    {"emulator", EMULATED, check_resource, "emulator/" EMULATOR_SUPERVISOR},
    {"emulator-kernel", EMULATED, check_resource, "emulator/" EMULATOR_KERNEL},
    {"emulator-initramfs", EMULATED, check_resource, "emulator/" EMULATOR_INITRAMFS},
};

static json_t *describe(const char *name, bool met, bool required, const char *text)
{
    scoped_free char *detail = text_printable(text, strlen(text), false);
    char *remedy = met ? NULL : strstr(detail, "; ");
    if (remedy) {
        *remedy = '\0';
        remedy += strlen("; ");
    }
    return json_pack("{s:s, s:b, s:b, s:s, s:s?}", "name", name, "ok", met, "required", required,
                     "detail", detail, "remedy", remedy);
}

/* Adds a row for each requirement, and returns the accelerators whose needs are all met. */
static unsigned examine(const struct doctor *doctor, json_t *rows)
{
    unsigned usable = EITHER;
    for (size_t index = 0; index < ARRAY_LENGTH(requirements); index++) {
        const struct requirement *requirement = &requirements[index];
        struct error error;
        scoped_free char *found = requirement->check(doctor, requirement->subject, &error);
        if (!found)
            usable &= ~requirement->needed_by;
        json_array_append_new(rows, describe(requirement->name, found != NULL,
                                             requirement->needed_by & 1U << doctor->accelerator,
                                             found ? found : error.message));
    }
    return usable;
}

static json_t *advise(const char *name, bool met, const char *text)
{
    json_t *row = describe(name, met, false, text);
    json_object_set_new(row, "advisory", json_true());
    return row;
}

static void examine_hardware(json_t *rows)
{
    static const struct {
        const char *name;
        char *(*check)(struct error *error);
    } checks[] = {
        {"kvm-creation", host_check_kvm_creation},
        {"smt", host_check_smt},
        {"cpu-vulnerabilities", host_check_vulnerabilities},
    };
    for (size_t index = 0; index < ARRAY_LENGTH(checks); index++) {
        struct error error;
        scoped_free char *found = checks[index].check(&error);
        json_array_append_new(rows,
                              advise(checks[index].name, found != NULL, found ?: error.message));
    }
}

static void describe_layers(const struct jail_report *report, json_t *rows)
{
    for (enum jail_layer layer = 0; layer < JAIL_LAYER_COUNT; layer++) {
        const struct jail_gap *gap = &report->gaps[layer];
        bool has = jail_report_has(report, layer);
        scoped_free char *name = text_format("jail-%s", jail_layer_name(layer));
        scoped_free char *lack = text_format("%s; %s", gap->reason, gap->remedy);
        json_array_append_new(rows,
                              describe(name, has, false, has ? jail_layer_purpose(layer) : lack));
    }
}

/* Returns whether any of their jails is weak. */
static bool examine_programs(const struct runtime *runtime, uint32_t demands, json_t *rows)
{
    bool weak = false;
    for (const struct confined_program *program = confined_programs; program->name; program++) {
        const struct confinement found = confinement_of(program, runtime, NULL);
        bool whole = found.state == CONFINEMENT_AVAILABLE;
        bool refused = found.is_weak && !(demands & JAIL_ACCEPT_WEAK);
        scoped_free char *name = text_format("%s-jail", program->name);
        scoped_free char *lack = text_format(
            "%s%s; %s", found.gap.reason, refused ? ", so Cordon refuses to run it" : "",
            found.gap.remedy[0] ? found.gap.remedy : "install Cordon again");
        json_array_append_new(rows, describe(name, whole, false, whole ? program->purpose : lack));
        weak |= found.is_weak;
    }
    return weak;
}

/* Sandboxes start without a layer, unless the policy requires it or the jail would be weak. */
static bool examine_jail(struct runtime *runtime, json_t *rows)
{
    struct jail_report report;
    struct error error;
    uint32_t demands;
    bool usable = confinement_survey(runtime, runtime->accelerator, &report, &error) &&
                  policy_read_jail_demands(&demands, &error);
    if (usable) {
        describe_layers(&report, rows);
        bool weak = examine_programs(runtime, demands, rows) || report.weakness[0];
        if (weak && (demands & JAIL_ACCEPT_WEAK))
            json_array_append_new(rows, advise("accept-weak", false,
                                               "the policy accepts a jail that cannot protect your "
                                               "files; get the namespaces layer"));
        usable = jail_report_check(&report, demands, &error);
    }
    if (!usable)
        json_array_append_new(rows, describe("jail", false, true, error.message));
    return usable;
}

json_t *cordon_examine(struct runtime *runtime, bool usable[static 2])
{
    struct doctor doctor = {.runtime = runtime, .accelerator = runtime->accelerator};
    locations_find(&runtime->locations, &doctor.locations_error);
    json_t *rows = json_array();
    unsigned set = examine(&doctor, rows);
    if ((set & 1U << doctor.accelerator) && !examine_jail(runtime, rows))
        set &= ~(1U << doctor.accelerator);
    examine_hardware(rows);
    usable[ACCELERATOR_KVM] = set & KVM;
    usable[ACCELERATOR_EMULATED] = set & EMULATED;
    return rows;
}
