/* Reads YAML by a table of keys. Private to configuration.c, which has the tables. */
#pragma once

#include "vmm/host/policy/file.h"
#include "vmm/host/policy/nodes.h"

struct reader {
    struct policy_file file;
    struct nodes nodes;
};

enum kind {
    SECTION,           /* const struct field[] */
    TEXT,              /* char * */
    ADDRESS,           /* char * */
    DOMAIN,            /* char * */
    NODE,              /* char * */
    IMAGE,             /* char * */
    REFERENCE,         /* char *; to a snapshot in a registry */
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
    CUSTOM,            /* const struct custom_field */
};

/* A key, and where its value goes. A table of them ends with one that has no name. */
struct field {
    const char *name;
    enum kind kind;
    void *value;
};

struct custom_field {
    bool (*read)(struct reader *reader, const yaml_node_t *node, void *context,
                 struct error *error);
    void *context;
};

/* `node` is a mapping with no keys but those of `fields`. A failure leaves its place in `nodes`. */
bool reader_read_fields(struct reader *reader, const yaml_node_t *node, const struct field *fields,
                        struct error *error);
