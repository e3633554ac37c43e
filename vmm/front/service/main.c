/* cordon-serve: the service, and the commands that manage it. Only `cordon` runs it. */
#include <stdint.h>
#include <time.h>

#include "vmm/base/document.h"
#include "vmm/base/units.h"
#include "vmm/front/arguments/output.h"
#include "vmm/front/arguments/parts.h"
#include "vmm/front/service/operator.h"
#include "vmm/front/service/serve.h"

static int command_serve(struct invocation *invocation, struct error *error)
{
    return serve(&invocation->runtime, invocation->configuration_path, invocation->listen_address,
                 error)
               ? 0
               : -1;
}

static const char *first_operand(const struct invocation *invocation)
{
    return invocation->operands.count > 0 ? invocation->operands.items[0] : NULL;
}

static int command_key_add(struct invocation *invocation, struct error *error)
{
    struct key key = {.most_sandboxes = invocation->most_sandboxes,
                      .most_bytes = invocation->most_bytes};
    const char *name = first_operand(invocation);
    scoped_free char *secret = keys_add(&invocation->runtime, name, &key, error);
    if (!secret)
        return -1;
    scoped_json json_t *result = json_pack("{ss ss ss}", "id", key.identifier, "name",
                                           name ?: key.identifier, "key", secret);
    if (invocation->json)
        output_json(result);
    else
        puts(secret);
    return 0;
}

static void add_headings(struct text_list *cells, const char *const *headings, size_t count)
{
    text_list_extend(cells, &(struct text_list){(char **)headings, count});
}

static void add_text(struct text_list *cells, json_t *object, const char *name)
{
    text_list_add(cells, json_string_value(json_object_get(object, name)) ?: "-");
}

/* Zero is shown as `none`, unless that is NULL. */
static void add_count(struct text_list *cells, json_t *object, const char *name, const char *none)
{
    long long count = document_get_integer(object, name);
    scoped_free char *text = text_format("%lld", count);
    text_list_add(cells, count == 0 && none ? none : text);
}

static void add_size(struct text_list *cells, json_t *object, const char *name, const char *none)
{
    uint64_t size = document_get_integer(object, name);
    text_list_add(cells, size == 0 ? none : units_format_size(size).text);
}

static int command_key_list(struct invocation *invocation, struct error *error)
{
    static const char *const headings[] = {"NAME", "ID", "SANDBOXES", "STORAGE", "AGE"};
    scoped_json json_t *keys = keys_describe(&invocation->runtime, error);
    if (!keys)
        return -1;
    scoped_text_list struct text_list cells = {0};
    add_headings(&cells, headings, ARRAY_LENGTH(headings));
    for (size_t index = 0; index < json_array_size(keys); index++) {
        json_t *key = json_array_get(keys, index);
        add_text(&cells, key, "name");
        add_text(&cells, key, "id");
        add_count(&cells, key, "max_sandboxes", "default");
        add_size(&cells, key, "max_storage", "default");
        text_list_add(&cells,
                      units_format_age(time(NULL) - document_get_integer(key, "created")).text);
    }
    if (invocation->json)
        output_json(keys);
    else
        output_table(&cells, ARRAY_LENGTH(headings));
    return 0;
}

static int command_key_remove(struct invocation *invocation, struct error *error)
{
    return invocation_for_each(invocation, keys_remove, error);
}

static void print_pools(json_t *pools)
{
    static const char *const headings[] = {"NAME",  "STATE",   "IMAGE", "CPUS", "MEMORY",
                                           "READY", "CLAIMED", "MIN",   "MAX"};
    scoped_text_list struct text_list cells = {0};
    scoped_text_list struct text_list problems = {0};
    add_headings(&cells, headings, ARRAY_LENGTH(headings));
    for (size_t index = 0; index < json_array_size(pools); index++) {
        json_t *pool = json_array_get(pools, index);
        add_text(&cells, pool, "name");
        add_text(&cells, pool, "state");
        add_text(&cells, pool, "image");
        add_count(&cells, pool, "cpus", "-");
        add_size(&cells, pool, "memory", "-");
        add_count(&cells, pool, "ready", NULL);
        add_count(&cells, pool, "claimed", NULL);
        add_count(&cells, pool, "minimum", NULL);
        add_count(&cells, pool, "maximum", "-");
        if (json_is_string(json_object_get(pool, "error")))
            add_text(&problems, pool, "error");
    }
    output_table(&cells, ARRAY_LENGTH(headings));
    fflush(stdout);
    for (size_t index = 0; index < problems.count; index++)
        output_notice(problems.items[index]);
}

static int command_pool_list(struct invocation *invocation, struct error *error)
{
    scoped_json json_t *answer = operator_ask(&invocation->runtime, OPERATOR_LIST_POOLS, "", error);
    if (!answer)
        return -1;
    json_t *pools = json_object_get(answer, "pools");
    if (invocation->json)
        output_json(pools);
    else
        print_pools(pools);
    return 0;
}

static int command_pool_refresh(struct invocation *invocation, struct error *error)
{
    if (invocation->operands.count == 0)
        text_list_add(&invocation->operands, "");
    for (size_t index = 0; index < invocation->operands.count; index++) {
        scoped_json json_t *answer = operator_ask(&invocation->runtime, OPERATOR_REFRESH_POOL,
                                                  invocation->operands.items[index], error);
        if (!answer)
            return -1;
    }
    return 0;
}

// clang-format off
static const struct command commands[] = {
    {"serve", "", "Keep pools warm, and serve the E2B protocol",
     OPTIONS_SERVICE, 0, 0, false, command_serve, NULL},
    {"key add", "[NAME]", "Make an API key for the service, and print it",
     OPTIONS_QUOTA | OPTIONS_JSON, 0, 1, false, command_key_add, NULL},
    {"key ls", "", "List API keys",
     OPTIONS_JSON, 0, 0, false, command_key_list, NULL},
    {"key rm", "NAME...", "Revoke API keys. Their sandboxes are paused, and left for you",
     0, 1, SIZE_MAX, false, command_key_remove, NULL},
    {"pool ls", "", "List the service's pools",
     OPTIONS_JSON, 0, 0, false, command_pool_list, NULL},
    {"pool refresh", "[POOL...]", "Warm pools up afresh, in the background",
     0, 0, SIZE_MAX, false, command_pool_refresh, NULL},
};
// clang-format on

int main(int count, char **arguments)
{
    return parts_main(commands, ARRAY_LENGTH(commands), count, arguments);
}
