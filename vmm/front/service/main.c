/* cordon-serve: the service, and the commands that manage it. Only `cordon` runs it. */
#include <stdint.h>
#include <time.h>

#include "vmm/base/document.h"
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

static int command_key_add(struct invocation *invocation, struct error *error)
{
    struct key key = {.most_sandboxes = invocation->most_sandboxes,
                      .most_bytes = invocation->most_bytes};
    const char *name = invocation->operands.count > 0 ? invocation->operands.items[0] : NULL;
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

static int command_key_list(struct invocation *invocation, struct error *error)
{
    static const struct column columns[] = {{"NAME", .member = "name"},
                                            {"ID", .member = "id"},
                                            {"SANDBOXES", "max_sandboxes", COLUMN_COUNT, "default"},
                                            {"STORAGE", "max_storage", COLUMN_SIZE, "default"},
                                            {"AGE", "created", .kind = COLUMN_AGE},
                                            {0}};
    scoped_json json_t *keys = keys_describe(&invocation->runtime, error);
    if (!keys)
        return -1;
    if (invocation->json)
        output_json(keys);
    else
        output_rows(keys, columns);
    return 0;
}

static int command_key_remove(struct invocation *invocation, struct error *error)
{
    return invocation_for_each(invocation, keys_remove, error);
}

static void print_pools(json_t *pools)
{
    static const struct column columns[] = {{"NAME", .member = "name"},
                                            {"STATE", .member = "state"},
                                            {"IMAGE", .member = "image"},
                                            {"CPUS", "cpus", COLUMN_COUNT, "-"},
                                            {"MEMORY", "memory", COLUMN_SIZE, "-"},
                                            {"READY", "ready", .kind = COLUMN_COUNT},
                                            {"CLAIMED", "claimed", .kind = COLUMN_COUNT},
                                            {"MIN", "minimum", .kind = COLUMN_COUNT},
                                            {"MAX", "maximum", COLUMN_COUNT, "-"},
                                            {0}};
    output_rows(pools, columns);
    fflush(stdout);
    document_each (pool, pools) {
        const char *problem = document_get_string(pool, "error");
        if (problem)
            output_notice(problem);
    }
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
     OPTIONS_SERVICE, 0, 0, false, .run = command_serve},
    {"key add", "[NAME]", "Make an API key for the service, and print it",
     OPTIONS_QUOTA | OPTIONS_JSON, 0, 1, false, .run = command_key_add},
    {"key ls", "", "List API keys",
     OPTIONS_JSON, 0, 0, false, .run = command_key_list},
    {"key rm", "NAME...", "Revoke API keys. Their sandboxes are paused, and left for you",
     0, 1, SIZE_MAX, false, .run = command_key_remove},
    {"pool ls", "", "List the service's pools",
     OPTIONS_JSON, 0, 0, false, .run = command_pool_list},
    {"pool refresh", "[POOL...]", "Warm pools up afresh, in the background",
     0, 0, SIZE_MAX, false, .run = command_pool_refresh},
};
// clang-format on

int main(int count, char **arguments)
{
    return parts_main(commands, ARRAY_LENGTH(commands), count, arguments);
}
