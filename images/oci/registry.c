#include "images/oci/registry.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "images/oci/challenge.h"
#include "vmm/sandbox/document.h"

#define HUB_ADDRESS "https://registry-1.docker.io"
#define MANIFEST_TYPES                                                                             \
    "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, "        \
    "application/vnd.docker.distribution.manifest.list.v2+json, "                                  \
    "application/vnd.docker.distribution.manifest.v2+json"

static bool use_mirror(struct registry *registry, const char *mirror, struct error *error)
{
    bool plain = text_starts_with(mirror, "http://") && fetch_is_loopback(mirror);
    if ((!plain && !text_starts_with(mirror, "https://")) || strchr(mirror, '@'))
        return failure(error, "CORDON_REGISTRY_MIRROR must be like https://mirror.example, without "
                              "a password; plain HTTP is allowed only on loopback");
    const char *host = strstr(mirror, "://") + strlen("://");
    size_t length = strlen(mirror);
    registry->host = text_format("%.*s", (int)strcspn(host, "/"), host);
    registry->address = text_format("%.*s", (int)length - (mirror[length - 1] == '/'), mirror);
    return true;
}

struct registry *registry_create(const struct runtime *runtime, const struct image_name *name,
                                 struct error *error)
{
    scoped(registry_cleanup) struct registry *registry = allocate(1, sizeof *registry);
    pthread_mutex_init(&registry->lock, NULL);
    const char *mirror = getenv("CORDON_REGISTRY_MIRROR");
    bool hub = text_equal(name->registry, IMAGE_DEFAULT_REGISTRY);
    if (hub && mirror && mirror[0]) {
        if (!use_mirror(registry, mirror, error))
            return NULL;
    } else {
        registry->host = text_copy(name->registry);
        registry->address =
            hub ? text_copy(HUB_ADDRESS) : text_format("https://%s", name->registry);
    }
    registry->repository = text_copy(name->repository);
    registry->session.runtime = runtime;
    registry->session.local = fetch_is_loopback(registry->address);
    return take_pointer(&registry);
}

void registry_destroy(struct registry *registry)
{
    pthread_mutex_destroy(&registry->lock);
    login_clear(&registry->login);
    free(registry->authorization);
    free(registry->host);
    free(registry->address);
    free(registry->repository);
    free(registry);
}

static char *current_authorization(struct registry *registry)
{
    pthread_mutex_lock(&registry->lock);
    char *authorization = text_copy(registry->authorization);
    pthread_mutex_unlock(&registry->lock);
    return authorization;
}

/* Replaces the authorization `refused`, unless another thread has. */
static bool authenticate(struct registry *registry, const char *refused, const char *challenge,
                         struct error *error)
{
    bool answered = true;
    pthread_mutex_lock(&registry->lock);
    if (!registry->login_sought)
        registry->login = login_find(registry->session.runtime, registry->host);
    registry->login_sought = true;
    if (text_equal(registry->authorization, refused)) {
        free(registry->authorization);
        answered = challenge_answer(&registry->session, challenge, &registry->login,
                                    registry->repository, &registry->authorization, error);
    }
    pthread_mutex_unlock(&registry->lock);
    return answered;
}

static bool explain_status(const struct registry *registry, const char *reference,
                           const struct fetch_response *response, struct error *error)
{
    scoped_json json_t *body =
        json_loadb((const char *)response->body.data ?: "", response->body.size, 0, NULL);
    const char *said = json_string_value(
        json_object_get(json_array_get(json_object_get(body, "errors"), 0), "message"));
    bool denied = response->status == 401 || response->status == 403;
    if (denied)
        error_set(error, "%s denies access to %s", registry->host, registry->repository);
    else if (response->status == 404)
        error_set(error, "%s has no %s in %s", registry->host, reference, registry->repository);
    else
        error_set(error, "%s answers %ld", registry->host, response->status);
    scoped_free char *printable = said ? text_printable(said, strlen(said), false) : NULL;
    if (printable)
        error_append(error, " (%.200s)", printable);
    if (denied)
        error_append(error, "; check the name, or log in with `docker login %s`", registry->host);
    else if (response->status == 404)
        error_append(error, "; check the name");
    /* Range Not Satisfiable. */
    error->code = response->status == 416 ? EBADMSG : 0;
    return false;
}

/* A token may expire during a download, so a new one is sought whenever the last got us further. */
static bool get(struct registry *registry, const char *kind, const char *reference,
                struct fetch_request request, struct fetch_response *response, struct error *error)
{
    scoped_free char *url =
        text_format("%s/v2/%s/%s/%s", registry->address, registry->repository, kind, reference);
    request.url = url;
    for (int64_t authenticated_at = -1;;) {
        scoped_free char *authorization = current_authorization(registry);
        request.authorization = authorization;
        if (!fetch_perform(&registry->session, &request, response, error))
            return false;
        if (response->status == 200 || response->status == 206)
            return true;
        int64_t reached = request.file ? (int64_t)request.file->size : 0;
        if (response->status != 401 || !response->challenge || reached <= authenticated_at)
            return explain_status(registry, reference, response, error);
        authenticated_at = reached;
        if (!authenticate(registry, authorization, response->challenge, error))
            return false;
    }
}

static bool fall_back_to_plain(struct registry *registry, const struct error *error)
{
    if (error->code != EPROTO || !registry->session.local)
        return false;
    scoped_free char *secure = registry->address;
    registry->address = text_format("http%s", strstr(secure, "://"));
    return true;
}

bool registry_read(struct registry *registry, const char *reference, bool manifest,
                   struct wire_writer *bytes, struct error *error)
{
    const char *kind = manifest ? "manifests" : "blobs";
    const struct fetch_request request = {.accept = manifest ? MANIFEST_TYPES : NULL,
                                          .size_limit = RECIPE_DOCUMENT_LIMIT};
    scoped_response struct fetch_response response = {0};
    if (!get(registry, kind, reference, request, &response, error) &&
        (!fall_back_to_plain(registry, error) ||
         !get(registry, kind, reference, request, &response, error)))
        return false;
    wire_put_raw(bytes, response.body.data, response.body.size);
    return true;
}

bool registry_download(struct registry *registry, const struct blob *blob, struct fetch_file *file,
                       struct error *error)
{
    const struct fetch_request request = {.file = file, .size_limit = blob->size};
    scoped_response struct fetch_response response = {0};
    return get(registry, "blobs", blob->digest, request, &response, error);
}
