#include "images/oci/registry/challenge.h"

#include <ctype.h>
#include <curl/curl.h>
#include <string.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/document.h"

enum {
    TOKEN_RESPONSE_LIMIT = 1 << 20
};

static bool has_scheme(const char *challenge, const char *scheme)
{
    return strcspn(challenge, " ") == strlen(scheme) &&
           strncasecmp(challenge, scheme, strlen(scheme)) == 0;
}

/* A token or a quoted string. Allocated. */
static char *take_value(const char **cursor)
{
    const char *at = *cursor;
    char *value = allocate(strlen(at) + 1, 1);
    bool quoted = *at == '"';
    at += quoted;
    for (size_t length = 0; *at && !strchr(quoted ? "\"" : ", ", *at); at++) {
        at += quoted && at[0] == '\\' && at[1];
        value[length++] = *at;
    }
    *cursor = at + (quoted && *at);
    return value;
}

/* Allocated, or NULL. */
static char *find_parameter(const char *challenge, const char *wanted)
{
    for (const char *at = challenge + strcspn(challenge, " ");;) {
        const char *name = at + strspn(at, ", \t");
        size_t length = strcspn(name, "=");
        if (!name[length])
            return NULL;
        at = name + length + 1;
        scoped_free char *value = take_value(&at);
        if (length == strlen(wanted) && strncasecmp(name, wanted, length) == 0)
            return take_pointer(&value);
    }
}

/* Adds to an allocated query, unless `value` is NULL. */
static void add_field(char **query, const char *name, const char *value)
{
    if (!value)
        return;
    char *escaped = curl_easy_escape(NULL, value, 0);
    scoped_free char *before = *query;
    *query = text_format("%s%s%s=%s", before ?: "", before ? "&" : "", name, escaped);
    curl_free(escaped);
}

static bool read_token(const struct fetch_response *response, char **authorization,
                       struct error *error)
{
    if (response->status >= 400 && response->status <= 403)
        return true;
    scoped_json json_t *answer =
        json_loadb((const char *)response->body.data ?: "", response->body.size, 0, NULL);
    const char *token = json_string_value(json_object_get(answer, "token"));
    if (!token || !token[0])
        token = json_string_value(json_object_get(answer, "access_token")) ?: "";
    /* It goes into a header, which it must not be able to end. */
    size_t length = 0;
    while (isgraph((unsigned char)token[length]))
        length++;
    if (response->status != 200 || length == 0 || token[length])
        return failure(error, "it answers %ld, with no valid token", response->status);
    *authorization = text_format("Bearer %s", token);
    return true;
}

static bool fetch_token(struct fetch_session *session, const char *challenge,
                        const struct login *login, const char *scope, char **authorization,
                        struct error *error)
{
    scoped_free char *realm = find_parameter(challenge, "realm");
    scoped_free char *service = find_parameter(challenge, "service");
    scoped_free char *asked = find_parameter(challenge, "scope");
    if (!realm)
        return failure(error, "it is not named");
    scoped_free char *fields = NULL;
    /* Several are asked for at once to mount a blob. A form takes them as they come, spaced. */
    scoped_free char *scopes = text_copy(asked ?: scope);
    for (char *rest = scopes; rest;)
        add_field(&fields, "scope", strsep(&rest, login->refresh_token ? "" : " "));
    add_field(&fields, "service", service);
    scoped_free char *url = text_format("%s%c%s", realm, strchr(realm, '?') ? '&' : '?', fields);
    scoped_free char *basic = login->basic ? text_format("Basic %s", login->basic) : NULL;
    struct fetch_request request = {.url = url, .authorization = basic};
    if (login->refresh_token) {
        add_field(&fields, "grant_type", "refresh_token");
        add_field(&fields, "refresh_token", login->refresh_token);
        add_field(&fields, "client_id", "cordon");
        request = (struct fetch_request){.url = realm, .form = fields};
    }
    request.size_limit = TOKEN_RESPONSE_LIMIT;
    scoped_response struct fetch_response response = {0};
    return fetch_perform(session, &request, &response, error) &&
           read_token(&response, authorization, error);
}

bool challenge_answer(struct fetch_session *session, const char *challenge,
                      const struct login *login, const char *scope, char **authorization,
                      struct error *error)
{
    *authorization = NULL;
    if (has_scheme(challenge, "Bearer"))
        return fetch_token(session, challenge, login, scope, authorization, error) ||
               failure_within(error, "the registry's token service");
    if (has_scheme(challenge, "Basic") && login->basic)
        *authorization = text_format("Basic %s", login->basic);
    return true;
}
