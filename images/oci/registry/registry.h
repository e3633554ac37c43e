/* One repository of a registry, by the OCI distribution protocol. */
#pragma once

#include <pthread.h>

#include "images/oci/documents/recipe.h"
#include "images/oci/registry/fetch.h"
#include "images/oci/registry/login.h"
#include "vmm/base/cleanup.h"
#include "vmm/host/store/image_name.h"

#define REGISTRY_MANIFEST_TYPE "application/vnd.oci.image.manifest.v1+json"

enum registry_use {
    REGISTRY_PULL,
    REGISTRY_PUSH,
};

struct registry {
    enum registry_use use;
    struct fetch_session session;
    char *host;    /* as logins name it */
    char *address; /* all that comes before /v2/ */
    char *repository;

    pthread_mutex_t lock; /* of what follows */
    bool login_sought;
    struct login login;
    char *authorization;
};

/* Contacts nobody. CORDON_REGISTRY_MIRROR, if it is set, stands in for Docker Hub in a pull. */
struct registry *registry_create(const struct runtime *runtime, const struct image_name *name,
                                 enum registry_use use, struct error *error);
void registry_destroy(struct registry *registry);
DEFINE_CLEANUP(registry)

/* Reads the documents that others refer to, for this machine's architecture. */
struct recipe_source registry_source(struct registry *registry);

/* The manifest or index that `name` stands for. Its digest replaces `*digest`. */
json_t *registry_resolve(struct registry *registry, const struct image_name *name, char **digest,
                         struct error *error);

/*
 * Fetches what `file` lacks of the blob. The caller checks what it gets. If the registry will
 * not resume there the error's code is EBADMSG. After a first document has been read, several
 * threads may do this at once, if they give no `activity` to label a progress bar with.
 */
bool registry_download(struct registry *registry, const struct blob *blob, struct fetch_file *file,
                       const char *activity, struct error *error);

/* Whether the repository has the blob. It may be the first request. */
bool registry_has(struct registry *registry, const struct blob *blob, bool *has,
                  struct error *error);

/* Whether the registry agrees to share the blob that another of its repositories has. */
bool registry_mount(struct registry *registry, const struct blob *blob, const char *repository);

/* Sends the blob, which is all of `fd`. `activity` labels a progress bar, and may be NULL. */
bool registry_upload(struct registry *registry, const struct blob *blob, int fd,
                     const char *activity, struct error *error);

/* Has `tag` lead to an OCI manifest, all of whose blobs are there. */
bool registry_put_manifest(struct registry *registry, const char *tag, struct slice manifest,
                           struct error *error);
