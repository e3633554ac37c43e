#include "vmm/host/owners/service/configuration_reader.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/locations.h"
#include "vmm/base/units.h"
#include "vmm/host/interface/service.h"
#include "vmm/host/policy/values.h"
#include "vmm/host/saves/snapshots.h"
#include "vmm/host/store/node.h"

enum {
    COUNT_LIMIT = 100000
};

static bool replace(char **value, const char *text)
{
    text_replace(value, text);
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
    case NODE:
        return node_check_name(text, error) && replace(field->value, text);
    case REFERENCE:
        return snapshot_check_reference(text, error) && replace(field->value, text);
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
        text_append(script, "%s%s", *script ? "\n" : "", line);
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

/* NOLINTNEXTLINE(misc-no-recursion): as deep as the tables */
static bool read_value(struct reader *reader, const struct field *field, const yaml_node_t *node,
                       struct error *error)
{
    switch (field->kind) {
    case SECTION:
        return reader_read_fields(reader, node, field->value, error);
    case COMMANDS:
        return read_commands(reader, node, field->value, error);
    case ROOTS:
        return read_roots(reader, node, field->value, error);
    case CUSTOM: {
        const struct custom_field *custom = field->value;
        return custom->read(reader, node, custom->context, error);
    }
    default:
        return read_scalar(reader, field, node, error);
    }
}

/* NOLINTNEXTLINE(misc-no-recursion): as above */
bool reader_read_fields(struct reader *reader, const yaml_node_t *node, const struct field *fields,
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
        if (value && !read_value(reader, field, value, error))
            return failure_within(error, "%s", field->name);
    }
    return true;
}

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
