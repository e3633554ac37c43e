#include "vmm/shared/paths/credential_kinds.h"

#include <ctype.h>
#include <fnmatch.h>
#include <limits.h>
#include <string.h>
#include <strings.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/path.h"
#include "vmm/base/text.h"
#include "vmm/shared/paths/spelling.h"

#define LIST(...) ((const char *const[]){__VA_ARGS__, NULL})

enum {
    BARE_KEY_LIMIT = 16 << 10, /* a larger *.key is a presentation or a table */
};

struct name_rule {
    const char *name;      /* with at most one star */
    const char *directory; /* the end of the path above it, or NULL for any */
    enum credential_kind kind;
    unsigned char length;
};

#define WITHIN(directory, name, kind)                                                              \
    {                                                                                              \
        name, directory, CREDENTIAL_##kind, sizeof(name) - 1                                       \
    }
#define NAMED(name, kind) WITHIN(NULL, name, kind)

/* The first that matches decides. */
static const struct name_rule name_rules[] = {
    NAMED("*.pub", NONE),
    NAMED(".env", ALWAYS),
    NAMED(".env.*", ALWAYS),
    NAMED(".env-*", ALWAYS),
    NAMED(".env_*", ALWAYS),
    NAMED("*.env", ALWAYS),
    NAMED("*.env.local", ALWAYS),
    NAMED(".dev.vars", ALWAYS),
    NAMED(".dev.vars.*", ALWAYS),
    NAMED(".envrc", SETTINGS),
    NAMED(".envrc.*", SETTINGS),
    NAMED(".flaskenv", SETTINGS),
    NAMED(".renviron", SETTINGS),
    NAMED(".secrets", SETTINGS),

    NAMED(".netrc", ALWAYS),
    NAMED("_netrc", ALWAYS),
    NAMED(".authinfo", ALWAYS),
    NAMED(".pgpass", ALWAYS),
    NAMED(".git-credentials", ALWAYS),
    NAMED(".vault-token", ALWAYS),
    NAMED(".vault_pass*", ALWAYS),
    NAMED(".dockercfg", ALWAYS),
    NAMED(".credentials.json", ALWAYS),
    NAMED("kubeconfig", ALWAYS),
    NAMED("*.kubeconfig", ALWAYS),
    NAMED("kubeconfig.y*ml", ALWAYS),
    NAMED("application_default_credentials.json", ALWAYS),
    NAMED("credentials.tfrc.json", ALWAYS),
    NAMED("msal_token_cache.*", ALWAYS),
    WITHIN("/.aws/", "credentials", ALWAYS),
    WITHIN("/.aws/", "config", SETTINGS),
    WITHIN("/.aws/sso/cache/", "*.json", ALWAYS),
    WITHIN("/.aws/cli/cache/", "*.json", ALWAYS),
    WITHIN("/.azure/", "accesstokens.json", ALWAYS),
    WITHIN("/gcloud/", "*.db", ALWAYS),
    WITHIN("/.kube/", "config", ALWAYS),
    WITHIN("/.docker/", "config.json", SETTINGS),
    WITHIN("/.cargo/", "credentials*", ALWAYS),
    WITHIN("/.cargo/", "config*", SETTINGS),
    WITHIN("/.gem/", "credentials", ALWAYS),
    WITHIN("/.bundle/", "config", SETTINGS),
    WITHIN("/.m2/", "settings.xml", SETTINGS),
    WITHIN("/gh/", "hosts.yml", SETTINGS),
    WITHIN("/huggingface/", "token", ALWAYS),
    WITHIN("/git/", "credentials", ALWAYS),
    NAMED("credentials", SETTINGS),
    NAMED("credentials.toml", SETTINGS),
    NAMED("credentials.y*ml", SETTINGS),
    NAMED("secrets.toml", SETTINGS),
    NAMED("secrets.y*ml", SETTINGS),
    NAMED("secrets.json", SETTINGS),
    NAMED("auth.toml", SETTINGS),
    NAMED(".npmrc", SETTINGS),
    NAMED(".yarnrc", SETTINGS),
    NAMED(".yarnrc.yml", SETTINGS),
    NAMED(".pypirc", SETTINGS),
    NAMED("pip.conf", SETTINGS),
    NAMED("gradle.properties", SETTINGS),
    NAMED(".terraformrc", SETTINGS),
    NAMED(".my.cnf", SETTINGS),
    NAMED(".s3cfg", SETTINGS),
    NAMED(".boto", SETTINGS),
    NAMED("rclone.conf", SETTINGS),
    NAMED("*.tfstate", SUSPECT),

    NAMED("id_rsa", KEY_ALWAYS),
    NAMED("id_dsa", KEY_ALWAYS),
    NAMED("id_ecdsa", KEY_ALWAYS),
    NAMED("id_ed25519", KEY_ALWAYS),
    WITHIN("/private-keys-v1.d/", "*.key", KEY_ALWAYS),
    NAMED("secring.gpg", KEY_ALWAYS),
    NAMED("*.ppk", KEY_ALWAYS),
    NAMED("*.p12", KEY_ALWAYS),
    NAMED("*.pfx", KEY_ALWAYS),
    NAMED("*.jks", KEY_ALWAYS),
    NAMED("*.keystore", KEY_ALWAYS),
    NAMED("*.key", KEY_UNLESS_PUBLIC),
    NAMED("*.pem", KEY_IF_PRIVATE),
    NAMED("*.p8", KEY_IF_PRIVATE),
    NAMED("*.asc", KEY_IF_PRIVATE),
    NAMED("*.priv", KEY_IF_PRIVATE),
    NAMED("*.ovpn", KEY_IF_PRIVATE),
    WITHIN("/.ssh/", "*", KEY_IF_PRIVATE),

    NAMED("*.gitconfig", GIT_SETTINGS),
    NAMED(".gitconfig*", GIT_SETTINGS),
    NAMED(".gitmodules", GIT_SETTINGS),
    NAMED(".lfsconfig", GIT_SETTINGS),
    WITHIN("/git/", "config", GIT_SETTINGS),
};

static bool holds_any(const char *text, const char *const *words)
{
    while (*words && !strstr(text, *words))
        words++;
    return *words;
}

static bool ends_with(const char *text, size_t length, const char *end)
{
    return length >= strlen(end) && memcmp(text + length - strlen(end), end, strlen(end)) == 0;
}

/* Every name of a project is tried against every rule, so most must fail at the first test. */
static bool matches(const struct name_rule *rule, const char *name, size_t length)
{
    char first = rule->name[0], last = rule->name[rule->length - 1];
    if ((first != '*' && first != name[0]) || (last != '*' && last != name[length - 1]))
        return false;
    size_t head = strcspn(rule->name, "*");
    if (head == rule->length)
        return text_equal(rule->name, name);
    return strncmp(rule->name, name, head) == 0 &&
           ends_with(name + head, length - head, rule->name + head + 1);
}

/* For names that people and providers make up. */
static enum credential_kind kind_by_words(const char *name, size_t length)
{
    enum {
        KEY_NUMBER_LENGTH = 12 /* Google's downloads are named PROJECT-NUMBER.json */
    };
    if (ends_with(name, length, ".json")) {
        const char *dash = strrchr(name, '-');
        return (dash && strspn(dash + 1, "0123456789abcdef") == KEY_NUMBER_LENGTH) ||
                       ends_with(name, length, "sa.json") ||
                       holds_any(name, LIST("cred", "secret", "key", "account", "adminsdk", "auth",
                                            "token", "gcp", "gcloud", "google", "firebase"))
                   ? CREDENTIAL_JSON
                   : CREDENTIAL_NONE;
    }
    return (!strchr(name + 1, '.') || ends_with(name, length, ".txt")) &&
                   holds_any(name, LIST("key", "id_", "rsa", "ecdsa", "25519", "ssh", "priv",
                                        "deploy", "identity"))
               ? CREDENTIAL_KEY_IF_PRIVATE
               : CREDENTIAL_NONE;
}

/* `name` is the last in `path`, or the end of that. */
static enum credential_kind kind_by_name(const char *path, size_t above, const char *name)
{
    size_t length = strlen(name);
    for (size_t index = 0; length > 0 && index < ARRAY_LENGTH(name_rules); index++) {
        const struct name_rule *rule = &name_rules[index];
        if (matches(rule, name, length) &&
            (!rule->directory || ends_with(path, above, rule->directory)))
            return rule->kind;
    }
    return length > 0 ? kind_by_words(name, length) : CREDENTIAL_NONE;
}

/* Takes off what editors and people add to the name of a copy. Returns whether there was any. */
static bool strip_copy_mark(char *name)
{
    static const char *const marks[] = {"~",     "#",    ".bak", ".backup", ".old", ".orig",
                                        ".save", ".swp", ".swo", ".tmp",    " copy"};
    size_t length = strlen(name);
    for (size_t index = 0; index < ARRAY_LENGTH(marks); index++) {
        if (length > strlen(marks[index]) && ends_with(name, length, marks[index])) {
            name[length - strlen(marks[index])] = '\0';
            return true;
        }
    }
    return false;
}

bool credential_is_example(const char *name)
{
    static const char *const words[] = {"example", "examples", "sample",   "template", "tmpl",
                                        "tpl",     "dist",     "defaults", "schema"};
    for (const char *word = name; *word; word += strspn(word, "._-")) {
        size_t length = strcspn(word, "._-");
        for (size_t index = 0; index < ARRAY_LENGTH(words); index++) {
            if (strlen(words[index]) == length && strncmp(word, words[index], length) == 0)
                return true;
        }
        word += length;
    }
    return ends_with(name, strlen(name), ".d.ts");
}

/* `inner` starts with a slash. Submodules and worktrees have their directories at any depth. */
static enum credential_kind kind_in_git_directory(const char *inner, const char *name)
{
    if (strstr(inner, "/git-crypt/keys/") || text_equal(inner, "/git-crypt/key"))
        return CREDENTIAL_ALWAYS;
    if (text_starts_with(name, "config") && !strstr(inner, "/logs/refs/"))
        return CREDENTIAL_GIT_SETTINGS;
    if (strstr(inner, "/logs/") || text_equal(name, "fetch_head"))
        return CREDENTIAL_GIT_LOG;
    if (text_starts_with(inner, "/refs/") || text_starts_with(inner, "/objects/"))
        return CREDENTIAL_NONE;
    if (strstr(name, "conf") || fnmatch("*.inc", name, 0) == 0)
        return CREDENTIAL_GIT_SETTINGS;
    return strstr(name, "credentials") && !strstr(inner, "/refs/") ? CREDENTIAL_ALWAYS
                                                                   : CREDENTIAL_NONE;
}

/* What is called NAME.git may as well be a work tree, so only git's own names count there. */
static enum credential_kind kind_in_bare_repository(const char *path)
{
    const char *git = strstr(path, ".git/");
    if (git && holds_any(git, LIST(".git/logs/head", ".git/logs/refs/", ".git/fetch_head")))
        return CREDENTIAL_GIT_LOG;
    return git && (ends_with(git, strlen(git), "/config") ||
                   holds_any(git, LIST("/config.worktree", "/config.lock")))
               ? CREDENTIAL_GIT_SETTINGS
               : CREDENTIAL_NONE;
}

/* Most of a project's names, which are so spared the rules. */
static bool is_source_or_asset(const char *path)
{
    static const char extensions[][8] = {"c",   "h",    "cc",  "cpp", "hpp",  "cs",  "go",  "rs",
                                         "js",  "jsx",  "ts",  "tsx", "mjs",  "map", "py",  "pyc",
                                         "rb",  "java", "kt",  "php", "o",    "md",  "rst", "html",
                                         "css", "svg",  "png", "jpg", "swift"};
    const char *name = path_last_name(path), *dot = strrchr(name, '.');
    char extension[sizeof extensions[0]] = "";
    if (!dot || name[0] == '.' || strlen(dot) > sizeof extension)
        return false;
    memcpy(extension, dot + 1, strlen(dot));
    for (size_t index = 0; index < ARRAY_LENGTH(extensions); index++) {
        if (memcmp(extension, extensions[index], sizeof extension) == 0)
            return true;
    }
    return false;
}

enum credential_kind credential_kind_of(const char *top, const char *path)
{
    if (is_source_or_asset(path) && !path_is_in_git(path))
        return CREDENTIAL_NONE;
    char whole[NAME_MAX + PATH_MAX + 3];
    if (strlen(top) > NAME_MAX || strlen(path) >= PATH_MAX)
        return CREDENTIAL_NONE;
    stpcpy(stpcpy(stpcpy(stpcpy(whole, "/"), top), "/"), path);
    spelling_fold(whole);
    char *name = strrchr(whole, '/') + 1;
    size_t above = name - whole;

    const char *git = strstr(whole, "/.git/") ?: strstr(whole, "/.bare/");
    enum credential_kind kind =
        git ? kind_in_git_directory(strchr(git + 1, '/'), name) : kind_in_bare_repository(whole);
    /* A branch may have any name. */
    if (kind || (git && holds_any(git, LIST("/refs/", "/objects/"))))
        return kind;

    bool is_copy = false;
    while (strip_copy_mark(name))
        is_copy = true;
    kind = kind_by_name(whole, above, name);
    if ((!kind || kind == CREDENTIAL_KEY_IF_PRIVATE) && is_copy && strchr(".#", name[0]))
        kind = kind_by_name(whole, above, name + 1) ?: kind;

    if (kind >= CREDENTIAL_KEY_ALWAYS && kind <= CREDENTIAL_KEY_IF_PRIVATE) {
        bool is_trust_store = kind == CREDENTIAL_KEY_ALWAYS &&
                              holds_any(name, LIST("trust", "cacerts", "debug.keystore"));
        return is_trust_store || credential_is_in_dependency(path) ? CREDENTIAL_NONE : kind;
    }
    if (kind == CREDENTIAL_JSON)
        return credential_is_in_dependency(path) ? CREDENTIAL_NONE : kind;
    /* Some packages ship one, and could then not be removed. So does Go itself. */
    bool is_shipped = strstr(name, "env") &&
                      (text_equal(name, "go.env") ||
                       holds_any(whole, LIST("/node_modules/", "/site-packages/", "/pkg/mod/")));
    return kind && (is_shipped || credential_is_example(name)) ? CREDENTIAL_NONE : kind;
}

bool credential_is_in_dependency(const char *path)
{
    static const char *const names[] = {
        "node_modules/",  "bower_components/",
        "site-packages/", "dist-packages/",
        "vendor/",        "third_party/",
        ".venv/",         "venv/",
        ".tox/",          "Pods/",
        "gems/",          "pkg/mod/",
        "registry/src/",  ".pnpm-store/",
        ".yarn/",
    };
    for (const char *name = path; name; name = strchr(name, '/') ? strchr(name, '/') + 1 : NULL) {
        for (size_t index = 0; index < ARRAY_LENGTH(names); index++) {
            if (name[0] == names[index][0] && text_starts_with(name, names[index]))
                return true;
        }
    }
    return false;
}

static bool contains_any(const char *bytes, size_t size, const char *const *words)
{
    while (*words && !memmem(bytes, size, *words, strlen(*words)))
        words++;
    return *words;
}

static bool holds_private_key(const char *bytes, size_t size)
{
    return contains_any(bytes, size,
                        LIST("PRIVATE KEY-----", "PRIVATE KEY BLOCK-----", "PRIVATE KEY ----",
                             "PuTTY-User-Key-File", "AGE-SECRET-KEY-", "GITCRYPTKEY"));
}

/* `at` is in the name of a setting. A value that refers to a variable or a command is no secret. */
static bool is_given_literally(const char *at)
{
    enum {
        NAME_LIMIT = 64
    };
    for (int rest = NAME_LIMIT; rest > 0 && (isalnum((unsigned char)*at) || *at == '_'); rest--)
        at++;
    size_t gap = strspn(at, "\"' \t");
    if (at[gap] && strchr("=:>", at[gap]))
        at += gap + 1;
    else if (at[gap - (gap > 0)] != '"' || gap < 2) /* as in .yarnrc */
        return false;
    at += strspn(at, "\"' \t");
    return !strchr("$`{[<%,\r\n", *at) && !text_starts_with(at, "true") &&
           !text_starts_with(at, "false");
}

static bool is_password_in_url(const char *authority)
{
    size_t length = strcspn(authority, "@/ \t\r\n");
    const char *colon = memchr(authority, ':', length);
    return authority[length] == '@' && *(colon ? colon + 1 : authority) != '$' &&
           (colon || !text_starts_with(authority, "git@"));
}

static bool holds_secret_setting(const char *bytes, size_t size)
{
    static const char *const words[] = {"token",  "secret", "passw",  "_pass",    "_auth",
                                        "auth\"", "_key",   "apikey", "key-data", "authident"};
    for (const char *at = bytes; at < bytes + size; at++) {
        if (text_starts_with(at, "://") && is_password_in_url(at + strlen("://")))
            return true;
        for (size_t index = 0; index < ARRAY_LENGTH(words); index++) {
            size_t length = strlen(words[index]);
            if (tolower((unsigned char)*at) == words[index][0] &&
                strncasecmp(at, words[index], length) == 0 && is_given_literally(at + length))
                return true;
        }
    }
    return false;
}

static bool confirm(enum credential_kind kind, const char *bytes, size_t size)
{
    switch (kind) {
    case CREDENTIAL_KEY_UNLESS_PUBLIC:
        return holds_private_key(bytes, size) ||
               (size <= BARE_KEY_LIMIT &&
                !contains_any(bytes, size, LIST("PUBLIC KEY", "CERTIFICATE", "ssh-", "DNSKEY")));
    case CREDENTIAL_KEY_IF_PRIVATE:
        /* A program that reads keys has their labels in it, and has no extension either. */
        return holds_private_key(bytes, size) && !text_starts_with(bytes, "\177ELF");
    case CREDENTIAL_SETTINGS:
        return holds_private_key(bytes, size) || holds_secret_setting(bytes, size);
    case CREDENTIAL_JSON:
        return holds_private_key(bytes, size) ||
               contains_any(bytes, size,
                            LIST("\"private_key\"", "\"client_secret\"", "\"clientSecret\"",
                                 "\"refresh_token\"", "\"access_token\"", "\"SecretAccessKey\"",
                                 "\"secretAccessKey\"", "\"auths\"", "\"github-oauth\"",
                                 "\"gitlab-token\"", "\"http-basic\"", "_API_KEY\""));
    default:
        return kind != CREDENTIAL_NONE;
    }
}

/* Windows' tools write UTF-16, in which the words that matter have a zero beside each letter. */
bool credential_kind_confirm(enum credential_kind kind, const char *bytes, size_t size)
{
    if (size < 2 || (bytes[0] && bytes[1] && (unsigned char)bytes[0] < 0xfe))
        return confirm(kind, bytes, size);
    scoped_free char *narrow = allocate(size + 1, 1);
    size_t length = 0;
    for (size_t index = 0; index < size; index++) {
        if (bytes[index])
            narrow[length++] = bytes[index];
    }
    return confirm(kind, narrow, length);
}
