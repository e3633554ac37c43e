/*
 * A registry's answers to the pull of an image or a snapshot, or to a push: redirects, challenges,
 * tokens, indexes, manifests and configurations. The input plays libcurl's part, so nothing is sent
 * anywhere. Credentials must go only where they belong, and what is accepted must be safe to use.
 *
 * A registry can give any document its digest, so here all digests match. Short documents are
 * padded with spaces to one size, so that a mutation leaves what refers to them right.
 *
 * Covers: images/oci/documents/recipe.c images/oci/registry/challenge.c
 * images/oci/registry/fetch.c images/oci/registry/registry.c
 */
#define CURL_DISABLE_TYPECHECK
#include <curl/curl.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "images/oci/artifact.h"
#include "images/oci/documents/digest.h"
#include "tests/fuzz/tools.h"
#include "vmm/base/document.h"

#define REGISTRY "registry.invalid"
#define HOME "https://" REGISTRY
#define PASSWORD "c2VjcmV0"

enum {
    PADDED_SIZE = 1024
};

enum use {
    PULL_IMAGE,
    PULL_SNAPSHOT,
    PUSH,
};

enum login_kind {
    LOGIN_NONE,
    LOGIN_PASSWORD,
    LOGIN_REFRESH_TOKEN,
};

static struct exchange {
    const char *url, *form;
    const struct curl_slist *headers;
    curl_write_callback take_header, take_body;
    void *context;

    long status;
    struct curl_header location;
} exchange;

static struct wire_reader answers;
static struct registry *registry;
static uint8_t login_kind;
static bool challenged; /* by the registry itself, in the last answer */
static char *realm;     /* where the request after such a challenge went */

REPLACE(digest_check_bytes, accept_any_digest);
bool accept_any_digest(const char *expected, const void *bytes, size_t size, struct error *error)
{
    (void)bytes, (void)size, (void)error;
    fuzz_require(image_is_digest(expected));
    return true;
}

REPLACE(login_find, invent_login);
struct login invent_login(const struct runtime *runtime, const char *host)
{
    (void)runtime;
    fuzz_require(text_equal(host, REGISTRY));
    return (struct login){text_copy(login_kind == LOGIN_PASSWORD ? PASSWORD : NULL),
                          text_copy(login_kind == LOGIN_REFRESH_TOKEN ? PASSWORD : NULL)};
}

REPLACE(curl_easy_init, begin_exchange);
CURL *begin_exchange(void)
{
    exchange = (struct exchange){0};
    return &exchange;
}

REPLACE(curl_easy_cleanup, end_exchange);
void end_exchange(CURL *curl)
{
    (void)curl;
}

REPLACE(curl_easy_setopt, note_option);
CURLcode note_option(CURL *curl, CURLoption option, ...)
{
    (void)curl;
    va_list value;
    va_start(value, option);
    if (option == CURLOPT_URL)
        exchange.url = va_arg(value, const char *);
    else if (option == CURLOPT_POSTFIELDS)
        exchange.form = va_arg(value, const char *);
    else if (option == CURLOPT_HTTPHEADER)
        exchange.headers = va_arg(value, struct curl_slist *);
    else if (option == CURLOPT_HEADERFUNCTION)
        exchange.take_header = va_arg(value, curl_write_callback);
    else if (option == CURLOPT_WRITEFUNCTION)
        exchange.take_body = va_arg(value, curl_write_callback);
    else if (option == CURLOPT_WRITEDATA)
        exchange.context = va_arg(value, void *);
    va_end(value);
    return CURLE_OK;
}

REPLACE(curl_easy_getinfo, report_answer);
CURLcode report_answer(CURL *curl, CURLINFO subject, ...)
{
    (void)curl;
    va_list value;
    va_start(value, subject);
    if (subject == CURLINFO_RESPONSE_CODE)
        *va_arg(value, long *) = exchange.status;
    else if (subject == CURLINFO_REDIRECT_URL && exchange.status / 100 == 3)
        *va_arg(value, char **) = exchange.location.value;
    va_end(value);
    return CURLE_OK;
}

REPLACE(curl_easy_header, report_location);
CURLHcode report_location(CURL *curl, const char *name, size_t index, unsigned origin, int request,
                          struct curl_header **header)
{
    (void)curl, (void)name, (void)index, (void)origin, (void)request;
    *header = &exchange.location;
    return exchange.location.value ? CURLHE_OK : CURLHE_MISSING;
}

static void check_request(void)
{
    fuzz_require(strncasecmp(exchange.url, "https:", strlen("https:")) == 0);
    fuzz_require(!fetch_is_loopback(exchange.url));
    if (challenged) {
        free(realm);
        realm = text_copy(exchange.url);
    }
    bool at_home = fetch_same_origin(exchange.url, HOME);
    bool at_realm = realm && fetch_same_origin(exchange.url, realm);
    fuzz_require(!exchange.form || at_realm);
    for (const struct curl_slist *header = exchange.headers; header; header = header->next) {
        fuzz_require(!strpbrk(header->data, "\r\n"));
        if (text_starts_with(header->data, "Authorization:"))
            fuzz_require(at_home ||
                         (at_realm && text_equal(header->data, "Authorization: Basic " PASSWORD)));
    }
}

REPLACE(curl_easy_perform, give_next_answer);
CURLcode give_next_answer(CURL *curl)
{
    (void)curl;
    check_request();
    long status = wire_get_u16(&answers);
    char *header = (char *)wire_get_text(&answers);
    char *location = (char *)wire_get_text(&answers);
    struct wire_reader given = wire_get_bytes(&answers);
    registry->session.cancelled = answers.failed;
    challenged = status == 401 && fetch_same_origin(exchange.url, HOME);
    if (answers.failed)
        return CURLE_COULDNT_CONNECT;
    exchange.status = status;
    exchange.location.value = *location ? location : NULL;
    exchange.take_header(header, 1, strlen(header), exchange.context);
    scoped_writer struct wire_writer body = {0};
    wire_put_raw(&body, given.data, given.size);
    while (body.size < PADDED_SIZE)
        wire_put_u8(&body, ' ');
    return exchange.take_body((char *)body.data, 1, body.size, exchange.context) == body.size
               ? CURLE_OK
               : CURLE_WRITE_ERROR;
}

/* The one notice is of a pause before another attempt, which this cuts short. */
static void stop_waiting(const char *message)
{
    (void)message;
    registry->session.cancelled = true;
}

static void check_blob(const struct blob *blob)
{
    fuzz_require(image_is_digest(blob->digest) && blob->size <= INT64_MAX);
}

static bool pull_image(json_t *document, const struct recipe_source *source, struct error *error)
{
    scoped_recipe struct recipe recipe = {0};
    scoped_writer struct wire_writer trailer = {0};
    if (!recipe_resolve(&recipe, document, source, error))
        return false;
    fuzz_require(image_is_digest(recipe.id) && recipe.layer_count <= RECIPE_LAYER_LIMIT);
    fuzz_require(recipe.layer_count == recipe.diff_ids.count);
    fuzz_require(recipe.defaults.user[0] && recipe.defaults.directory[0] == '/');
    for (size_t index = 0; index < recipe.layer_count; index++) {
        check_blob(&recipe.layers[index]);
        fuzz_require(image_is_digest(recipe.diff_ids.items[index]));
    }
    if (recipe.layer_count > 0) {
        scoped_fd int fd = tools_file_of((struct wire_reader){0});
        struct fetch_file file = {.fd = fd};
        if (!registry_download(registry, &recipe.layers[0], &file, NULL, error))
            return false;
        fuzz_require(file.size <= recipe.layers[0].size);
    }
    return image_defaults_encode(&recipe.defaults, &trailer, error);
}

static bool pull_snapshot(json_t *document, const struct recipe_source *source, struct error *error)
{
    scoped_json json_t *manifest = recipe_find_manifest(document, source, error);
    scoped_json json_t *description =
        manifest ? artifact_read_description(manifest, source, error) : NULL;
    scoped_artifact struct artifact artifact = {0};
    artifact_list_parts(&artifact,
                        &(struct snapshot){.files = json_object_get(description, "files")});
    if (!description || !artifact_read_layers(&artifact, manifest, error))
        return false;
    for (size_t index = 0; index < artifact.count; index++)
        check_blob(&artifact.parts[index].blob);
    return true;
}

static bool pull(enum use use, const struct image_name *name, struct error *error)
{
    scoped_free char *digest = NULL;
    scoped_json json_t *document = registry_resolve(registry, name, &digest, error);
    struct recipe_source source = registry_source(registry);
    source.architecture = "amd64";
    return document && (use == PULL_IMAGE ? pull_image : pull_snapshot)(document, &source, error);
}

static bool push(struct error *error)
{
    scoped_free char *digest = digest_of_memory(NULL, "", 0);
    const struct blob blob = {digest, 0};
    bool has = false;
    return registry_has(registry, &blob, &has, error) &&
           (has || registry_mount(registry, &blob, "other") ||
            registry_upload(registry, &blob, -1, NULL, error)) &&
           registry_put_manifest(registry, "tag", (struct slice){.fd = -1}, error);
}

static bool converse(struct wire_reader input)
{
    const struct runtime runtime = {.notify = stop_waiting};
    scoped_image_name struct image_name name = {0};
    struct error error;
    uint8_t use = wire_get_u8(&input);
    login_kind = wire_get_u8(&input);
    answers = input;
    fuzz_succeeds(image_name_parse(REGISTRY "/name:tag", &name, &error));
    registry =
        registry_create(&runtime, &name, use >= PUSH ? REGISTRY_PUSH : REGISTRY_PULL, &error);
    error.message[0] = '\0';
    bool accepted = use >= PUSH ? push(&error) : pull(use, &name, &error);
    fuzz_require(accepted || error.message[0]);
    registry_cleanup(&registry);
    free_pointer(&realm);
    challenged = false;
    return accepted;
}

void fuzz_seed(struct fuzz_seeds *seeds)
{
    notation_add_seeds(seeds, "images/oci/fuzz_registry", converse);
}

void fuzz_one(const uint8_t *data, size_t size)
{
    notation_try(converse, data, size);
}
