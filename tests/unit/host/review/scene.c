#include "tests/unit/host/review/scene.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "tests/unit/host/review/local_programs.h"
#include "vmm/base/files.h"
#include "vmm/base/frame.h"
#include "vmm/base/io.h"
#include "vmm/base/process.h"
#include "vmm/host/project/pin.h"
#include "vmm/host/review/files/classes.h"
#include "vmm/host/review/files/transaction.h"
#include "vmm/shared/paths/host.h"

static void forget(struct scene *scene)
{
    comparison_clear(&scene->comparison);
    merge_clear(&scene->merge);
    destination_cleanup(&scene->destination);
    scene->destination = NULL;
}

void scene_clear(struct scene *scene)
{
    forget(scene);
    packer_cleanup(&scene->packer);
    packs_cleanup(&scene->packs);
    wire_writer_clear(&scene->stream);
    text_list_clear(&scene->rules.deny);
    text_list_clear(&scene->rules.protect);
    text_list_clear(&scene->private_paths);
    text_list_clear(&scene->selection.paths);
}

int scene_prepare_process(unused_state)
{
    umask(022);
    setenv("HOME", "/nonexistent", true);
    unsetenv("XDG_CONFIG_HOME");
    setenv("GIT_CONFIG_NOSYSTEM", "1", true);
    setenv("GIT_AUTHOR_NAME", "A", true);
    setenv("GIT_COMMITTER_NAME", "A", true);
    setenv("EMAIL", "a@example.com", true);
    local_programs_prepare();
    return 0;
}

void shell(const char *format, ...)
{
    va_list arguments;
    scoped_free char *script = NULL;
    va_start(arguments, format);
    assert_true(vasprintf(&script, format, arguments) >= 0);
    va_end(arguments);
    struct process_options options = {.arguments = (const char *[]){"sh", "-ec", script, NULL},
                                      .streams = {-1, STDERR_FILENO, STDERR_FILENO}};
    struct error error;
    pid_t child = process_spawn(&options, &error);
    assert_succeeds(child > 0);
    if (process_wait(child) != 0)
        fail_msg("failed: %s", script);
}

static enum fs_walk_step record(void *root, const char *path)
{
    struct error error;
    assert_succeeds(baseline_record_again("baseline", *(int *)root, path, &error));
    return FS_WALK_ENTER;
}

void scene_open(struct scene *scene)
{
    struct error error;
    if (scene->packs)
        return;
    assert_succeeds(files_make_directories("packs", &error));
    assert_succeeds(scene->packs = packs_open("packs", &error));
    scene->packer = packer_create(scene->packs);
    if (!roots_read(scene->packs, FILE_BASE, &scene->roots, &error))
        scene->roots = (struct roots){.lower.mode = S_IFDIR | 0755};
}

struct item scene_pin(struct scene *scene, const char *directory)
{
    struct error error;
    scoped_free char *path = realpath(directory, NULL);
    scoped(path_rules_cleanup) struct path_rules *none =
        path_rules_create(&(struct path_rule_lists){0}, &error);
    const struct pin_request request = {.directory = path, .rules = none, .verbatim = true};
    struct item root = {0};
    scene_open(scene);
    assert_succeeds(pin_project(scene->packer, &request, &root, &error));
    return root;
}

void scene_serve(const char *script)
{
    struct error error;
    shell("rm -rf packs; mkdir -p work; cd work; %s", script);
    scoped_fd int root = open("work", O_RDONLY | O_CLOEXEC);
    assert_int_equal(fs_host_walk(root, "", SIZE_MAX, record, &root), 0);
    scoped_scene struct scene scene = {0};
    const struct item pinned = scene_pin(&scene, "work");
    const struct roots roots = {.lower = pinned, .base = pinned};
    assert_succeeds(roots_write(scene.packs, &roots, DURABILITY_PROCESS, &error));
}

void put_entry(struct scene *scene, enum changes_message type, const char *name, mode_t mode,
               uint64_t size, const char *target)
{
    scoped_writer struct wire_writer payload = {0};
    wire_put_text(&payload, name);
    wire_put_u16(&payload, mode);
    wire_put_u64(&payload, size);
    wire_put_u64(&payload, scene->modified.tv_sec);
    wire_put_u32(&payload, scene->modified.tv_nsec);
    wire_put_text(&payload, target);
    if (scene->stamp && (type == CHANGES_FILE || type == CHANGES_WITHHELD || target)) {
        wire_put_u64(&payload, scene->stamp);
        wire_put_u8(&payload, scene->settled);
    }
    frame_put(&scene->stream, type, payload.data, payload.size);
}

void put_block(struct scene *scene, uint64_t offset, const void *bytes, size_t size)
{
    scoped_writer struct wire_writer payload = {0};
    wire_put_u64(&payload, offset);
    wire_put_raw(&payload, bytes, size);
    frame_put(&scene->stream, CHANGES_DATA, payload.data, payload.size);
}

void put_file(struct scene *scene, const char *name, mode_t mode, const char *text)
{
    put_entry(scene, CHANGES_FILE, name, mode, strlen(text), NULL);
    if (*text)
        put_block(scene, 0, text, strlen(text));
}

void put_link(struct scene *scene, const char *name, const char *target)
{
    put_entry(scene, CHANGES_SYMLINK, name, 0777, 0, target);
}

void put_removed(struct scene *scene, const char *name)
{
    put_entry(scene, CHANGES_REMOVED, name, 0, 0, NULL);
}

void put_directory(struct scene *scene, const char *name)
{
    put_entry(scene, CHANGES_DIRECTORY, name, 0755, 0, NULL);
}

void put_whole(struct scene *scene, const char *name)
{
    put_entry(scene, CHANGES_WHOLE_DIRECTORY, name, 0755, 0, NULL);
}

void put_close(struct scene *scene)
{
    frame_put(&scene->stream, CHANGES_CLOSE, NULL, 0);
}

void put_doubt(struct scene *scene, enum changes_doubt doubt)
{
    frame_put(&scene->stream, CHANGES_DOUBT, &(uint8_t){doubt}, 1);
}

void put_end(struct scene *scene)
{
    frame_put(&scene->stream, CHANGES_END, NULL, 0);
}

void scene_send_whole(struct scene *scene)
{
    struct error error;
    scoped_fd int upper = open("upper", O_RDONLY | O_CLOEXEC);
    int ends[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends), 0);
    scoped_fd int socket = ends[0];
    pid_t guest = fork();
    if (guest == 0)
        _exit(!changes_list(ends[1], upper, upper, false, &(struct changes_state){0}, &error));
    close(ends[1]);
    assert_succeeds(changes_ask(socket, &(struct changes_wish){0}, &error));
    scoped_writer struct wire_writer buffer = {0};
    scene->stream.size = 0;
    for (struct frame frame = {0}; frame.type != CHANGES_END;) {
        assert_succeeds(frame_receive(socket, -1, &buffer, &frame, &error));
        frame_put(&scene->stream, frame.type, buffer.data, buffer.size);
    }
    assert_int_equal(process_wait(guest), 0);

    struct wire_reader rest = wire_reader_of(scene->stream.data, scene->stream.size);
    struct frame state;
    assert_int_equal(frame_parse(&rest, &state), FRAME_COMPLETE);
    /* Only root can set the attribute by which an overlay says this. */
    assert_int_equal(rest.data[0], CHANGES_DIRECTORY);
    scene->stream.data[scene->stream.size - rest.size] = CHANGES_WHOLE_DIRECTORY;
}

bool scene_load(struct scene *scene, struct error *error)
{
    struct roots *roots = &scene->roots;
    forget(scene);
    scene_open(scene);
    /* One that has failed may be in the middle of a file. */
    packer_destroy(scene->packer);
    scene->packer = packer_create(scene->packs);
    scoped_fd int fd = memfd_create("changes", MFD_CLOEXEC);
    scoped_overlay_stock struct overlay_stock stock = {0};
    scoped_doubts struct doubts doubts = {.after_crash = scene->after_crash};
    const struct doubts_trees trees = {roots->lower, roots->base, roots->guest};
    return io_write_at(fd, scene->stream.data, scene->stream.size, 0, error) &&
           overlay_take_stock(&stock, scene->packs, &roots->lower, &roots->guest, error) &&
           overlay_read(scene->packer, &(struct overlay_source){fd, scene->limit ?: UINT64_MAX, 0},
                        &roots->lower, &stock, &roots->guest, &scene->state, &doubts, error) &&
           doubts_set_aside(&doubts, scene->packer, &trees, &roots->guest, error);
}

void scene_open_destination(struct scene *scene)
{
    struct error error;
    scoped_free char *path = realpath("work", NULL);
    struct destination_description description = {path, "baseline", &scene->rules,
                                                  &scene->private_paths};
    assert_succeeds(scene->destination = destination_open(&description, &error));
}

void scene_compare(struct scene *scene)
{
    struct error error;
    assert_succeeds(scene_load(scene, &error));
    scene_open_destination(scene);
    const struct tree base = {scene->packs, scene->roots.base};
    const struct tree guest = {scene->packs, scene->roots.guest};
    assert_succeeds(comparison_make(&scene->comparison, COMPARE_BASE_WITH_GUEST, scene->destination,
                                    &base, &guest, &error));
    classes_assign(&scene->comparison, scene->destination);
    selection_mark(&scene->selection, &scene->comparison);
    scene->merge.changes = &scene->comparison;
    scene->merge.destination = scene->destination;
    scene->merge.packer = scene->packer;
    assert_succeeds(merge_run(&scene->merge, &error));
}

void assert_selected(struct scene *scene, const char *expected)
{
    scene_compare(scene);
    scoped_free char *found = text_copy("");
    for (size_t index = 0; index < scene->comparison.count; index++) {
        const struct change *change = &scene->comparison.changes[index];
        if (!change->selected)
            continue;
        const char *sign = !change->before.mode ? "+" : !change->after.mode ? "-" : "~";
        scoped_free char *earlier = found;
        found = text_format("%s%s%s%s ", earlier, sign, change->path, change->conflict ? "!" : "");
    }
    assert_string_equal(found, expected);
}

bool scene_apply(struct scene *scene, bool force, struct error *error)
{
    scene->merge.manner = force ? MERGE_BY_FORCE : MERGE_CAREFULLY;
    scene_compare(scene);
    scoped_fd int lock = transaction_lock("applying", false, error);
    scoped_edits struct edits edits = {0};
    comparison_list_edits(&scene->comparison, &edits);
    return lock >= 0 && selection_check_paths(&scene->selection, &scene->comparison, error) &&
           selection_check(&scene->comparison, "box", false, error) &&
           transaction_apply("applying", "owner", scene->destination, &scene->merge.outcome,
                             error) &&
           transaction_forget("applying", error) &&
           edits_apply(&edits, scene->packer, &scene->roots.base, error);
}

void assert_refused(struct scene *scene, bool force, const char *reason)
{
    struct error error;
    shell("rm -rf untouched; cp -a work untouched");
    assert_false(scene_apply(scene, force, &error));
    if (!strstr(error.message, reason))
        fail_msg("'%s' is not in: %s", reason, error.message);
    shell("diff -r --no-dereference work untouched");
}
