/* One repository of a registry, by the OCI distribution protocol. */
#pragma once

#include <pthread.h>

#include "images/oci/fetch.h"
#include "images/oci/login.h"
#include "images/oci/recipe.h"
#include "vmm/base/cleanup.h"
#include "vmm/sandbox/image_name.h"

struct registry {
    struct fetch_session session;
    char *host;    /* as logins name it */
    char *address; /* all that comes before /v2/ */
    char *repository;

    pthread_mutex_t lock; /* of what follows */
    bool login_sought;
    struct login login;
    char *authorization;
};

/* Contacts nobody. CORDON_REGISTRY_MIRROR, if it is set, stands in for Docker Hub. */
struct registry *registry_create(const struct runtime *runtime, const struct image_name *name,
                                 struct error *error);
void registry_destroy(struct registry *registry);
DEFINE_CLEANUP(registry)

/* A manifest by tag or digest, or a small blob. The caller checks what it gets. */
bool registry_read(struct registry *registry, const char *reference, bool manifest,
                   struct wire_writer *bytes, struct error *error);

/*
 * Fetches what `file` lacks of the blob. The caller checks what it gets. If the registry will
 * not resume there the error's code is EBADMSG. After a first registry_read, several threads may do
 * this at once.
 */
bool registry_download(struct registry *registry, const struct blob *blob, struct fetch_file *file,
                       struct error *error);
