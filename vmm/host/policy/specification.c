#include "vmm/host/policy/specification.h"

#include <stdlib.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/document.h"
#include "vmm/base/units.h"
#include "vmm/host/policy/stored_rules.h"

static const char *const mode_names[] = {"none", "branch", "copy", "rw", "ro"};

void specification_drop_mounts(struct specification *specification)
{
    for (size_t index = 0; index < specification->mount_count; index++) {
        free(specification->mounts[index].host_path);
        free(specification->mounts[index].guest_path);
    }
    specification->mount_count = 0;
}

void specification_clear(struct specification *specification)
{
    free(specification->shape.image);
    free(specification->workspace);
    free(specification->user);
    specification_drop_mounts(specification);
    free(specification->frozen);
    path_rule_lists_clear(&specification->rules);
    text_list_clear(&specification->reveal);
    network_rules_clear(&specification->network);
    text_list_clear(&specification->labels);
    text_list_clear(&specification->environment);
    free(specification->project);
    free(specification->ceiling_origin);
    policy_clear(&specification->asked);
    policy_clear(&specification->effective);
    *specification = (struct specification){0};
}

void specification_copy(struct specification *copy, const struct specification *original)
{
    *copy = *original;
    copy->shape.image = text_copy(original->shape.image);
    copy->workspace = text_copy(original->workspace);
    copy->user = text_copy(original->user);
    for (size_t index = 0; index < original->mount_count; index++) {
        copy->mounts[index].host_path = text_copy(original->mounts[index].host_path);
        copy->mounts[index].guest_path = text_copy(original->mounts[index].guest_path);
    }
    copy->frozen = text_copy(original->frozen);
    copy->rules = (struct path_rule_lists){0};
    text_list_extend(&copy->rules.deny, &original->rules.deny);
    text_list_extend(&copy->rules.protect, &original->rules.protect);
    text_list_extend(&copy->rules.unprotect, &original->rules.unprotect);
    copy->network = (struct network_rules){0};
    network_rules_copy(&copy->network, &original->network);
    copy->reveal = copy->labels = copy->environment = (struct text_list){0};
    text_list_extend(&copy->reveal, &original->reveal);
    text_list_extend(&copy->labels, &original->labels);
    text_list_extend(&copy->environment, &original->environment);
    copy->project = text_copy(original->project);
    copy->ceiling_origin = text_copy(original->ceiling_origin);
    copy->asked = copy->effective = (struct policy){0};
    policy_extend(&copy->asked, &original->asked);
    policy_extend(&copy->effective, &original->effective);
}

const char *workspace_mode_name(enum workspace_mode mode)
{
    return mode_names[mode];
}

bool workspace_mode_parse(const char *name, enum workspace_mode *mode, struct error *error)
{
    for (size_t index = 0; index < ARRAY_LENGTH(mode_names); index++) {
        if (text_equal(name, mode_names[index])) {
            *mode = index;
            return true;
        }
    }
    return failure(error, "'%s' is not a mode; use branch, copy, rw or ro", name);
}

bool specification_writes_to_host(const struct specification *specification)
{
    for (size_t index = 0; index < specification->mount_count; index++) {
        if (specification->mounts[index].writable)
            return true;
    }
    return specification->mode == WORKSPACE_READ_WRITE;
}

const char *specification_label(const struct specification *specification, const char *name)
{
    size_t length = strlen(name);
    for (size_t index = specification->labels.count; index-- > 0;) {
        const char *label = specification->labels.items[index];
        if (text_starts_with(label, name) && label[length] == '=')
            return label + length + 1;
    }
    return NULL;
}

static bool check_size(const char *option, uint64_t size, struct error *error)
{
    if (size < 64 * MEBIBYTE || size > 1024 * GIBIBYTE)
        return failure(error, "%s of %s is out of range; give a size from 64M to 1T", option,
                       units_format_size(size).text);
    return size % MEBIBYTE == 0 ||
           failure(error, "%s is not a whole number of MiB; round it, as in 512M", option);
}

bool shape_check(const struct shape *shape, struct error *error)
{
    if (shape->cpus < 1 || shape->cpus > MACHINE_VCPU_LIMIT)
        return failure(error, "--cpus is out of range; give 1 to %d", MACHINE_VCPU_LIMIT);
    return check_size("--memory", shape->memory, error) && check_size("--disk", shape->disk, error);
}

static json_t *encode_jail(const struct jail_demands *jail)
{
    return json_pack("{sI sI}", "required", (json_int_t)jail->required, "workspace_write_limit",
                     (json_int_t)jail->workspace_write_limit);
}

void specification_encode(const struct specification *specification, json_t *object)
{
    json_t *mounts = json_array();
    for (size_t index = 0; index < specification->mount_count; index++) {
        const struct mount_specification *mount = &specification->mounts[index];
        json_array_append_new(
            mounts, json_pack("{so so sb}", "host", document_text(mount->host_path), "guest",
                              document_text(mount->guest_path), "writable", mount->writable));
    }
    const struct shape *shape = &specification->shape;
    json_object_set_new(object, "image", document_text(shape->image));
    json_object_set_new(object, "cpus", json_integer(shape->cpus));
    json_object_set_new(object, "cpu_baseline",
                        json_string(cpu_baseline_name(shape->cpu_baseline)));
    json_object_set_new(object, "memory", json_integer((json_int_t)shape->memory));
    json_object_set_new(object, "disk", json_integer((json_int_t)shape->disk));
    json_object_set_new(object, "mode", json_string(workspace_mode_name(specification->mode)));
    json_object_set_new(object, "workspace", document_text(specification->workspace));
    json_object_set_new(object, "pinned", json_boolean(specification->pinned));
    json_object_set_new(object, "frozen", document_text(specification->frozen));
    json_object_set_new(object, "discards", json_integer(specification->branch_number));
    json_object_set_new(object, "mounts", mounts);
    json_object_set_new(object, "at_host_path", json_boolean(!specification->hides_host_path));
    json_object_set_new(object, "deny", document_text_list(&specification->rules.deny));
    json_object_set_new(object, "protect", document_text_list(&specification->rules.protect));
    json_object_set_new(object, "unprotect", document_text_list(&specification->rules.unprotect));
    json_object_set_new(object, "reveal", document_text_list(&specification->reveal));
    json_object_set_new(object, "network", network_rules_encode(&specification->network));
    json_object_set_new(object, "jail", encode_jail(&specification->jail));
    json_object_set_new(object, "labels", document_pairs(&specification->labels, document_text));
    json_object_set_new(object, "environment", document_text_list(&specification->environment));
    json_object_set_new(object, "user", document_text(specification->user));
    json_object_set_new(object, "policy",
                        json_pack("{so so so}", "project", document_text(specification->project),
                                  "asked", policy_record_encode(&specification->asked), "effective",
                                  policy_record_encode(&specification->effective)));
    if (specification->ceiling_origin)
        json_object_set_new(json_object_get(object, "policy"), "ceiling",
                            document_text(specification->ceiling_origin));
}

/* Values in the environment are often secret, and so are commands and a proxy's password. */
void specification_drop_secrets(json_t *object)
{
    json_t *network = json_object_get(object, "network");
    json_t *secrets = json_object_get(network, "secrets");
    json_object_del(object, "environment");
    json_object_del(object, "policy");
    json_object_del(network, "upstream_proxy");
    for (size_t index = 0; index < json_array_size(secrets); index++)
        json_object_del(json_array_get(secrets, index), "origin");
}

static bool decode_mounts(json_t *mounts, struct specification *specification)
{
    if (json_array_size(mounts) > MOUNT_LIMIT)
        return false;
    document_each (item, mounts) {
        struct mount_specification *mount = &specification->mounts[specification->mount_count++];
        mount->host_path = document_get_text(item, "host");
        mount->guest_path = document_get_text(item, "guest");
        mount->writable = document_get_flag(item, "writable");
        if (!mount->host_path || !mount->guest_path)
            return false;
    }
    return true;
}

bool specification_decode(json_t *object, struct specification *specification, struct error *error)
{
    specification->shape = (struct shape){
        .image = document_get_text(object, "image"),
        .cpus = (uint32_t)document_get_integer(object, "cpus"),
        .memory = document_get_integer(object, "memory"),
        .disk = document_get_integer(object, "disk"),
    };
    specification->workspace = document_get_text(object, "workspace");
    specification->user = document_get_text(object, "user");
    specification->pinned = document_get_flag(object, "pinned");
    specification->frozen = document_get_text(object, "frozen");
    specification->branch_number = (uint32_t)document_get_integer(object, "discards");
    /* An older record does not say whether a client of the service gave that path. */
    specification->hides_host_path = !document_get_flag(object, "at_host_path");
    document_get_text_list(object, "deny", &specification->rules.deny);
    document_get_text_list(object, "protect", &specification->rules.protect);
    document_get_text_list(object, "unprotect", &specification->rules.unprotect);
    document_get_text_list(object, "reveal", &specification->reveal);
    document_get_pairs(object, "labels", &specification->labels);
    document_get_text_list(object, "environment", &specification->environment);
    json_t *jail = json_object_get(object, "jail");
    specification->jail = (struct jail_demands){
        .required = (uint32_t)document_get_integer(jail, "required"),
        .workspace_write_limit = document_get_integer(jail, "workspace_write_limit"),
    };
    json_t *policy = json_object_get(object, "policy");
    specification->project = document_get_text(policy, "project");
    specification->ceiling_origin = document_get_text(policy, "ceiling");
    const char *mode = document_get_string(object, "mode");
    if (!specification->shape.image || !mode ||
        !workspace_mode_parse(mode, &specification->mode, error) ||
        !decode_mounts(json_object_get(object, "mounts"), specification))
        return failure(error, "its image, mode or mounts are invalid");
    specification->pinned &= specification_has_branch(specification);
    const char *baseline = document_get_string(object, "cpu_baseline") ?: "host";
    if (!cpu_baseline_parse(baseline, &specification->shape.cpu_baseline, error))
        return failure(error, "its CPU baseline is unknown; upgrade Cordon");
    return shape_check(&specification->shape, error) &&
           policy_record_decode(json_object_get(policy, "asked"), &specification->asked, error) &&
           policy_record_decode(json_object_get(policy, "effective"), &specification->effective,
                                error) &&
           network_rules_decode(json_object_get(object, "network"), &specification->network, error);
}

bool specification_denies_more(const struct specification *earlier,
                               const struct specification *today)
{
    return specification_has_branch(earlier) &&
           (!text_list_contains_all(&earlier->rules.deny, &today->rules.deny) ||
            !text_list_contains_all(&today->reveal, &earlier->reveal));
}
