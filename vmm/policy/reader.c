#include "vmm/policy/reader.h"

#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/locations.h"
#include "vmm/base/shell.h"
#include "vmm/policy/spelling.h"
#include "vmm/policy/syntax.h"
#include "vmm/policy/values.h"

enum {
    RULE_LIMIT = 2048,
    MEMBER_LIMIT = 256 /* of one mapping, and of a secret's methods and paths */
};

struct reader {
    struct policy_file *file;
    enum policy_layer layer;
    yaml_document_t document;
    const yaml_node_t *at; /* the node that an error is about */
};

static const yaml_node_t *visit(struct reader *reader, int index)
{
    return reader->at = yaml_document_get_node(&reader->document, index);
}

static const char *get_text(struct reader *reader, const yaml_node_t *node, struct error *error)
{
    reader->at = node;
    if (node->type != YAML_SCALAR_NODE)
        error_set(error, "a list or a mapping cannot go here; give one value");
    else if (syntax_is_null(node) || node->data.scalar.length == 0)
        error_set(error, "the value is missing; give one, or remove the line");
    else
        return (const char *)node->data.scalar.value;
    return NULL;
}

/* A list may be left empty, and one value stands for a list of one. */
static size_t count_items(const yaml_node_t *node)
{
    if (node->type != YAML_SEQUENCE_NODE)
        return !syntax_is_null(node);
    return node->data.sequence.items.top - node->data.sequence.items.start;
}

static const yaml_node_t *get_item(struct reader *reader, const yaml_node_t *node, size_t index)
{
    return node->type == YAML_SEQUENCE_NODE ? visit(reader, node->data.sequence.items.start[index])
                                            : node;
}

struct mapping {
    struct {
        const char *name;
        const yaml_node_t *key, *value;
    } members[MEMBER_LIMIT];
    size_t count;
};

static const yaml_node_t *find_member(const struct mapping *mapping, const char *name)
{
    for (size_t index = 0; index < mapping->count; index++) {
        if (text_equal(mapping->members[index].name, name))
            return mapping->members[index].value;
    }
    return NULL;
}

/* With `valid`, only those keys. One of them with a dot belongs elsewhere, and is only a hint. */
static bool get_mapping(struct reader *reader, const yaml_node_t *node,
                        const struct text_list *valid, struct mapping *mapping, struct error *error)
{
    reader->at = node;
    mapping->count = 0;
    if (node->type != YAML_MAPPING_NODE)
        return syntax_is_null(node) ||
               failure(error, "keys are expected here; write them like `%s: ...`",
                       valid ? valid->items[0] : "NAME");
    for (const yaml_node_pair_t *pair = node->data.mapping.pairs.start;
         pair < node->data.mapping.pairs.top; pair++) {
        const yaml_node_t *value = visit(reader, pair->value);
        const yaml_node_t *key = visit(reader, pair->key);
        const char *name = get_text(reader, key, error);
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
        if (find_member(mapping, name))
            return failure(error, "duplicate key '%.64s'; join it with the one above", name);
        if (mapping->count == MEMBER_LIMIT)
            return failure(error, "there are more than %d keys; remove some", MEMBER_LIMIT);
        mapping->members[mapping->count++] = (__typeof__(*mapping->members)){name, key, value};
    }
    reader->at = node;
    return true;
}

static bool get_record(struct reader *reader, const yaml_node_t *node, const char *const *names,
                       struct mapping *mapping, struct error *error)
{
    scoped_text_list struct text_list valid = {0};
    for (; *names; names++)
        text_list_add(&valid, *names);
    return get_mapping(reader, node, &valid, mapping, error);
}

/* Leaves `*text` alone if there is no such member. */
static bool get_member(struct reader *reader, const struct mapping *mapping, const char *name,
                       const char **text, struct error *error)
{
    const yaml_node_t *node = find_member(mapping, name);
    if (node)
        *text = get_text(reader, node, error);
    return !node || *text;
}

static bool get_texts(struct reader *reader, const struct mapping *mapping, const char *name,
                      struct text_list *list, struct error *error)
{
    const yaml_node_t *node = find_member(mapping, name);
    if (!node)
        return true;
    reader->at = node;
    if (count_items(node) == 0 || count_items(node) > MEMBER_LIMIT)
        return failure(error, "give 1 to %d %s, or remove the key to allow any", MEMBER_LIMIT,
                       name);
    for (size_t index = 0; index < count_items(node); index++) {
        const char *text = get_text(reader, get_item(reader, node, index), error);
        if (!text)
            return false;
        text_list_add(list, text);
    }
    return true;
}

static char *absolute_path(const struct reader *reader, const char *path, struct error *error)
{
    if (path[0] == '/')
        return text_copy(path);
    if (!text_starts_with(path, "~/"))
        return text_format("%s/%s", reader->file->directory,
                           text_starts_with(path, "./") ? path + 2 : path);
    const char *home = locations_user_home();
    if (reader->layer == POLICY_ORGANISATION) {
        /* No variable may move what the ceiling permits. */
        const struct passwd *account = getpwuid(getuid());
        home = account ? account->pw_dir : NULL;
    }
    if (!home)
        error_set(error, "there is no home directory for ~; give an absolute path");
    return home ? text_format("%s%s", home, path + 1) : NULL;
}

static bool read_mount(struct reader *reader, const yaml_node_t *node, struct policy_rule *rule,
                       struct error *error)
{
    struct mapping mount;
    const char *host = NULL, *guest = NULL, *mode = "ro";
    if (!get_record(reader, node, (const char *[]){"host", "guest", "mode", NULL}, &mount, error) ||
        !get_member(reader, &mount, "host", &host, error) ||
        !get_member(reader, &mount, "guest", &guest, error) ||
        !get_member(reader, &mount, "mode", &mode, error))
        return false;
    rule->number = strcasecmp(mode, "rw") == 0;
    if (!rule->number && strcasecmp(mode, "ro") != 0)
        return failure(error, "'%s' is not a mount's mode; use ro or rw", mode);
    reader->at = node;
    if (!host || (guest ? guest[0] != '/' : reader->layer != POLICY_ORGANISATION))
        return failure(error, "a mount needs two paths; write {host: DIR, guest: /data}");
    rule->detail = text_copy(guest);
    for (size_t end = guest ? strlen(guest) : 0; end > 1 && guest[end - 1] == '/';)
        rule->detail[--end] = '\0';
    rule->text = absolute_path(reader, host, error);
    return rule->text != NULL;
}

/* The proxy runs it from anywhere, so it has to find its own way to the file's directory. */
static char *command_in_directory(const char *directory, const char *command)
{
    scoped_free char *quoted = shell_quote(directory);
    return text_format("cd %s || exit; %s", quoted, command);
}

static bool read_secret(struct reader *reader, const yaml_node_t *node, struct policy_rule *rule,
                        struct error *error)
{
    static const char *const keys[] = {"variable", "host",    "env",   "file",
                                       "command",  "methods", "paths", NULL};
    struct secret_rule *secret = &rule->secret;
    struct mapping mapping;
    const char *variable = NULL, *host = NULL, *source = NULL, *file = NULL, *command = NULL;
    if (!get_record(reader, node, keys, &mapping, error) ||
        !get_member(reader, &mapping, "variable", &variable, error) ||
        !get_member(reader, &mapping, "host", &host, error) ||
        !get_member(reader, &mapping, "env", &source, error) ||
        !get_member(reader, &mapping, "file", &file, error) ||
        !get_member(reader, &mapping, "command", &command, error) ||
        !get_texts(reader, &mapping, "methods", &secret->methods, error) ||
        !get_texts(reader, &mapping, "paths", &secret->paths, error))
        return false;
    reader->at = node;
    if (!variable || !host)
        return failure(error, "a secret needs a variable and a host; write "
                              "{variable: API_KEY, host: api.example.com}");
    if (!!source + !!file + !!command > 1)
        return failure(error, "a secret has one source; keep one of env, file and command");
    rule->text = text_copy(variable);
    secret->variable = text_copy(variable);
    secret->host = text_copy(host);
    secret->source = file      ? SECRET_FROM_FILE
                     : command ? SECRET_FROM_COMMAND
                               : SECRET_FROM_ENVIRONMENT;
    secret->origin = file      ? absolute_path(reader, file, error)
                     : command ? command_in_directory(reader->file->directory, command)
                               : text_copy(source ?: variable);
    return secret->origin && secret_rule_check(secret, error);
}

static struct policy_rule begin_rule(const struct reader *reader, enum policy_key key,
                                     const yaml_node_t *node)
{
    return (struct policy_rule){
        .key = key,
        .layer = reader->layer,
        .origin = text_format("%s:%zu", reader->file->path, node->start_mark.line + 1),
    };
}

static bool add_rule(struct reader *reader, const struct policy_rule *rule, struct error *error)
{
    policy_add(&reader->file->policy, rule);
    return reader->file->policy.count <= RULE_LIMIT ||
           failure(error, "there are more than %d rules; use wider patterns", RULE_LIMIT);
}

static bool add_hosts(struct reader *reader, const struct policy_rule *model, const char *text,
                      struct error *error)
{
    scoped_text_list struct text_list patterns = {0};
    bool valid = network_patterns_add(&patterns, text, error);
    for (size_t index = 0; valid && index < patterns.count; index++) {
        struct policy_rule borrowed = *model;
        borrowed.text = patterns.items[index];
        valid = add_rule(reader, &borrowed, error);
    }
    return valid;
}

static bool read_value(struct reader *reader, enum policy_key key, const yaml_node_t *node,
                       struct error *error)
{
    scoped_policy_rule struct policy_rule rule = begin_rule(reader, key, node);
    if (key == POLICY_MOUNT || key == POLICY_SECRET)
        return (key == POLICY_MOUNT ? read_mount : read_secret)(reader, node, &rule, error) &&
               add_rule(reader, &rule, error);
    const char *text = get_text(reader, node, error);
    if (!text)
        return false;
    if (key == POLICY_ALLOW || key == POLICY_DENY_HOST)
        return add_hosts(reader, &rule, text, error);
    scoped_free char *value =
        key == POLICY_UPSTREAM_CA ? absolute_path(reader, text, error) : text_copy(text);
    return value && policy_value_parse(&rule, value, error) && add_rule(reader, &rule, error);
}

static bool read_variables(struct reader *reader, const yaml_node_t *node, struct error *error)
{
    struct mapping mapping;
    bool valid = get_mapping(reader, node, NULL, &mapping, error);
    for (size_t index = 0; valid && index < mapping.count; index++) {
        const yaml_node_t *value = mapping.members[index].value;
        reader->at = mapping.members[index].key;
        scoped_policy_rule struct policy_rule rule =
            begin_rule(reader, POLICY_SET_VARIABLE, reader->at);
        if (value->type != YAML_SCALAR_NODE || syntax_is_null(value))
            return failure(error, "a variable needs one value; write \"\" for an empty one");
        rule.detail = text_copy((const char *)value->data.scalar.value);
        valid = policy_value_parse(&rule, mapping.members[index].name, error) &&
                add_rule(reader, &rule, error);
    }
    return valid;
}

static bool read_key(struct reader *reader, enum policy_key key, const yaml_node_t *node,
                     struct error *error)
{
    enum policy_nature nature = policy_key_definition(key)->nature;
    if (key == POLICY_SET_VARIABLE)
        return read_variables(reader, node, error);
    bool choices = key == POLICY_IMAGE && reader->layer == POLICY_ORGANISATION && count_items(node);
    if (nature != POLICY_GRANT && nature != POLICY_RESTRICTION && !choices)
        return read_value(reader, key, node, error);
    reader->at = node;
    /* Taken as one pattern, `deny: .env, *.pem` would silently deny nothing. */
    if (node->type == YAML_SCALAR_NODE && node->data.scalar.style == YAML_PLAIN_SCALAR_STYLE &&
        strpbrk((const char *)node->data.scalar.value, ", "))
        return failure(error, "this may be several values; write [a, b], or put one in quotes");
    scoped_policy_rule struct policy_rule stated = begin_rule(reader, key, node);
    bool valid = nature != POLICY_GRANT || add_rule(reader, &stated, error);
    for (size_t index = 0; valid && index < count_items(node); index++)
        valid = read_value(reader, key, get_item(reader, node, index), error);
    return valid;
}

/* The keys that may follow `prefix`, and then as hints those of the other sections. */
static void list_keys(const char *prefix, struct text_list *names)
{
    scoped_text_list struct text_list hints = {0};
    for (enum policy_key key = 0; key < POLICY_KEY_COUNT; key++) {
        const char *name = policy_key_definition(key)->name;
        if (key != POLICY_READ_ONLY && text_starts_with(name, prefix)) {
            const char *rest = name + strlen(prefix);
            scoped_free char *member = text_format("%.*s", (int)strcspn(rest, "."), rest);
            text_list_add(names, member);
        }
        if (strchr(name, '.'))
            text_list_add(&hints, name);
    }
    text_list_extend(names, &hints);
}

/* NOLINTNEXTLINE(misc-no-recursion): the names of keys have one dot at most */
static bool read_section(struct reader *reader, const char *prefix, const yaml_node_t *node,
                         struct error *error)
{
    scoped_text_list struct text_list valid = {0};
    struct mapping mapping;
    list_keys(prefix, &valid);
    if (!get_mapping(reader, node, &valid, &mapping, error))
        return false;
    for (size_t index = 0; index < mapping.count; index++) {
        const yaml_node_t *value = mapping.members[index].value;
        scoped_free char *name = text_format("%s%s", prefix, mapping.members[index].name);
        scoped_free char *section = text_format("%s.", name);
        enum policy_key key = 0;
        while (key < POLICY_KEY_COUNT && !text_equal(policy_key_definition(key)->name, name))
            key++;
        if (key == POLICY_KEY_COUNT && !read_section(reader, section, value, error))
            return false;
        if (key < POLICY_KEY_COUNT && !read_key(reader, key, value, error))
            return failure_within(error, "%s", name);
    }
    return true;
}

bool reader_parse(struct policy_file *file, enum policy_layer layer, struct error *error)
{
    struct reader reader = {.file = file, .layer = layer};
    if (!syntax_load(file->path, &file->bytes, &reader.document, error))
        return false;
    const yaml_node_t *root = yaml_document_get_root_node(&reader.document);
    bool valid = !root || read_section(&reader, "", root, error) ||
                 failure_within(error, "%s:%zu", file->path, reader.at->start_mark.line + 1);
    yaml_document_delete(&reader.document);
    return valid;
}
