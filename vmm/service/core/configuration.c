#include "vmm/service/core/configuration.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>

#include "vmm/base/units.h"
#include "vmm/policy/file.h"
#include "vmm/policy/nodes.h"
#include "vmm/policy/values.h"

enum {
    SECOND = 1000,
    MINUTE = 60 * SECOND,
    COUNT_LIMIT = 100000,
    POOL_LIMIT = 64,
};

struct reader {
    struct policy_file file;
    struct nodes nodes;
};

enum kind {
    SECTION,           /* const struct field[] */
    TEXT,              /* char * */
    ADDRESS,           /* char * */
    DOMAIN,            /* char * */
    IMAGE,             /* char * */
    PATH,              /* char *; of a file that exists */
    POLICY,            /* char *; of a valid policy */
    COMMANDS,          /* char *; a list becomes the lines of one script */
    COUNT,             /* uint32_t */
    POSITIVE,          /* uint32_t */
    CPUS,              /* uint32_t */
    SIZE,              /* uint64_t */
    MACHINE_SIZE,      /* uint64_t; a guest's memory or disk */
    DURATION,          /* uint64_t */
    DURATION_OR_NEVER, /* uint64_t */
    ROOTS,             /* struct text_list */
    POOLS,             /* struct pool_settings */
};

/* A key, and where its value goes. A table of them ends with one that has no name. */
struct field {
    const char *name;
    enum kind kind;
    void *value;
};

char *configuration_split_address(const char *address, uint16_t *port, struct error *error)
{
    const char *colon = strrchr(address, ':');
    int length = colon ? (int)(colon - address) : 0;
    bool bracketed = length > 2 && address[0] == '[' && colon[-1] == ']';
    scoped_free char *host = text_format("%.*s", length - 2 * bracketed, address + bracketed);
    uint64_t number;
    if (length == 0 || strpbrk(host, bracketed ? "[]/ " : "[]/ :") ||
        !units_parse_count(colon + 1, 0, UINT16_MAX, &number, error)) {
        error_set(error, "'%s' is not an address; write it like 127.0.0.1:7700 or \"[::1]:7700\"",
                  address);
        return NULL;
    }
    *port = (uint16_t)number;
    return take_pointer(&host);
}

static bool replace(char **value, const char *text)
{
    free(*value);
    *value = text_copy(text);
    return true;
}

static char *absolute_path(const struct reader *reader, const char *path)
{
    if (text_starts_with(path, "~/") && locations_user_home())
        return text_format("%s%s", locations_user_home(), path + 1);
    return path[0] == '/' ? text_copy(path) : text_format("%s/%s", reader->file.directory, path);
}

static bool read_path(const struct reader *reader, const struct field *field, const char *text,
                      struct error *error)
{
    scoped_free char *path = absolute_path(reader, text);
    scoped_policy_file struct policy_file file = {0};
    if (field->kind == POLICY ? !policy_file_read(&file, path, POLICY_FILE, error)
                              : !policy_file_load(&file, path, error))
        return field->kind == POLICY ? false : failure_within(error, "%s", path);
    return replace(field->value, path);
}

/* By the rules of the policy's key for the same thing. */
static bool read_as_policy(const struct field *field, const char *text, struct error *error)
{
    scoped_policy_rule struct policy_rule rule = {.key = field->kind == IMAGE  ? POLICY_IMAGE
                                                         : field->kind == CPUS ? POLICY_CPUS
                                                                               : POLICY_MEMORY};
    if (!policy_value_parse(&rule, text, error))
        return false;
    if (field->kind == IMAGE)
        replace(field->value, rule.text);
    else if (field->kind == CPUS)
        *(uint32_t *)field->value = (uint32_t)rule.number;
    else
        *(uint64_t *)field->value = rule.number;
    return true;
}

static bool read_count(const struct field *field, const char *text, struct error *error)
{
    uint64_t count;
    if (!units_parse_count(text, field->kind == POSITIVE, COUNT_LIMIT, &count, error))
        return false;
    *(uint32_t *)field->value = (uint32_t)count;
    return true;
}

static bool read_size(const char *text, uint64_t *size, struct error *error)
{
    return units_parse_size(text, size, error) &&
           (*size >= 1024 || failure(error, "'%s' is under 1K; add a unit, as in 16M or 8G", text));
}

static bool read_duration_or_never(const char *text, uint64_t *milliseconds, struct error *error)
{
    *milliseconds = 0;
    if (strcasecmp(text, "never") == 0 || units_parse_duration(text, milliseconds, error))
        return true;
    error_append(error, ", or write never");
    return false;
}

static bool check_domain(const char *text, struct error *error)
{
    static const char permitted[] = "abcdefghijklmnopqrstuvwxyz0123456789.-:";
    return (text[strspn(text, permitted)] == '\0' && text[0] != '.') ||
           failure(error, "'%s' is not a domain; write it in lower case, like box.example.com",
                   text);
}

static bool check_address(const char *text, struct error *error)
{
    uint16_t port;
    scoped_free char *host = configuration_split_address(text, &port, error);
    return host != NULL;
}

static bool read_scalar(struct reader *reader, const struct field *field, const yaml_node_t *node,
                        struct error *error)
{
    const char *text = nodes_get_text(&reader->nodes, node, error);
    if (!text)
        return false;
    switch (field->kind) {
    case ADDRESS:
        return check_address(text, error) && replace(field->value, text);
    case DOMAIN:
        return check_domain(text, error) && replace(field->value, text);
    case PATH:
    case POLICY:
        return read_path(reader, field, text, error);
    case IMAGE:
    case CPUS:
    case MACHINE_SIZE:
        return read_as_policy(field, text, error);
    case COUNT:
    case POSITIVE:
        return read_count(field, text, error);
    case SIZE:
        return read_size(text, field->value, error);
    case DURATION:
        return units_parse_duration(text, field->value, error);
    case DURATION_OR_NEVER:
        return read_duration_or_never(text, field->value, error);
    default:
        return replace(field->value, text);
    }
}

static bool read_commands(struct reader *reader, const yaml_node_t *node, char **script,
                          struct error *error)
{
    for (size_t index = 0; index < nodes_count_items(node); index++) {
        const char *line =
            nodes_get_command(&reader->nodes, nodes_get_item(&reader->nodes, node, index), error);
        if (!line)
            return false;
        scoped_free char *before = *script;
        *script = text_format("%s%s%s", before ?: "", before ? "\n" : "", line);
    }
    return true;
}

static bool read_roots(struct reader *reader, const yaml_node_t *node, struct text_list *roots,
                       struct error *error)
{
    for (size_t index = 0; index < nodes_count_items(node); index++) {
        const char *text =
            nodes_get_text(&reader->nodes, nodes_get_item(&reader->nodes, node, index), error);
        if (!text)
            return false;
        scoped_free char *path = absolute_path(reader, text);
        scoped_free char *root = realpath(path, NULL);
        struct stat status;
        if (!root || stat(root, &status) < 0 || !S_ISDIR(status.st_mode))
            return failure(error, "%s is not a directory; create it, or name another", path);
        if (text_equal(root, "/"))
            return failure(error, "/ would let clients share any directory; name a narrower one");
        text_list_add(roots, root);
    }
    return true;
}

static bool read_pools(struct reader *reader, const yaml_node_t *node,
                       struct pool_settings *settings, struct error *error);

/* NOLINTNEXTLINE(misc-no-recursion): as deep as the tables */
static bool read_fields(struct reader *reader, const yaml_node_t *node, const struct field *fields,
                        struct error *error)
{
    scoped_text_list struct text_list valid = {0};
    for (const struct field *field = fields; field->name; field++)
        text_list_add(&valid, field->name);
    struct mapping mapping;
    if (!nodes_get_mapping(&reader->nodes, node, &valid, &mapping, error))
        return false;
    for (const struct field *field = fields; field->name; field++) {
        const yaml_node_t *value = mapping_find(&mapping, field->name);
        if (value && !(field->kind == SECTION    ? read_fields(reader, value, field->value, error)
                       : field->kind == POOLS    ? read_pools(reader, value, field->value, error)
                       : field->kind == COMMANDS ? read_commands(reader, value, field->value, error)
                       : field->kind == ROOTS    ? read_roots(reader, value, field->value, error)
                                                 : read_scalar(reader, field, value, error)))
            return failure_within(error, "%s", field->name);
    }
    return true;
}

static struct pool_definition *add_pool(struct pool_settings *settings, const char *name)
{
    struct pool_definition *pool = array_append(settings->definitions, settings->count);
    *pool = (struct pool_definition){.name = text_copy(name),
                                     .warm_up_milliseconds = UINT64_C(10) * MINUTE,
                                     .on_claim_milliseconds = MINUTE,
                                     .minimum = 1};
    return pool;
}

/* NOLINTNEXTLINE(misc-no-recursion): as above */
static bool read_pools(struct reader *reader, const yaml_node_t *node,
                       struct pool_settings *settings, struct error *error)
{
    struct mapping mapping;
    if (!nodes_get_mapping(&reader->nodes, node, NULL, &mapping, error))
        return false;
    if (mapping.count > POOL_LIMIT)
        return failure(error, "there are more than %d; remove some", POOL_LIMIT);
    for (size_t index = 0; index < mapping.count; index++) {
        struct pool_definition *pool = add_pool(settings, mapping.members[index].name);
        const struct field fields[] = {
            {"image", IMAGE, &pool->shape.image},
            {"cpus", CPUS, &pool->shape.cpus},
            {"memory", MACHINE_SIZE, &pool->shape.memory},
            {"disk", MACHINE_SIZE, &pool->shape.disk},
            {"policy", POLICY, &pool->policy_path},
            {"user", TEXT, &pool->user},
            {"warm_up", COMMANDS, &pool->warm_up},
            {"warm_up_timeout", DURATION, &pool->warm_up_milliseconds},
            {"on_claim", COMMANDS, &pool->on_claim},
            {"on_claim_timeout", DURATION, &pool->on_claim_milliseconds},
            {"minimum", COUNT, &pool->minimum},
            {"maximum", POSITIVE, &pool->maximum},
            {0},
        };
        reader->nodes.at = mapping.members[index].key;
        if (!store_check_name(pool->name, error))
            return false;
        if (!read_fields(reader, mapping.members[index].value, fields, error))
            return failure_within(error, "%s", pool->name);
        reader->nodes.at = mapping.members[index].key;
        if (pool->maximum && pool->minimum > pool->maximum)
            return failure(error, "%s: its minimum is above its maximum; lower it", pool->name);
    }
    return true;
}

/* Points the reader at a key of the top level, for an error about several values. */
static void blame(struct reader *reader, const yaml_node_t *root, const char *name)
{
    struct mapping mapping;
    struct error none;
    if (nodes_get_mapping(&reader->nodes, root, NULL, &mapping, &none))
        reader->nodes.at = mapping_find(&mapping, name) ?: root;
}

static bool check_together(struct reader *reader, const yaml_node_t *root,
                           struct configuration *configuration, struct error *error)
{
    const struct pool_settings *pools = &configuration->pools;
    blame(reader, root, "tls");
    if (!configuration->tls_certificate != !configuration->tls_key)
        return failure(error, "tls: give both a certificate and a key");
    blame(reader, root, "leases");
    if (configuration->lease_default_milliseconds > configuration->lease_maximum_milliseconds)
        return failure(error, "leases: the default is above the maximum; lower it");
    blame(reader, root, "limits");
    for (size_t index = 0; index < pools->count; index++) {
        if (pools->definitions[index].shape.memory > pools->limits.memory)
            return failure(
                error, "one sandbox of the pool %s is more than limits.memory, %s; raise that",
                pools->definitions[index].name, units_format_size(pools->limits.memory).text);
    }
    return true;
}

static bool read_root(struct reader *reader, const yaml_node_t *root,
                      struct configuration *configuration, struct error *error)
{
    struct pool_limits *limits = &configuration->pools.limits;
    const struct field fields[] = {
        {"listen", ADDRESS, &configuration->listen},
        {"domain", DOMAIN, &configuration->domain},
        {"tls", SECTION,
         (struct field[]){
             {"certificate", PATH, &configuration->tls_certificate},
             {"key", PATH, &configuration->tls_key},
             {0},
         }},
        {"http", SECTION,
         (struct field[]){
             {"connections", POSITIVE, &configuration->connection_limit},
             {"body", SIZE, &configuration->body_limit},
             {"idle", DURATION, &configuration->connection_idle_milliseconds},
             {"drain", DURATION, &configuration->drain_milliseconds},
             {0},
         }},
        {"leases", SECTION,
         (struct field[]){
             {"default", DURATION, &configuration->lease_default_milliseconds},
             {"maximum", DURATION, &configuration->lease_maximum_milliseconds},
             {"pause_idle", DURATION_OR_NEVER, &configuration->pause_idle_milliseconds},
             {0},
         }},
        {"quotas", SECTION,
         (struct field[]){
             {"sandboxes", POSITIVE, &configuration->quota_sandboxes},
             {"stored", SIZE, &configuration->quota_stored_bytes},
             {0},
         }},
        {"limits", SECTION,
         (struct field[]){
             {"sandboxes", POSITIVE, &limits->sandboxes},
             {"memory", SIZE, &limits->memory},
             {"queue", COUNT, &limits->queue},
             {"queue_wait", DURATION, &limits->queue_milliseconds},
             {0},
         }},
        {"workspace_roots", ROOTS, &configuration->pools.workspace_roots},
        {"pools", POOLS, &configuration->pools},
        {0},
    };
    return read_fields(reader, root, fields, error) &&
           check_together(reader, root, configuration, error);
}

static bool read_file(struct configuration *configuration, const char *path, struct error *error)
{
    struct reader reader = {0};
    bool valid = (policy_file_load(&reader.file, path, error) ||
                  failure_within(error, "cannot read the configuration %s", path)) &&
                 syntax_load(reader.file.path, &reader.file.bytes, &reader.nodes.document, error);
    if (valid) {
        const yaml_node_t *root = yaml_document_get_root_node(&reader.nodes.document);
        valid =
            !root || read_root(&reader, root, configuration, error) ||
            failure_within(error, "%s:%zu", reader.file.path, reader.nodes.at->start_mark.line + 1);
        yaml_document_delete(&reader.nodes.document);
    }
    policy_file_clear(&reader.file);
    return valid;
}

/* Guests could fill all of this, so the host keeps a quarter. */
static uint64_t default_memory_limit(void)
{
    struct sysinfo host = {0};
    sysinfo(&host);
    return MAX((uint64_t)host.totalram * host.mem_unit / 4 * 3 / MEBIBYTE * MEBIBYTE, GIBIBYTE);
}

bool configuration_read(struct configuration *configuration, const char *path, struct error *error)
{
    *configuration = (struct configuration){
        .listen = text_copy("127.0.0.1:7700"),
        .domain = text_copy("localhost"),
        .connection_limit = 1024,
        .body_limit = MEBIBYTE,
        .connection_idle_milliseconds = MINUTE,
        .drain_milliseconds = UINT64_C(30) * SECOND,
        .lease_maximum_milliseconds = UINT64_C(24) * 60 * MINUTE,
        .quota_sandboxes = 100,
        .quota_stored_bytes = 64 * GIBIBYTE,
        .pools.limits = {.sandboxes = 128,
                         .memory = default_memory_limit(),
                         .queue = 128,
                         .queue_milliseconds = UINT64_C(30) * SECOND},
    };
    if (path && !read_file(configuration, path, error))
        return false;
    if (configuration->lease_default_milliseconds == 0)
        configuration->lease_default_milliseconds =
            MIN(UINT64_C(5) * MINUTE, configuration->lease_maximum_milliseconds);
    if (configuration->pools.count == 0)
        add_pool(&configuration->pools, CONFIGURATION_DEFAULT_POOL)->minimum = 2;
    return true;
}

void configuration_clear(struct configuration *configuration)
{
    free(configuration->listen);
    free(configuration->domain);
    free(configuration->tls_certificate);
    free(configuration->tls_key);
    pool_settings_clear(&configuration->pools);
    *configuration = (struct configuration){0};
}
