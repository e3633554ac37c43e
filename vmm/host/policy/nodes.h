/* Walking a loaded YAML document, with errors for the person who wrote it. */
#pragma once

#include "vmm/base/text.h"
#include "vmm/host/policy/syntax.h"

enum {
    MAPPING_LIMIT = 256
};

/* Whatever these functions return is borrowed from the document. */
struct nodes {
    yaml_document_t document;
    const yaml_node_t *at; /* the node that an error is about */
};

struct mapping {
    struct {
        const char *name;
        const yaml_node_t *key, *value;
    } members[MAPPING_LIMIT];
    size_t count;
};

/* Refuses an empty value. */
const char *nodes_get_text(struct nodes *nodes, const yaml_node_t *node, struct error *error);

/* The same for a shell command, with advice for the ways in which YAML misreads one. */
const char *nodes_get_command(struct nodes *nodes, const yaml_node_t *node, struct error *error);

/* A list may be left empty, and one value stands for a list of one. */
size_t nodes_count_items(const yaml_node_t *node);
const yaml_node_t *nodes_get_item(struct nodes *nodes, const yaml_node_t *node, size_t index);

/* Refuses a list that lacks its brackets: as one pattern, `.env, *.pem` would match nothing. */
bool nodes_check_list(struct nodes *nodes, const yaml_node_t *node, struct error *error);

/* With `valid`, only those keys. One of them with a dot belongs elsewhere, and is only a hint. */
bool nodes_get_mapping(struct nodes *nodes, const yaml_node_t *node, const struct text_list *valid,
                       struct mapping *mapping, struct error *error);

/* NULL if there is no such member. */
const yaml_node_t *mapping_find(const struct mapping *mapping, const char *name);

/* Leaves `*text` alone if there is no such member. */
bool nodes_get_member(struct nodes *nodes, const struct mapping *mapping, const char *name,
                      const char **text, struct error *error);
