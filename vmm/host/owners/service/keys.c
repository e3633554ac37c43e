#include "vmm/host/owners/service/keys.h"

#include <fcntl.h>
#include <nettle/memops.h>
#include <nettle/sha2.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>

#include "vmm/base/document.h"
#include "vmm/base/hex.h"
#include "vmm/base/io.h"
#include "vmm/base/threads.h"
#include "vmm/host/store/store.h"

#define FILE_KEYS "keys.json"
/* Some versions of E2B's clients refuse a key of any other shape. */
#define SECRET_PREFIX "e2b_"

enum {
    FORMAT = 1,
    SECRET_SIZE = 20,
    HASH_LENGTH = 2 * SHA256_DIGEST_SIZE,
};

char *keys_invent_secret(size_t size)
{
    scoped_free uint8_t *bytes = allocate(size, 1);
    io_random(bytes, size);
    return hex_encode(bytes, size);
}

static char *hash_of(const char *secret)
{
    uint8_t digest[SHA256_DIGEST_SIZE];
    struct sha256_ctx hash;
    sha256_init(&hash);
    sha256_update(&hash, strlen(secret), (const uint8_t *)secret);
    sha256_digest(&hash, sizeof digest, digest);
    return hex_encode(digest, sizeof digest);
}

static const char *member(json_t *entry, const char *name)
{
    return document_get_string(entry, name) ?: "";
}

bool keys_were_ever_made(const struct runtime *runtime)
{
    scoped_free char *path = store_path(runtime, SHELF_SERVICE, FILE_KEYS);
    return files_exist(path);
}

static bool is_well_formed(json_t *entries)
{
    document_each (entry, entries) {
        if (strlen(member(entry, "id")) != KEY_IDENTIFIER_LENGTH ||
            strlen(member(entry, "sha256")) != HASH_LENGTH)
            return false;
    }
    return json_is_array(entries);
}

static json_t *read_file(const char *path, struct error *error)
{
    scoped_json json_t *document = document_read(path, FORMAT, error);
    json_t *entries = json_object_get(document, "keys");
    if (is_well_formed(entries))
        return json_incref(entries);
    if (document)
        error_set(error, "%s is damaged", path);
    error_append(error, "; restore it, or remove it and make new keys");
    return NULL;
}

static json_t *read_entries(const struct runtime *runtime, struct error *error)
{
    scoped_free char *path = store_path(runtime, SHELF_SERVICE, FILE_KEYS);
    return files_exist(path) ? read_file(path, error) : json_array();
}

static bool write_entries(const struct runtime *runtime, json_t *entries, struct error *error)
{
    scoped_free char *path = store_path(runtime, SHELF_SERVICE, FILE_KEYS);
    scoped_json json_t *document = json_pack("{si sO}", "format", FORMAT, "keys", entries);
    return document_write(path, document, DURABILITY_POWER, error);
}

static int lock_entries(const struct runtime *runtime, struct error *error)
{
    scoped_free char *directory = store_path(runtime, SHELF_SERVICE, NULL);
    scoped_free char *path = store_path(runtime, SHELF_SERVICE, "keys.lock");
    return files_make_directories(directory, error)
               ? files_lock(path, O_RDWR | O_CREAT, LOCK_EX, error)
               : -1;
}

/* The index of the entry with that name or identifier, or the number of entries. */
static size_t find_entry(json_t *entries, const char *which)
{
    size_t index = 0;
    while (index < json_array_size(entries) &&
           !text_equal(member(json_array_get(entries, index), "id"), which) &&
           !text_equal(member(json_array_get(entries, index), "name"), which))
        index++;
    return index;
}

static json_t *quota_or_null(uint64_t quota)
{
    return quota ? json_integer((json_int_t)quota) : json_null();
}

char *keys_add(const struct runtime *runtime, const char *name, struct key *key,
               struct error *error)
{
    if (name && !store_check_name(name, error))
        return NULL;
    scoped_fd int lock = lock_entries(runtime, error);
    scoped_json json_t *entries = lock < 0 ? NULL : read_entries(runtime, error);
    if (!entries)
        return NULL;
    if (name && find_entry(entries, name) < json_array_size(entries)) {
        error_set(error, "a key named '%s' exists; remove it, or choose another name", name);
        return NULL;
    }
    do {
        scoped_free char *identifier = keys_invent_secret(KEY_IDENTIFIER_LENGTH / 2);
        memcpy(key->identifier, identifier, sizeof key->identifier);
    } while (find_entry(entries, key->identifier) < json_array_size(entries));
    scoped_free char *digits = keys_invent_secret(SECRET_SIZE);
    scoped_free char *secret = text_format(SECRET_PREFIX "%s", digits);
    scoped_free char *hash = hash_of(secret);
    json_array_append_new(entries,
                          json_pack("{ss ss sI so so ss}", "id", key->identifier, "name",
                                    name ?: key->identifier, "created", (json_int_t)time(NULL),
                                    "max_sandboxes", quota_or_null(key->most_sandboxes),
                                    "max_storage", quota_or_null(key->most_bytes), "sha256", hash));
    return write_entries(runtime, entries, error) ? take_pointer(&secret) : NULL;
}

bool keys_remove(const struct runtime *runtime, const char *which, struct error *error)
{
    scoped_fd int lock = lock_entries(runtime, error);
    scoped_json json_t *entries = lock < 0 ? NULL : read_entries(runtime, error);
    if (!entries)
        return false;
    if (json_array_remove(entries, find_entry(entries, which)) < 0)
        return failure(error, "there is no key named '%s'; `cordon key ls` lists them", which);
    return write_entries(runtime, entries, error);
}

json_t *keys_describe(const struct runtime *runtime, struct error *error)
{
    json_t *entries = read_entries(runtime, error);
    for (size_t index = 0; index < json_array_size(entries); index++)
        json_object_del(json_array_get(entries, index), "sha256");
    return entries;
}

struct keyring {
    const struct runtime *runtime;
    pthread_mutex_t mutex;
    char *path;
    struct stat seen; /* zeroed while there is no file */
    json_t *entries;  /* NULL while it is missing or damaged */
};

struct keyring *keyring_create(const struct runtime *runtime, const char *path, struct error *error)
{
    scoped_json json_t *readable = path ? read_file(path, error) : read_entries(runtime, error);
    if (!readable)
        return NULL;
    struct keyring *keyring = allocate(1, sizeof *keyring);
    pthread_mutex_init(&keyring->mutex, NULL);
    keyring->runtime = runtime;
    keyring->path = text_copy(path) ?: store_path(runtime, SHELF_SERVICE, FILE_KEYS);
    return keyring;
}

void keyring_destroy(struct keyring *keyring)
{
    pthread_mutex_destroy(&keyring->mutex);
    json_decref(keyring->entries);
    free(keyring->path);
    free(keyring);
}

static void refresh(struct keyring *keyring)
{
    struct stat now = {0};
    bool exists = stat(keyring->path, &now) == 0;
    const struct stat *seen = &keyring->seen;
    if (now.st_ino == seen->st_ino && now.st_size == seen->st_size &&
        now.st_ctim.tv_sec == seen->st_ctim.tv_sec && now.st_ctim.tv_nsec == seen->st_ctim.tv_nsec)
        return;
    struct error error;
    json_decref(keyring->entries);
    keyring->entries = exists ? read_file(keyring->path, &error) : NULL;
    bool failed = exists && !keyring->entries;
    /* A refusal by the system, such as for want of descriptors, may pass. */
    keyring->seen = failed && error.code != 0 ? (struct stat){0} : now;
    if (failed)
        runtime_notify(keyring->runtime, "%s", error.message);
}

bool keyring_check(struct keyring *keyring, const char *secret, struct key *key)
{
    scoped_free char *hash = hash_of(secret);
    lock_for_scope(&keyring->mutex);
    refresh(keyring);
    json_t *found = NULL;
    document_each (entry, keyring->entries) {
        if (memeql_sec(member(entry, "sha256"), hash, HASH_LENGTH))
            found = entry;
    }
    if (!found)
        return false;
    memcpy(key->identifier, member(found, "id"), sizeof key->identifier);
    key->most_sandboxes = document_get_integer(found, "max_sandboxes");
    key->most_bytes = document_get_integer(found, "max_storage");
    return true;
}

bool keyring_is_revoked(struct keyring *keyring, const char *identifier)
{
    lock_for_scope(&keyring->mutex);
    refresh(keyring);
    return keyring->entries &&
           find_entry(keyring->entries, identifier) == json_array_size(keyring->entries);
}
