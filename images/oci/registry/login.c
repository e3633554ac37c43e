#include "images/oci/registry/login.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/crypto/base64.h"
#include "vmm/base/document.h"
#include "vmm/base/io.h"
#include "vmm/base/process.h"
#include "vmm/host/store/image_name.h"

#define HUB_KEY "https://index.docker.io/v1/"

void login_clear(struct login *login)
{
    free(login->basic);
    free(login->refresh_token);
    *login = (struct login){0};
}

/* NULL if it is absent or empty. */
static const char *get_text(json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text && text[0] ? text : NULL;
}

static char *encode_basic(const char *user, const char *password)
{
    scoped_free char *pair = text_format("%s:%s", user, password);
    return base64_encode(pair, strlen(pair));
}

/* A key may be written as an address, and Docker Hub goes by several names. */
static bool key_names_host(const char *key, const char *host)
{
    const char *scheme_end = strstr(key, "://");
    const char *start = scheme_end ? scheme_end + strlen("://") : key;
    scoped_free char *named = text_format("%.*s", (int)strcspn(start, "/"), start);
    bool hub = text_equal(named, "index.docker.io") || text_equal(named, "registry-1.docker.io");
    return text_equal(hub ? IMAGE_DEFAULT_REGISTRY : named, host);
}

static json_t *find_for_host(json_t *table, const char *host)
{
    json_t *found = json_object_get(table, host);
    for (void *at = json_object_iter(table); at && !found; at = json_object_iter_next(table, at)) {
        if (key_names_host(json_object_iter_key(at), host))
            found = json_object_iter_value(at);
    }
    return found;
}

static bool ask_helper(const char *helper, const char *host, struct login *login,
                       struct error *error)
{
    scoped_free char *program = text_format("docker-credential-%s", helper);
    const char *server = text_equal(host, IMAGE_DEFAULT_REGISTRY) ? HUB_KEY : host;
    scoped_fd int input = memfd_create("server", MFD_CLOEXEC);
    scoped_fd int output = memfd_create("login", MFD_CLOEXEC);
    if (input < 0 || output < 0)
        return failure_errno(error, "cannot create a file in memory");
    const struct process_options options = {
        .arguments = (const char *[]){program, "get", NULL},
        .streams = {input, output, STDERR_FILENO},
    };
    pid_t child =
        io_write_at(input, server, strlen(server), 0, error) ? process_spawn(&options, error) : -1;
    if (child < 0)
        return false;
    int status = process_wait(child);
    if (status != 0) {
        char complaint[200] = {0};
        if (pread(output, complaint, sizeof complaint - 1, 0) > 0 &&
            strstr(complaint, "credentials not found"))
            return true;
        return failure(error, "%s failed with status %d", program, status);
    }
    lseek(output, 0, SEEK_SET);
    scoped_json json_t *answer = json_loadfd(output, 0, NULL);
    const char *user = get_text(answer, "Username");
    const char *secret = get_text(answer, "Secret");
    if (text_equal(user, "<token>"))
        login->refresh_token = text_copy(secret);
    else if (user && secret)
        login->basic = encode_basic(user, secret);
    return answer || failure(error, "%s did not answer in JSON", program);
}

static bool read_entry(json_t *entry, struct login *login, struct error *error)
{
    const char *encoded = get_text(entry, "auth");
    const char *user = get_text(entry, "username");
    scoped_free char *decoded = encoded ? base64_decode_text(encoded) : NULL;
    if (encoded && !decoded)
        return failure(error, "its login in Docker's config.json is not base64");
    login->basic = encoded ? text_copy(encoded)
                   : user  ? encode_basic(user, get_text(entry, "password") ?: "")
                           : NULL;
    login->refresh_token = text_copy(get_text(entry, "identitytoken"));
    return true;
}

static bool read_configuration(const char *host, struct login *login, struct error *error)
{
    const char *directory = getenv("DOCKER_CONFIG");
    scoped_free char *path = directory && directory[0] ? text_format("%s/config.json", directory)
                                                       : text_format("%s/.docker/config.json",
                                                                     locations_user_home() ?: "");
    scoped_writer struct wire_writer bytes = {0};
    if (!files_read(path, 1 << 20, &bytes, error))
        return error->code == ENOENT;
    /* The parser's own message could quote a password. */
    scoped_json json_t *configuration = json_loadb((char *)bytes.data, bytes.size, 0, NULL);
    if (!configuration)
        return failure(error, "%s is not JSON", path);
    const char *helper =
        json_string_value(find_for_host(json_object_get(configuration, "credHelpers"), host))
            ?: get_text(configuration, "credsStore");
    if (helper && helper[0])
        return ask_helper(helper, host, login, error);
    return read_entry(find_for_host(json_object_get(configuration, "auths"), host), login, error);
}

struct login login_find(const struct runtime *runtime, const char *host)
{
    struct login login = {0};
    struct error error;
    if (!read_configuration(host, &login, &error))
        runtime_notify(runtime, "going on without a login for %s: %s", host, error.message);
    return login;
}
