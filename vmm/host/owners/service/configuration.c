/* The keys of the service's configuration file, and their defaults. */

#include <stdlib.h>
#include <sys/param.h>
#include <sys/sysinfo.h>

#include "vmm/base/units.h"
#include "vmm/host/interface/service.h"
#include "vmm/host/owners/service/configuration_reader.h"
#include "vmm/host/pool/pool.h"
#include "vmm/host/store/node.h"
#include <string.h>

enum {
    SECOND = 1000,
    MINUTE = 60 * SECOND,
    POOL_LIMIT = 64,
};

static struct pool_definition *add_pool(struct pool_settings *settings, const char *name)
{
    struct pool_definition *pool = array_append(settings->definitions, settings->count);
    *pool = (struct pool_definition){.name = text_copy(name),
                                     .warm_up_milliseconds = UINT64_C(10) * MINUTE,
                                     .on_claim_milliseconds = MINUTE,
                                     .minimum = 1};
    return pool;
}

static bool read_pools(struct reader *reader, const yaml_node_t *node, void *settings,
                       struct error *error)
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
            {"snapshot", REFERENCE, &pool->snapshot},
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
        if (!reader_read_fields(reader, mapping.members[index].value, fields, error))
            return failure_within(error, "%s", pool->name);
        reader->nodes.at = mapping.members[index].key;
        const struct shape *shape = &pool->shape;
        if (pool->snapshot && (shape->image || shape->cpus || shape->memory || shape->disk))
            return failure(error,
                           "%s: a snapshot keeps the machine that was saved; leave out image, "
                           "cpus, memory and disk",
                           pool->name);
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
    const struct pool_settings *pools = configuration->pools;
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
    struct pool_limits *limits = &configuration->pools->limits;
    const struct field fields[] = {
        {"node", NODE, &configuration->pools->node},
        {"keys", PATH, &configuration->keys_path},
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
             {"drain", DURATION, &configuration->lease_drain_milliseconds},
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
        {"workspace_roots", ROOTS, &configuration->pools->workspace_roots},
        {"pools", CUSTOM, &(struct custom_field){read_pools, configuration->pools}},
        {0},
    };
    return reader_read_fields(reader, root, fields, error) &&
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

/* A scheduler gives all its nodes one file, and each a variable of its own. */
static bool read_node(struct pool_settings *settings, struct error *error)
{
    const char *name = getenv("CORDON_NODE");
    if (!name || !name[0])
        return true;
    text_replace(&settings->node, name);
    return node_check_name(name, error) || failure_within(error, "CORDON_NODE");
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
        .pools = allocate(1, sizeof *configuration->pools),
    };
    configuration->pools->limits =
        (struct pool_limits){.sandboxes = 128,
                             .memory = default_memory_limit(),
                             .queue = 128,
                             .queue_milliseconds = UINT64_C(30) * SECOND};
    if ((path && !read_file(configuration, path, error)) || !read_node(configuration->pools, error))
        return false;
    if (configuration->lease_default_milliseconds == 0)
        configuration->lease_default_milliseconds =
            MIN(UINT64_C(5) * MINUTE, configuration->lease_maximum_milliseconds);
    if (configuration->pools->count == 0)
        add_pool(configuration->pools, CONFIGURATION_DEFAULT_POOL)->minimum = 2;
    return true;
}

void configuration_clear(struct configuration *configuration)
{
    free(configuration->keys_path);
    free(configuration->listen);
    free(configuration->domain);
    free(configuration->tls_certificate);
    free(configuration->tls_key);
    if (configuration->pools)
        pool_settings_clear(configuration->pools);
    free(configuration->pools);
    *configuration = (struct configuration){0};
}
