#include "vmm/host/branch/pins.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "vmm/base/clock.h"
#include "vmm/base/process.h"
#include "vmm/base/threads.h"
#include "vmm/base/units.h"
#include "vmm/host/grants/hidden_files.h"
#include "vmm/host/grants/shares.h"
#include "vmm/host/sandbox/leftovers.h"
#include "vmm/host/sandbox/share_rules.h"
#include "vmm/shared/packs/holdings.h"
#include "vmm/shared/packs/roots.h"

#define FILE_PIN "pin"

enum {
    FORMAT = 1,
    RECORD_LIMIT = 1 << 16,
    PROGRESS_MILLISECONDS = 3000,
    WAIT_MICROSECONDS = 1000,
    KEPT_SECONDS = 14 * 24 * 3600,
};

bool pin_scope_open(struct pin_scope *scope, const struct sandbox *sandbox, struct error *error)
{
    const struct specification *specification = &sandbox->specification;
    scoped_path_rule_lists struct path_rule_lists lists = {0};
    if (!shares_require_workspace(sandbox, error) ||
        !share_rules_for_reading(specification, specification->workspace, &lists, error) ||
        !(scope->rules = path_rules_create(&lists, error)) ||
        !(scope->tracking = hidden_files_open(sandbox, specification->workspace, error)))
        return false;
    path_rules_locate(scope->rules, AT_FDCWD, specification->workspace);
    shares_list_hidden(sandbox->runtime, &scope->hidden_paths);
    scope->directory = text_copy(specification->workspace);
    scope->request = (struct pin_request){.directory = scope->directory,
                                          .rules = scope->rules,
                                          .hidden_paths = &scope->hidden_paths,
                                          .tracking = scope->tracking,
                                          .whole = specification->mode == WORKSPACE_COPY};

    scoped_writer struct wire_writer description = {0};
    wire_put_text(&description, scope->directory);
    wire_put_u8(&description, scope->request.whole);
    wire_put_text_list(&description, &lists.deny);
    wire_put_text_list(&description, &specification->reveal);
    scope->key =
        text_format("%016" PRIx64, digest_of_bytes(description.data, description.size).low);
    return true;
}

void pin_scope_close(struct pin_scope *scope)
{
    path_rules_cleanup(&scope->rules);
    tracking_cleanup(&scope->tracking);
    text_list_clear(&scope->hidden_paths);
    free(scope->directory);
    free(scope->key);
}

struct pin_record {
    char *directory;
    bool flushed;
    struct item root; /* absent if it may have been lost with the host's cache */
};

static void pin_record_clear(struct pin_record *record)
{
    free(record->directory);
}

static void read_record(const struct entry *cache, struct pin_record *record)
{
    scoped_free char *path = entry_file(cache, FILE_PIN);
    scoped_writer struct wire_writer bytes = {0};
    struct error absent;
    if (!files_read(path, RECORD_LIMIT, &bytes, &absent))
        return;

    struct wire_reader reader = wire_reader_of(bytes.data, bytes.size);
    reader.failed |= wire_get_u32(&reader) != FORMAT;
    record->directory = text_copy(wire_get_text(&reader));
    const char *written_during = wire_get_text(&reader);
    wire_get_raw(&reader, &record->root, sizeof record->root);
    record->flushed = !written_during[0];
    scoped_free char *boot = record->flushed ? NULL : process_describe_boot();
    if (!wire_finished(&reader) || !(record->flushed || text_equal(written_during, boot)))
        record->root = (struct item){0};
}

static bool write_record(const struct entry *cache, struct packs *packs,
                         const struct pin_record *record, struct error *error)
{
    scoped_free char *path = entry_file(cache, FILE_PIN);
    scoped_free char *boot = record->flushed ? NULL : process_describe_boot();
    scoped_writer struct wire_writer bytes = {0};
    wire_put_u32(&bytes, FORMAT);
    wire_put_text(&bytes, record->directory);
    wire_put_text(&bytes, record->flushed ? "" : boot ?: "unknown");
    wire_put_raw(&bytes, &record->root, sizeof record->root);
    return (!record->flushed || pack_sync_all(packs, error)) &&
           files_replace(path, bytes.data, bytes.size, DURABILITY_PROCESS, error);
}

/* One pin, and all that it needs of the sandbox. */
struct errand {
    const struct runtime *runtime;
    struct pin_scope scope;
    struct host_watch *watch;
    bool flushes;
    bool cancelled; /* by another thread */
    int64_t next_report;
};

static bool report_progress(void *context, uint64_t files, uint64_t bytes_read)
{
    struct errand *errand = context;
    int64_t now = clock_milliseconds();
    if (now >= errand->next_report) {
        errand->next_report = now + PROGRESS_MILLISECONDS;
        runtime_notify(errand->runtime, "pinning the project: %" PRIu64 " files so far, %s copied",
                       files, units_format_size(bytes_read).text);
    }
    return !__atomic_load_n(&errand->cancelled, __ATOMIC_RELAXED);
}

static void add_to_watch(void *context, int fd)
{
    host_watch_add(((struct errand *)context)->watch, fd);
}

static bool lock_cache(struct entry *cache, struct errand *errand, struct error *error)
{
    scoped_free char *path = store_path(errand->runtime, SHELF_PINS, errand->scope.key);
    while (files_make_directories(path, error)) {
        if (entry_lock(cache, path, LOCK_EX | LOCK_NB, error))
            return true;
        if ((error->code != EWOULDBLOCK && error->code != ENOENT) ||
            __atomic_load_n(&errand->cancelled, __ATOMIC_RELAXED))
            break;
        usleep(WAIT_MICROSECONDS);
    }
    return false;
}

static void prune(struct packs *packs, const struct item *root)
{
    scoped_pack_holdings struct pack_holdings holdings = {0};
    struct error damage;
    if (pack_holdings_add(&holdings, packs, root, &damage))
        pack_holdings_prune(&holdings, packs);
}

static bool renew(struct errand *errand, const struct entry *cache, struct packs *packs,
                  struct pin_record *record, struct error *error)
{
    const struct item before = record->root;
    scoped(packer_cleanup) struct packer *packer = packer_create(packs);
    scoped_pack_holdings struct pack_holdings holdings = {0};
    bool renewed = pin_project(packer, &errand->scope.request, &record->root, error);
    bool changed = memcmp(&before, &record->root, sizeof before) != 0 || packer_has_written(packer);
    if (renewed && !changed)
        return true;

    record->flushed = errand->flushes;
    if (renewed && pack_holdings_compact(&holdings, packs, &record->root, error) &&
        write_record(cache, packs, record, error)) {
        pack_holdings_prune(&holdings, packs);
        return true;
    }
    if (packer_has_written(packer))
        prune(packs, &before);
    return false;
}

static bool run_errand(struct errand *errand, struct packs *into, struct item *root,
                       struct error *error)
{
    errand->scope.request.context = errand;
    errand->scope.request.progress = report_progress;
    errand->scope.request.entering = errand->watch ? add_to_watch : NULL;
    errand->next_report = clock_milliseconds() + PROGRESS_MILLISECONDS;

    scoped_entry struct entry cache = ENTRY_EMPTY;
    scoped(packs_cleanup) struct packs *packs =
        lock_cache(&cache, errand, error) ? packs_open(cache.path, error) : NULL;
    scoped(pin_record_clear) struct pin_record record = {0};
    if (packs) {
        futimens(cache.lock, NULL);
        read_record(&cache, &record);
        record.directory = record.directory ?: text_copy(errand->scope.directory);
    }
    if (packs && renew(errand, &cache, packs, &record, error) &&
        pack_link_all(packs, into, error)) {
        *root = record.root;
        return true;
    }

    error_prefix(error, "cannot pin %s", errand->scope.directory);
    if (error->code == ENOSPC || error->code == EDQUOT)
        error_append(error, "; make room in %s, or have git ignore the project's large folders",
                     errand->runtime->locations.home);
    return false;
}

bool pins_take(const struct sandbox *sandbox, struct packs *packs, struct host_watch *watch,
               struct item *root, struct error *error)
{
    struct errand errand = {.runtime = sandbox->runtime, .watch = watch, .flushes = true};
    scoped_text_list struct text_list hidden = {0};
    bool taken = pin_scope_open(&errand.scope, sandbox, error);
    errand.scope.request.left_out = &hidden;
    taken = taken && run_errand(&errand, packs, root, error);
    hidden_files_report_new(sandbox, &hidden);
    pin_scope_close(&errand.scope);
    return taken;
}

struct first_pin {
    struct errand errand;
    struct packs *packs;
    struct roots roots;
    pthread_t thread;
    bool runs;   /* the thread is yet to be joined */
    bool failed; /* set by the thread, after `error` */
    struct error error;
};

static void *run_first_pin(void *context)
{
    struct first_pin *pin = context;
    struct roots *roots = &pin->roots;
    bool pinned = run_errand(&pin->errand, pin->packs, &roots->lower, &pin->error);
    roots->base = roots->host = roots->lower;
    if (pinned &&
        roots_write(pin->packs, roots, pin->errand.flushes ? DURABILITY_POWER : DURABILITY_PROCESS,
                    &pin->error))
        return NULL;

    __atomic_store_n(&pin->failed, true, __ATOMIC_RELEASE);
    /* The file server is waiting. An empty file takes no room, and it reads as a damaged one. */
    scoped_fd int empty =
        openat(packs_directory(pin->packs), FILE_BASE, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    return NULL;
}

struct first_pin *first_pin_start(const struct sandbox *sandbox, struct error *error)
{
    scoped(first_pin_cleanup) struct first_pin *pin = allocate(1, sizeof *pin);
    pin->errand = (struct errand){.runtime = sandbox->runtime, .flushes = !sandbox->transient};
    pin->roots.filled = sandbox->specification.branch_number;
    pin->roots.flags = sandbox->specification.reveal.count == 0 ? ROOTS_SCREENED : 0;
    if (!pin_scope_open(&pin->errand.scope, sandbox, error) ||
        !(pin->packs = packs_open(sandbox->entry.path, error)))
        return NULL;

    pin->runs = threads_start(&pin->thread, 0, run_first_pin, pin);
    if (!pin->runs)
        error_set_errno(error, "cannot start a thread");
    return pin->runs ? take_pointer(&pin) : NULL;
}

bool first_pin_check(struct first_pin *pin, struct error *error)
{
    bool failed = __atomic_load_n(&pin->failed, __ATOMIC_ACQUIRE);
    if (failed)
        *error = pin->error;
    return !failed;
}

bool first_pin_await(struct first_pin *pin, struct error *error)
{
    if (pin->runs)
        pthread_join(pin->thread, NULL);
    pin->runs = false;
    return first_pin_check(pin, error);
}

void first_pin_destroy(struct first_pin *pin)
{
    struct error ignored;
    __atomic_store_n(&pin->errand.cancelled, true, __ATOMIC_RELAXED);
    first_pin_await(pin, &ignored);
    packs_cleanup(&pin->packs);
    pin_scope_close(&pin->errand.scope);
    free(pin);
}

/* Returns whether to delete it. */
typedef bool cache_visitor(const struct entry *cache, struct pin_record *record);

static bool visit_caches(const struct runtime *runtime, cache_visitor *visit, size_t *deleted,
                         struct error *error)
{
    scoped_free char *shelf = store_path(runtime, SHELF_PINS, NULL);
    scoped_text_list struct text_list names = {0};
    if (!files_list(shelf, &names, error))
        return false;
    for (size_t index = 0; index < names.count; index++) {
        scoped_free char *path = store_path(runtime, SHELF_PINS, names.items[index]);
        scoped_entry struct entry cache = ENTRY_EMPTY;
        scoped(pin_record_clear) struct pin_record record = {0};
        struct error busy;
        if (!entry_lock(&cache, path, LOCK_EX | LOCK_NB, &busy))
            continue;
        read_record(&cache, &record);
        *deleted += visit(&cache, &record) && entry_withdraw(&cache, runtime, &busy);
    }
    return true;
}

static bool flush(const struct entry *cache, struct pin_record *record)
{
    struct error next_time;
    if (record->flushed || !record->root.mode)
        return false;
    scoped(packs_cleanup) struct packs *packs = packs_open(cache->path, &next_time);
    record->flushed = true;
    if (packs)
        write_record(cache, packs, record, &next_time);
    return false;
}

void pins_flush(const struct runtime *runtime)
{
    size_t none = 0;
    struct error next_time;
    visit_caches(runtime, flush, &none, &next_time);
}

/* Of what a pin that was killed has left. */
static void tidy(const struct entry *cache, const struct pin_record *record)
{
    struct error next_time;
    scoped_text_list struct text_list unfinished = {0};
    scoped(packs_cleanup) struct packs *packs = packs_open(cache->path, &next_time);
    if (packs)
        prune(packs, &record->root);
    leftovers_list_unfinished(cache, &unfinished);
    for (size_t index = 0; index < unfinished.count; index++)
        unlink(unfinished.items[index]);
}

static bool is_obsolete(const struct entry *cache, struct pin_record *record)
{
    struct stat status;
    if (!record->root.mode || !files_exist(record->directory) ||
        (fstat(cache->lock, &status) == 0 && time(NULL) - status.st_mtime > KEPT_SECONDS))
        return true;
    tidy(cache, record);
    return false;
}

static bool is_unshared(const struct entry *cache, struct pin_record *record)
{
    scoped_text_list struct text_list names = {0};
    struct error unreadable;
    if (is_obsolete(cache, record) || !files_list(cache->path, &names, &unreadable))
        return true;
    for (size_t index = 0; index < names.count; index++) {
        uint64_t pack;
        struct stat status;
        if (pack_name_parse(names.items[index], &pack) && !(pack & PACK_LINKED) &&
            fstatat(cache->lock, names.items[index], &status, 0) == 0 && status.st_nlink > 1)
            return false;
    }
    return true;
}

bool pins_collect(const struct runtime *runtime, bool all, size_t *count, struct error *error)
{
    return visit_caches(runtime, all ? is_unshared : is_obsolete, count, error);
}
