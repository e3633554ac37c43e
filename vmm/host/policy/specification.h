/* What a sandbox is made of, and what it is granted. */
#pragma once

#include <jansson.h>
#include <stdint.h>

#include "vmm/base/platform.h"
#include "vmm/base/text.h"
#include "vmm/host/policy/rules.h"
#include "vmm/shared/control/layers.h"
#include "vmm/shared/network/rules.h"
#include "vmm/shared/paths/rules.h"

enum workspace_mode {
    WORKSPACE_NONE,
    WORKSPACE_BRANCH,
    WORKSPACE_COPY,
    WORKSPACE_READ_WRITE,
    WORKSPACE_READ_ONLY,
};

enum {
    MOUNT_LIMIT = 16
};

struct mount_specification {
    char *host_path;
    char *guest_path;
    bool writable;
};

/* Fixed for the life of a machine, through every snapshot and fork. */
struct shape {
    char *image;
    uint32_t cpus;
    uint64_t memory;
    uint64_t disk;
    enum cpu_baseline cpu_baseline;
};

/* Owns its strings. Host paths are canonical. */
struct specification {
    struct shape shape;
    enum workspace_mode mode;
    char *workspace;      /* NULL with WORKSPACE_NONE, and in an imported snapshot */
    bool hides_host_path; /* from the guest, which otherwise has the workspace there too */
    struct mount_specification mounts[MOUNT_LIMIT];
    size_t mount_count;
    struct path_rule_lists rules; /* as the user gave them, for every share */
    struct text_list reveal;      /* credentials that are not hidden, unless `rules` deny them */
    uint32_t branch_number;       /* counts the times its changes were discarded */
    bool pinned;                  /* its branch has a base (base.h), as none of 0.1.0 has */
    char *frozen;                 /* in 0.1.0's copy mode, the identifier of the frozen project */
    struct network_rules network;
    struct jail_demands jail;
    struct text_list labels;      /* K=V */
    struct text_list environment; /* K=V, for every command */
    char *user;                   /* for every command, and the owner of shared files; or NULL */

    /* Why it has all that (policy.h). A request leaves these empty. */
    char *project;           /* the directory whose cordon.yaml applies, or NULL */
    struct policy asked;     /* by flags, --policy and forks; resolved again at every start */
    struct policy effective; /* as resolved at the last one */
    char *ceiling_origin;    /* of the organisation's list of hosts, or NULL */
};

void specification_clear(struct specification *specification);
#define scoped_specification __attribute__((cleanup(specification_clear)))
void specification_drop_mounts(struct specification *specification);
void specification_copy(struct specification *copy, const struct specification *original);

bool workspace_mode_parse(const char *name, enum workspace_mode *mode, struct error *error);
const char *workspace_mode_name(enum workspace_mode mode);

static inline bool specification_has_branch(const struct specification *specification)
{
    return specification->mode == WORKSPACE_BRANCH || specification->mode == WORKSPACE_COPY;
}

/* Whether it is a read-only fork, nothing of whose branch may reach the host. */
static inline bool specification_is_read_only(const struct specification *specification)
{
    return policy_find(&specification->effective, POLICY_READ_ONLY) != NULL;
}

/* Whether the guest writes to a host directory, which no snapshot can take back. */
bool specification_writes_to_host(const struct specification *specification);

/* The label whose value names the pool that a sandbox, or its ancestor, was claimed from. */
#define POOL_LABEL "cordon.pool"

/* The last value of a label, or NULL. Borrowed. */
const char *specification_label(const struct specification *specification, const char *name);

bool shape_check(const struct shape *shape, struct error *error);

/* Adds the specification's members to `object`. */
void specification_encode(const struct specification *specification, json_t *object);

/* Makes an encoded specification fit to show or to log. */
void specification_drop_secrets(json_t *object);

/* Into an empty specification. `object` is untrusted. */
bool specification_decode(json_t *object, struct specification *specification, struct error *error);

/* Whether `today` keeps from the guest something that a branch under `earlier` could read. */
bool specification_denies_more(const struct specification *earlier,
                               const struct specification *today);
