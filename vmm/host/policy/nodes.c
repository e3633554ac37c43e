#include "vmm/host/policy/nodes.h"

#include <string.h>

#include "vmm/base/spelling.h"

static const yaml_node_t *visit(struct nodes *nodes, int index)
{
    return nodes->at = yaml_document_get_node(&nodes->document, index);
}

const char *nodes_get_text(struct nodes *nodes, const yaml_node_t *node, struct error *error)
{
    nodes->at = node;
    if (node->type != YAML_SCALAR_NODE)
        error_set(error, "a list or a mapping cannot go here; give one value");
    else if (syntax_is_null(node) || node->data.scalar.length == 0)
        error_set(error, "the value is missing; give one, or remove the line");
    else
        return (const char *)node->data.scalar.value;
    return NULL;
}

const char *nodes_get_command(struct nodes *nodes, const yaml_node_t *node, struct error *error)
{
    const char *text = nodes_get_text(nodes, node, error);
    if (!text && node->type != YAML_SCALAR_NODE)
        error_set(
            error,
            "this is not one command; put it in quotes if it holds `: ` or starts with [ or {");
    return text;
}

size_t nodes_count_items(const yaml_node_t *node)
{
    if (node->type != YAML_SEQUENCE_NODE)
        return !syntax_is_null(node);
    return node->data.sequence.items.top - node->data.sequence.items.start;
}

const yaml_node_t *nodes_get_item(struct nodes *nodes, const yaml_node_t *node, size_t index)
{
    return node->type == YAML_SEQUENCE_NODE ? visit(nodes, node->data.sequence.items.start[index])
                                            : node;
}

const yaml_node_t *mapping_find(const struct mapping *mapping, const char *name)
{
    for (size_t index = 0; index < mapping->count; index++) {
        if (text_equal(mapping->members[index].name, name))
            return mapping->members[index].value;
    }
    return NULL;
}

bool nodes_get_mapping(struct nodes *nodes, const yaml_node_t *node, const struct text_list *valid,
                       struct mapping *mapping, struct error *error)
{
    nodes->at = node;
    mapping->count = 0;
    if (node->type != YAML_MAPPING_NODE)
        return syntax_is_null(node) ||
               failure(error, "keys are expected here; write them like `%s: ...`",
                       valid && valid->items ? valid->items[0] : "NAME");
    for (const yaml_node_pair_t *pair = node->data.mapping.pairs.start;
         pair < node->data.mapping.pairs.top; pair++) {
        const yaml_node_t *value = visit(nodes, pair->value);
        const yaml_node_t *key = visit(nodes, pair->key);
        const char *name = nodes_get_text(nodes, key, error);
        if (!name)
            return false;
        if (valid && (strchr(name, '.') || !text_list_contains(valid, name))) {
            const char *nearest = spelling_nearest(name, valid);
            const char *dot = strchr(nearest, '.');
            error_set(error, "unknown key '%.64s'; the nearest valid key is '%s'", name,
                      dot ? dot + 1 : nearest);
            if (dot)
                error_append(error, ", indented under '%.*s'", (int)(dot - nearest), nearest);
            return false;
        }
        if (mapping_find(mapping, name))
            return failure(error, "duplicate key '%.64s'; join it with the one above", name);
        if (mapping->count == MAPPING_LIMIT)
            return failure(error, "there are more than %d keys; remove some", MAPPING_LIMIT);
        mapping->members[mapping->count++] = (__typeof__(*mapping->members)){name, key, value};
    }
    nodes->at = node;
    return true;
}

bool nodes_get_member(struct nodes *nodes, const struct mapping *mapping, const char *name,
                      const char **text, struct error *error)
{
    const yaml_node_t *node = mapping_find(mapping, name);
    if (node)
        *text = nodes_get_text(nodes, node, error);
    return !node || *text;
}

bool nodes_check_list(struct nodes *nodes, const yaml_node_t *node, struct error *error)
{
    nodes->at = node;
    return node->type != YAML_SCALAR_NODE || node->data.scalar.style != YAML_PLAIN_SCALAR_STYLE ||
           !strpbrk((const char *)node->data.scalar.value, ", ") ||
           failure(error, "this may be several values; write [a, b], or put one in quotes");
}
