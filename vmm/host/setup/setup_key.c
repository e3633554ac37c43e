#include "vmm/host/setup/setup_key.h"

#include <fcntl.h>
#include <glob.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

#include "vmm/base/checksum.h"
#include "vmm/host/sandbox/objects.h"

enum {
    FILE_LIMIT = 256 << 20, /* each is read at every start */
};

/* Where `setup.files` names none. */
static const char *const usual_files[] = {
    "package.json",
    "package-lock.json",
    "npm-shrinkwrap.json",
    "yarn.lock",
    "pnpm-lock.yaml",
    "bun.lock",
    "requirements*.txt",
    "pyproject.toml",
    "uv.lock",
    "poetry.lock",
    "Pipfile.lock",
    "Cargo.lock",
    "go.mod",
    "go.sum",
    "Gemfile.lock",
    "composer.lock",
};

static void describe_rules(const struct policy *policy, struct wire_writer *description)
{
    static const enum policy_key keys[] = {
        POLICY_SETUP_COMMAND, POLICY_MOUNT,  POLICY_DENY_PATH, POLICY_PROTECT,
        POLICY_UNPROTECT,     POLICY_ALLOW,  POLICY_DENY_HOST, POLICY_SECRET,
        POLICY_SET_VARIABLE,  POLICY_REVEAL,
    };
    for (size_t index = 0; index < ARRAY_LENGTH(keys); index++) {
        policy_each (rule, policy) {
            if (rule->key != keys[index])
                continue;
            wire_put_text(description, policy_key_definition(rule->key)->name);
            wire_put_text(description, rule->text);
            wire_put_text(description, rule->detail ?: rule->secret.host);
            wire_put_u64(description, rule->number);
        }
    }
}

static void describe_policy(const struct specification *specification,
                            struct wire_writer *description)
{
    wire_put_text(description, workspace_mode_name(specification->mode));
    wire_put_text(description, specification->shape.image);
    wire_put_text(description, specification->user);
    wire_put_u64(description, specification->shape.disk);
    /* What it compiled may be for the processor that it saw. */
    wire_put_text(description, cpu_baseline_name(specification->shape.cpu_baseline));
    describe_rules(&specification->effective, description);
}

char *setup_key_family(const struct sandbox *model)
{
    const struct specification *specification = &model->specification;
    scoped_writer struct wire_writer description = {0};
    wire_put_text(&description, specification->workspace);
    /* The directories that lead to the host's path stay on a set-up's disk. */
    if (specification->workspace && specification->hides_host_path)
        wire_put_u8(&description, 1);
    /* Those of different pools, say, must neither wait for one another nor push one another out. */
    if (!specification->workspace)
        describe_policy(specification, &description);
    return text_format("%016" PRIx64 "-", checksum_bytes(description.data, description.size, 0));
}

/* Leaves `*found` alone if it is no regular file. */
static bool describe_file(const char *path, struct wire_writer *description, bool *found,
                          struct error *error)
{
    struct stat status;
    if (stat(path, &status) < 0 || !S_ISREG(status.st_mode))
        return true;
    if (status.st_size > FILE_LIMIT)
        return failure(
            error,
            "the set-up depends on %s, which is larger than %dM; name smaller files in setup.files",
            path, FILE_LIMIT >> 20);
    scoped_fd int fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    uint64_t checksum = 0;
    if (fd < 0)
        return failure_errno(error, "cannot read %s, on which the set-up depends", path);
    if (!checksum_file_range(fd, 0, status.st_size, &checksum, error))
        return failure_within(error, "cannot read %s, on which the set-up depends", path);
    wire_put_text(description, path);
    wire_put_u64(description, checksum);
    *found = true;
    return true;
}

static bool describe_matches(const char *workspace, const char *pattern,
                             struct wire_writer *description, bool *found, struct error *error)
{
    scoped_writer struct wire_writer escaped = {0};
    for (const char *at = workspace; *at; at++) {
        if (strchr("\\*?[", *at))
            wire_put_u8(&escaped, '\\');
        wire_put_u8(&escaped, *at);
    }
    scoped_free char *whole = text_format("%.*s/%s", (int)escaped.size, escaped.data, pattern);
    scoped(globfree) glob_t matches = {0};
    glob(whole, 0, NULL, &matches);
    for (size_t index = 0; index < matches.gl_pathc; index++) {
        if (!describe_file(matches.gl_pathv[index], description, found, error))
            return false;
    }
    return true;
}

static bool describe_lock_files(const struct specification *specification,
                                struct wire_writer *description, struct error *error)
{
    const char *workspace = specification->workspace;
    bool named = policy_find(&specification->effective, POLICY_SETUP_FILE);
    bool found;
    for (size_t index = 0; !named && index < ARRAY_LENGTH(usual_files); index++) {
        if (!describe_matches(workspace, usual_files[index], description, &found, error))
            return false;
    }
    policy_each (rule, &specification->effective) {
        found = rule->key != POLICY_SETUP_FILE;
        if (!found && !describe_matches(workspace, rule->text, description, &found, error))
            return false;
        /* A misspelt name would silently keep old dependencies for ever. */
        if (!found)
            return failure(error,
                           "%s: setup.files: no file in %s matches '%s'; correct or remove it",
                           rule->origin, workspace, rule->text);
    }
    return true;
}

char *setup_key_name(const struct sandbox *model, struct error *error)
{
    const struct specification *specification = &model->specification;
    scoped_writer struct wire_writer description = {0};
    describe_policy(specification, &description);
    if (!objects_describe(model->runtime, &specification->shape, &description, error) ||
        (specification->workspace && !describe_lock_files(specification, &description, error)))
        return NULL;
    scoped_free char *family = setup_key_family(model);
    return text_format("%s%016" PRIx64, family,
                       checksum_bytes(description.data, description.size, 0));
}
