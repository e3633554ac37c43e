/*
 * The file server in every mode, while the host edits the share and sessions are saved, damaged
 * and forged. Nothing may change outside the share, in a read-only one or under a rule; no reply
 * may hold anything of a denied, hidden or outside file; and the limit on writing must hold.
 *
 * Covers: devices/fs
 */
#include <fcntl.h>
#include <linux/capability.h>
#include <linux/fuse.h>
#include <string.h>
#include <sys/param.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "devices/fs/core/tree.h"
#include "tests/fuzz/devices/fs/guest.h"
#include "tests/fuzz/devices/fs/operations.h"
#include "tests/fuzz/script.h"
#include "vmm/base/io.h"
#include "vmm/shared/paths/journal.h"

#define JOURNAL "baseline"

enum {
    TIGHT_WRITE_LIMIT = 16 << 10,
    WRITE_LIMIT = 256 << 10,
    TIGHT_NODE_LIMIT = 8,
    DESCRIPTOR_LIMIT = 4, /* the fewest that it ever has, so that they run out */
    /* Of the host's turns, which are slow. */
    TURN_LIMIT = 8,
};

struct rig {
    struct guest guest;
    uint64_t configuration;
    uint64_t write_allowance; /* the limits of all its servers together */
    unsigned turns;
};

/* Without root's capabilities the server meets the refusals that it meets in its jail. */
static void use_capabilities(bool wanted)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3];
    fuzz_require(syscall(SYS_capget, &header, sets) == 0);
    for (size_t index = 0; index < ARRAY_LENGTH(sets); index++)
        sets[index].effective = wanted ? sets[index].permitted : 0;
    fuzz_require(syscall(SYS_capset, &header, sets) == 0);
}

static void hear_denial(void *context, const char *share, const char *path, const char *rule)
{
    (void)context;
    fuzz_require(*share && strlen(path) < PATH_MAX && *rule);
}

static void hear_repository(void *context, const char *share, const char *path)
{
    (void)context;
    fuzz_require(text_equal(share, "work") && strlen(path) < PATH_MAX);
}

static void hear_stale(void *context, const char *path)
{
    (void)context;
    fuzz_require(strlen(path) < PATH_MAX);
}

static void hear_edit(void *context)
{
    (void)context;
}

static void hear_errand(void *context, uint32_t milliseconds)
{
    (void)context, (void)milliseconds;
}

static void hear_note(void *context, const char *message)
{
    (void)context;
    fuzz_require(*message);
}

static struct fs_share work_share(uint64_t mode)
{
    struct fs_share share = {.name = "work",
                             .host_path = mode == MODE_PINNED_ALONE ? NULL : WORLD_WORK};
    if (mode == MODE_READ_ONLY)
        share.mode = FS_SHARE_READ_ONLY;
    else if (mode >= MODE_BRANCH && mode <= MODE_PINNED_ALONE)
        share.mode = FS_SHARE_BRANCH;
    share.baseline_path = mode == MODE_BRANCH || mode == MODE_PINNED ? JOURNAL : NULL;
    share.pinned_path = mode == MODE_PINNED || mode == MODE_PINNED_ALONE ? WORLD_PINNED : NULL;
    return share;
}

static void start_server(struct rig *rig, uint64_t configuration)
{
    struct error error;
    scoped_path_rule_lists struct path_rule_lists rules = {0};
    scoped_text_list struct text_list paths = {0};
    world_rules(&rules);
    text_list_add(&paths, WORLD_HIDDEN);
    /* The guest may have locked a directory on the way, and then no server starts. */
    chmod(WORLD_WORK, 0755);
    chmod(WORLD_WORK "/state", 0755);
    scoped(fs_hidden_cleanup) struct fs_hidden *hidden = fs_hidden_find(&paths, &error);
    fuzz_succeeds(hidden);
    struct fs_share shares[] = {
        work_share(configuration & MODE_MASK),
        {.name = "other", .host_path = WORLD_OTHER, .mode = FS_SHARE_READ_ONLY},
    };
    shares[0].rules = rules;
    bool tight = configuration & OPTION_TIGHT_LIMITS;
    bool watching = (configuration & OPTION_WATCH) == OPTION_WATCH;
    const struct fs_server_config config = {
        .shares = shares,
        .share_count = configuration & OPTION_OTHER_SHARE ? 2 : 1,
        .hidden_before = hidden,
        .write_limit = tight ? TIGHT_WRITE_LIMIT : WRITE_LIMIT,
        .listener = {.denied = hear_denial,
                     .repository = hear_repository,
                     .stale = hear_stale,
                     .edited = watching ? hear_edit : NULL,
                     .errand = hear_errand,
                     .note = hear_note},
        .live_cache_milliseconds = 1, /* so that files are leased, and reviews are due */
        .node_limit = tight ? TIGHT_NODE_LIMIT : 0,
    };
    struct fs_server *server = fs_server_create(&config, &error);
    fuzz_succeeds(server);
    server->reopenable.limit = server->pinned.limit = DESCRIPTOR_LIMIT;
    rig->guest.server = server;
    rig->configuration = configuration;
    rig->write_allowance += config.write_limit;
    world_remember(rig->guest.world, shares[0].mode == FS_SHARE_READ_WRITE);
}

static void stop_server(struct rig *rig)
{
    fs_server_destroy(take_pointer(&rig->guest.server));
    world_check(rig->guest.world);
    fuzz_require(rig->guest.world->growth <= rig->write_allowance);
}

static void start_session(struct guest *guest)
{
    scoped_writer struct wire_writer numbers = {0};
    script_put(&numbers, NODE_ROOT, FUSE_KERNEL_VERSION, 41, UINT32_MAX, UINT32_MAX);
    script_put(&numbers, NODE_ROOT, NAME_WORK);
    struct wire_reader script = wire_reader_of(numbers.data, numbers.size);
    fuzz_require(guest_request(guest, FUSE_INIT, &script) == 0);
    fuzz_require(guest_request(guest, FUSE_LOOKUP, &script) == 0 && guest->node_count == 1);
}

static bool replace_server(struct rig *rig, uint64_t configuration, const struct wire_writer *state)
{
    struct wire_reader reader = wire_reader_of(state->data, state->size);
    struct error error;
    stop_server(rig);
    start_server(rig, configuration);
    return fs_server_restore(rig->guest.server, &reader, &error) && wire_finished(&reader);
}

static void restore(struct rig *rig, struct wire_reader *script)
{
    scoped_writer struct wire_writer state = {0};
    uint64_t configuration = script_next(script), damage = script_below(script, 4);
    bool must_succeed = configuration == rig->configuration && damage == 0 && rig->turns == 1;
    fs_server_save(rig->guest.server, &state);
    for (; damage > 0; damage--) {
        size_t place = script_below(script, state.size);
        state.data[place] = script_next(script);
    }
    fuzz_require(replace_server(rig, configuration, &state) || !must_succeed);
}

/* As devices/fs/state.c lays one out, with the true identity of a file that may be out of bounds.
 */
static void forge_node(struct guest *guest, uint64_t id, struct wire_reader *script,
                       struct wire_writer *state)
{
    const struct fs_tree *tree = &guest->server->trees[0];
    uint64_t parent = guest_node(guest, script_next(script));
    const char *name = guest_name(script_next(script));
    struct stat status = world_status(script_next(script));
    uint8_t flags = script_next(script);
    scoped_writer struct wire_writer tail = {0};
    if (flags & 1 << 4) {
        memset(wire_extend(&tail, 16), flags, 16);
        wire_put_text(&tail, "contents");
    } else if (flags & 1 << 3) {
        memset(wire_extend(&tail, 25), flags >> 7, 25);
    }
    wire_put_u8(state, 0);
    wire_put_u64(state, id);
    wire_put_u64(state, parent == FUSE_ROOT_ID ? 0 : parent);
    wire_put_text(state, name);
    wire_put_u16(state, status.st_mode & S_IFMT);
    wire_put_u8(state, flags);
    wire_put_u64(state, fs_identify(tree, &status).device);
    wire_put_u64(state, status.st_ino);
    wire_put_u64(state, 1);
    wire_put_u32(state, script_next(script));
    wire_put_u64(state, flags & 1 << 5 ? fs_stamp(&status) : 0);
    wire_put_u64(state, fs_version(tree, &status));
    wire_put_bytes(state, tail.data, tail.size);
}

static void forge_session(struct rig *rig, struct wire_reader *script)
{
    enum {
        FORGED_LIMIT = 8
    };
    struct guest *guest = &rig->guest;
    struct fs_server *server = guest->server;
    scoped_writer struct wire_writer state = {0};
    /* An empty session's state ends with its number of nodes. */
    fs_server_reset(server);
    server->initialized = true;
    server->nodes.next_id += FORGED_LIMIT;
    fs_server_save(server, &state);
    state.size -= sizeof(uint32_t);
    uint32_t count = script_below(script, FORGED_LIMIT);
    wire_put_u32(&state, count);
    guest->node_count = 1;
    for (uint64_t index = 0; index < count; index++) {
        /* Learned first, so that a node can be its own parent. */
        guest_learn(guest, (index + 2) | (uint64_t)fs_is_branch(&server->trees[0]) << 63);
        forge_node(guest, guest_node(guest, NODE_LAST), script, &state);
    }
    replace_server(rig, rig->configuration, &state);
}

/* The monitor writes the baseline, so one that the guest has taken over could write anything. */
static void forge_record(struct rig *rig, struct wire_reader *script)
{
    const char *path = guest_name(script_next(script));
    struct stat status = world_status(script_next(script));
    struct baseline_record record = journal_describe(path, status.st_mode ? &status : NULL);
    scoped_writer struct wire_writer bytes = {0};
    struct error error;
    journal_encode(&bytes, &record, true);
    scoped_fd int fd = journal_open(JOURNAL, true, &error);
    fuzz_succeeds(fd >= 0 &&
                  io_write(fd, bytes.data, bytes.size - script_below(script, bytes.size), &error));
    guest_learn(&rig->guest, fs_path_id(&rig->guest.server->trees[0], path));
}

static void read_baseline(void)
{
    struct error error;
    scoped(baseline_cleanup) struct baseline *baseline = baseline_load(JOURNAL, &error);
    scoped_fd int root = open(WORLD_WORK, O_PATH);
    fuzz_succeeds(baseline);
    size_t count;
    const struct baseline_record *records = baseline_records(baseline, &count);
    for (size_t index = 0; index < count; index++) {
        const char *path = records[index].path;
        struct baseline_record now;
        fuzz_require(baseline_find(baseline, path) == &records[index]);
        if (baseline_observe(root, path, &now, &error) &&
            baseline_compare(&records[index], &now) != BASELINE_UNCHANGED)
            fuzz_succeeds(baseline_record_again(JOURNAL, root, path, &error));
    }
    unlink(JOURNAL);
}

static void edit_on_host(struct world *world, struct wire_reader *script)
{
    enum world_edit edit = script_below(script, WORLD_EDIT_COUNT);
    world_check(world);
    world_edit(world, edit, guest_name(script_next(script)));
    world_remember(world, world->writable);
}

static void take_edits(struct fs_server *server)
{
    if (fs_server_watch_fd(server) < 0)
        return;
    struct fs_edits edits = {0};
    fs_server_notice_edits(server);
    fs_server_take_edits(server, &edits);
    text_list_clear(&edits.paths);
}

/* A script is too short to earn an errand by itself. */
static void run_errand(struct fs_server *server, bool done)
{
    static struct fs_errand errand;
    server->leases.offers += UINT16_MAX;
    server->walk.steps *= UINT16_MAX;
    if (fs_server_take_errand(server, &errand))
        fs_server_end_errand(server, done);
    text_list_clear(&errand.directories);
}

static void perform(struct rig *rig, struct wire_reader *script)
{
    struct guest *guest = &rig->guest;
    uint64_t number = script_next(script);
    uint32_t operation = number > UINT8_MAX ? number : number % OPERATION_COUNT;
    rig->turns += operation == HOST_EDITS || operation == RESTORE || operation == FORGE;
    switch (operation) {
    case DIVIDE:
        guest->division = script_next(script);
        break;
    case SHORTEN:
        guest->request_shortfall = script_next(script);
        guest->room_shortfall = script_next(script);
        break;
    case HOST_EDITS:
        edit_on_host(guest->world, script);
        break;
    case TAKE_EDITS:
        take_edits(guest->server);
        break;
    case RUN_ERRAND:
        run_errand(guest->server, script_below(script, 4) > 0);
        break;
    case RESTORE:
        restore(rig, script);
        break;
    case FORGE:
        forge_session(rig, script);
        break;
    case FORGE_RECORD:
        forge_record(rig, script);
        break;
    default:
        guest_request(guest, operation, script);
    }
}

void fuzz_one(const uint8_t *data, size_t size)
{
    /* Its files outlast an input that cannot have changed them. */
    static struct world world;
    struct wire_reader script = wire_reader_of(data, size);
    struct rig rig = {.guest.world = &world};
    world_prepare(&world);
    /* The fuzzer learns from comparisons, and a guest can be told what it has said itself. */
    if (size > 0 && memmem(data, size, world.secret, WORLD_SECRET_SIZE))
        return;
    use_capabilities(false);
    start_server(&rig, script_next(&script));
    start_session(&rig.guest);
    while (script_continues(&script) && rig.turns < TURN_LIMIT)
        perform(&rig, &script);
    stop_server(&rig);
    read_baseline();
    use_capabilities(true);
}

void fuzz_seed(struct fuzz_seeds *seeds)
{
    add_sessions(seeds);
}
