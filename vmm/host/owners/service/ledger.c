#include "vmm/host/owners/service/ledger.h"

#include <nettle/memops.h>
#include <string.h>
#include <unistd.h>

#include "vmm/base/clock.h"
#include "vmm/base/document.h"
#include "vmm/base/threads.h"

#define SHELF_LEASES SHELF_SERVICE "/leases"

enum {
    FORMAT = 1,
    TOKEN_SIZE = 24,
};

struct account {
    struct lease lease; /* first, so that either leads to the other */
    struct leases *leases;
    pthread_mutex_t file_mutex; /* taken before the table's */

    /* Under the table's mutex. */
    LIST_ENTRY(account) link;
    size_t holds;
    bool ended;
    enum lease_phase phase;
    int64_t deadline;
    bool in_use;
    int64_t last_used; /* monotonic */
    int64_t unattended_until;
};

struct leases {
    struct service *service;
    pthread_mutex_t mutex;
    LIST_HEAD(, account) accounts;
    LIST_HEAD(, seats) seats;
};

static struct account *account_of(struct lease *lease)
{
    return (struct account *)lease;
}

struct service *lease_service(const struct lease *lease)
{
    return ((const struct account *)lease)->leases->service;
}

const char *lease_phase_name(enum lease_phase phase)
{
    return (const char *[]){"running", "idle", "paused", "ending", "kept"}[phase];
}

static void account_destroy(struct account *account)
{
    struct lease *lease = &account->lease;
    free(lease->name);
    free(lease->identifier);
    free(lease->key);
    free(lease->access_token);
    free(lease->traffic_token);
    free(lease->template);
    free(lease->idempotency);
    json_decref(lease->metadata);
    pthread_mutex_destroy(&account->file_mutex);
    free(account);
}
DEFINE_CLEANUP(account)

static json_t *encode(const struct lease *lease, enum lease_phase phase, int64_t deadline)
{
    return json_pack("{si ss ss ss ss ss? ss ss? sO sI sI sI sI sb sb ss sI}", "format", FORMAT,
                     "name", lease->name, "id", lease->identifier, "key", lease->key,
                     "access_token", lease->access_token, "traffic_token", lease->traffic_token,
                     "template", lease->template, "idempotency", lease->idempotency, "metadata",
                     lease->metadata, "started_ms", (json_int_t)lease->started, "cpus",
                     (json_int_t)lease->cpus, "memory", (json_int_t)lease->memory, "disk",
                     (json_int_t)lease->disk, "pauses_at_timeout", lease->pauses_at_timeout,
                     "resumes_on_traffic", lease->resumes_on_traffic, "phase",
                     lease_phase_name(phase), "deadline_ms", (json_int_t)deadline);
}

/* NULL if `object` is damaged. */
static struct account *decode(struct leases *leases, json_t *object)
{
    scoped(account_cleanup) struct account *account = allocate(1, sizeof *account);
    struct lease *lease = &account->lease;
    *lease = (struct lease){
        .name = document_get_text(object, "name"),
        .identifier = document_get_text(object, "id"),
        .key = document_get_text(object, "key"),
        .access_token = document_get_text(object, "access_token"),
        .traffic_token = document_get_text(object, "traffic_token"),
        .template = document_get_text(object, "template"),
        .idempotency = document_get_text(object, "idempotency"),
        .metadata = json_deep_copy(json_object_get(object, "metadata")),
        .started = document_get_integer(object, "started_ms"),
        .cpus = document_get_integer(object, "cpus"),
        .memory = document_get_integer(object, "memory"),
        .disk = document_get_integer(object, "disk"),
        .pauses_at_timeout = document_get_flag(object, "pauses_at_timeout"),
        .resumes_on_traffic = document_get_flag(object, "resumes_on_traffic"),
    };
    pthread_mutex_init(&account->file_mutex, NULL);
    account->leases = leases;
    account->deadline = document_get_integer(object, "deadline_ms");
    account->last_used = clock_milliseconds();
    const char *phase = document_get_string(object, "phase");
    while (account->phase < LEASE_PHASE_COUNT &&
           !text_equal(lease_phase_name(account->phase), phase))
        account->phase++;
    bool whole = lease->name && lease->identifier && lease->key && lease->access_token &&
                 lease->template && json_is_object(lease->metadata) &&
                 account->phase < LEASE_PHASE_COUNT;
    return whole ? take_pointer(&account) : NULL;
}

static char *path_of(const struct leases *leases, const char *name)
{
    return store_path(leases->service->runtime, SHELF_LEASES, name);
}

struct leases *leases_create(struct service *service)
{
    struct leases *leases = allocate(1, sizeof *leases);
    leases->service = service;
    pthread_mutex_init(&leases->mutex, NULL);
    return leases;
}

void leases_destroy(struct leases *leases)
{
    for (struct account *account = LIST_FIRST(&leases->accounts), *next; account; account = next) {
        next = LIST_NEXT(account, link);
        account_destroy(account);
    }
    pthread_mutex_destroy(&leases->mutex);
    free(leases);
}

bool leases_load(struct leases *leases, struct error *error)
{
    scoped_free char *directory = path_of(leases, NULL);
    scoped_text_list struct text_list names = {0};
    if (!files_make_directories(directory, error) || !files_list(directory, &names, error))
        return false;
    lock_for_scope(&leases->mutex);
    for (size_t index = 0; index < names.count; index++) {
        scoped_free char *path = path_of(leases, names.items[index]);
        struct error problem;
        scoped_json json_t *object = document_read(path, FORMAT, &problem);
        scoped(account_cleanup) struct account *account = decode(leases, object);
        if (account ? !text_equal(account->lease.name, names.items[index])
                    : files_is_unfinished(path)) {
            unlink(path); /* the temporary file of a write that was cut short */
        } else if (!account) {
            runtime_notify(leases->service->runtime, "the lease %s cannot be read", path);
        } else {
            LIST_INSERT_HEAD(&leases->accounts, account, link);
            account = NULL;
        }
    }
    return true;
}

bool seats_take(struct seats *seats, struct leases *leases, uint32_t quota, struct error *error)
{
    lock_for_scope(&leases->mutex);
    size_t count = 0;
    struct account *account;
    struct seats *other;
    LIST_FOREACH (account, &leases->accounts, link)
        count += account->phase < LEASE_ENDING && text_equal(account->lease.key, seats->key);
    LIST_FOREACH (other, &leases->seats, link) {
        if (!text_equal(other->key, seats->key))
            continue;
        if (seats->idempotency && text_equal(other->idempotency, seats->idempotency))
            return refusal(error, EBUSY,
                           "a request with this Idempotency-Key is under way; ask again");
        count += other->count;
    }
    if (count + seats->count > quota)
        return refusal(error, EMFILE,
                       "this key has %zu of the %u sandboxes that its quota allows, paused ones "
                       "included, and asks for %u more; kill some first",
                       count, quota, seats->count);
    seats->leases = leases;
    LIST_INSERT_HEAD(&leases->seats, seats, link);
    return true;
}

void seats_release(struct seats *seats)
{
    if (!seats->leases)
        return;
    lock_for_scope(&seats->leases->mutex);
    LIST_REMOVE(seats, link);
}

struct lease *leases_grant(struct leases *leases, const struct lease *wish, struct seats *seats,
                           const struct sandbox *sandbox, int64_t milliseconds, struct error *error)
{
    scoped_free char *access_token = keys_invent_secret(TOKEN_SIZE);
    scoped_free char *traffic_token = wish->traffic_token ? keys_invent_secret(TOKEN_SIZE) : NULL;
    const struct shape *shape = &sandbox->specification.shape;
    struct lease lease = *wish;
    lease.name = sandbox->name;
    lease.identifier = sandbox->identifier;
    lease.access_token = access_token;
    lease.traffic_token = traffic_token;
    lease.started = clock_epoch_milliseconds();
    lease.cpus = shape->cpus;
    lease.memory = shape->memory;
    lease.disk = shape->disk;
    scoped_json json_t *object =
        encode(&lease, sandbox->kept ? LEASE_KEPT : LEASE_RUNNING, lease.started + milliseconds);
    scoped_free char *path = path_of(leases, lease.name);
    if (!document_write(path, object, sandbox->kept ? DURABILITY_POWER : DURABILITY_PROCESS, error))
        return NULL;
    struct account *account = decode(leases, object);
    account->holds = 1;
    lock_for_scope(&leases->mutex);
    LIST_INSERT_HEAD(&leases->accounts, account, link);
    if (seats)
        seats->count--;
    return &account->lease;
}

void lease_end(struct lease *lease)
{
    struct account *account = account_of(lease);
    lock_for_scope(&account->file_mutex);
    if (account->ended)
        return;
    scoped_free char *path = path_of(account->leases, lease->name);
    unlink(path);
    pthread_mutex_lock(&account->leases->mutex);
    account->ended = true;
    LIST_REMOVE(account, link);
    pthread_mutex_unlock(&account->leases->mutex);
}

bool lease_update(struct lease *lease, enum lease_phase phase, int64_t deadline,
                  struct error *error)
{
    struct account *account = account_of(lease);
    lock_for_scope(&account->file_mutex);
    if (account->phase >= LEASE_ENDING && phase <= account->phase)
        return true;
    pthread_mutex_lock(&account->leases->mutex);
    if (account->phase != phase)
        account->last_used = clock_milliseconds();
    account->phase = phase;
    account->deadline = deadline;
    pthread_mutex_unlock(&account->leases->mutex);
    scoped_json json_t *object = encode(lease, phase, deadline);
    scoped_free char *path = path_of(account->leases, lease->name);
    /* A lease is as durable as its sandbox, whose memory outlasts a power cut only when paused. */
    bool lasts = phase != LEASE_RUNNING && phase != LEASE_ENDING;
    return account->ended ||
           document_write(path, object, lasts ? DURABILITY_POWER : DURABILITY_PROCESS, error);
}

static struct lease *search(struct leases *leases, bool even_if_over,
                            bool (*matches)(void *context, const struct lease *lease),
                            void *context)
{
    lock_for_scope(&leases->mutex);
    struct account *account;
    LIST_FOREACH (account, &leases->accounts, link) {
        if ((account->phase >= LEASE_ENDING && !even_if_over) || !matches(context, &account->lease))
            continue;
        /* The keeper will end it soon, but its tokens must stop working at once. */
        if (keyring_is_revoked(leases->service->keyring, account->lease.key))
            return NULL;
        account->holds++;
        return &account->lease;
    }
    return NULL;
}

struct lease *leases_search(struct leases *leases,
                            bool (*matches)(void *context, const struct lease *lease),
                            void *context)
{
    return search(leases, false, matches, context);
}

static bool has_name(void *name, const struct lease *lease)
{
    return text_equal(name, lease->name);
}

struct lease *leases_find(struct leases *leases, const char *name)
{
    return leases_search(leases, has_name, (void *)name);
}

struct lease *leases_find_any(struct leases *leases, const char *name)
{
    return search(leases, true, has_name, (void *)name);
}

struct lease_list leases_list(struct leases *leases, const char *key)
{
    lock_for_scope(&leases->mutex);
    struct lease_list list = {0};
    struct account *account;
    LIST_FOREACH (account, &leases->accounts, link) {
        if (key && !text_equal(key, account->lease.key))
            continue;
        account->holds++;
        /* NOLINTNEXTLINE(bugprone-sizeof-expression): the elements are pointers */
        *array_append(list.items, list.count) = &account->lease;
    }
    return list;
}

struct census service_count(struct service *service)
{
    struct leases *leases = service->leases;
    lock_for_scope(&leases->mutex);
    struct census census = {.expired = service->expired, .paused_idle = service->paused_idle};
    struct account *account;
    LIST_FOREACH (account, &leases->accounts, link)
        census.phases[account->phase]++;
    return census;
}

void lease_list_clear(struct lease_list *list)
{
    while (list->count > 0)
        lease_release(&list->items[--list->count]);
    free_pointer(&list->items);
}

struct lease *lease_hold(struct lease *lease)
{
    struct account *account = account_of(lease);
    lock_for_scope(&account->leases->mutex);
    account->holds++;
    return lease;
}

void lease_release(struct lease **lease)
{
    if (!*lease)
        return;
    struct account *account = account_of(take_pointer(lease));
    lock_for_scope(&account->leases->mutex);
    if (--account->holds > 0)
        return;
    if (account->in_use)
        account->last_used = clock_milliseconds();
    account->in_use = false;
    if (account->ended)
        account_destroy(account);
}

bool lease_token_matches(const char *token, const char *presented)
{
    return token && presented && strlen(token) == strlen(presented) &&
           memeql_sec(token, presented, strlen(token));
}

struct standing lease_standing(struct lease *lease)
{
    struct account *account = account_of(lease);
    lock_for_scope(&account->leases->mutex);
    return (struct standing){account->phase, account->deadline,
                             account->in_use ? 0 : clock_milliseconds() - account->last_used};
}

bool lease_is_over(struct lease *lease)
{
    return lease_standing(lease).phase >= LEASE_ENDING;
}

bool lease_has_run_out(struct lease *lease)
{
    struct standing standing = lease_standing(lease);
    return standing.phase >= LEASE_ENDING ||
           (!lease->pauses_at_timeout && standing.phase != LEASE_PAUSED &&
            standing.deadline <= clock_epoch_milliseconds());
}

void lease_touch(struct lease *lease)
{
    struct account *account = account_of(lease);
    lock_for_scope(&account->leases->mutex);
    account->in_use = true;
}

bool lease_begin_attending(struct lease *lease)
{
    struct account *account = account_of(lease);
    lock_for_scope(&account->leases->mutex);
    if (account->ended || account->unattended_until > clock_epoch_milliseconds())
        return false;
    account->unattended_until = INT64_MAX;
    return true;
}

void lease_end_attending(struct lease *lease, int64_t not_again_before)
{
    struct account *account = account_of(lease);
    lock_for_scope(&account->leases->mutex);
    account->unattended_until = not_again_before;
}
