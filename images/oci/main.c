/* cordon-image: `cordon image pull`, `import`, `ls`, `rm` and `gc`; `snapshot push` and `pull`. */
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

#include "images/oci/import.h"
#include "images/oci/pull.h"
#include "images/oci/snapshot_pull.h"
#include "images/oci/snapshot_push.h"
#include "vmm/base/document.h"
#include "vmm/base/units.h"
#include "vmm/front/arguments/output.h"
#include "vmm/front/arguments/parts.h"
#include "vmm/host/store/puller.h"

static bool parse_new_name(const struct runtime *runtime, const char *text, struct image_name *name,
                           struct error *error)
{
    if (images_is_built_in(runtime, text))
        return failure(error, "%s is a built-in image; choose another name, or add a tag", text);
    return image_name_parse(text, name, error);
}

static bool pull(const struct invocation *invocation, struct image_name *name, struct error *error)
{
    scoped_depot struct depot depot = DEPOT_CLOSED;
    return parse_new_name(&invocation->runtime, invocation->operands.items[0], name, error) &&
           depot_open(&depot, &invocation->runtime, error) && pull_image(&depot, name, error);
}

static int command_pull(struct invocation *invocation, struct error *error)
{
    scoped_image_name struct image_name name = {0};
    if (!pull(invocation, &name, error))
        return -1;
    puts(name.text);
    return 0;
}

static void report(enum puller_report kind, const char *message)
{
    scoped_free char *line = text_printable(message, strlen(message), false);
    printf("%c%s\n", kind, line);
    fflush(stdout);
}

static void report_notice(const char *message)
{
    report(PULLER_NOTICE, message);
}

/* For the two commands that puller_start runs. */
static void serve_parent(struct runtime *runtime)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    /* On a terminal, notices must keep their order with the progress bar. */
    if (!isatty(STDERR_FILENO))
        runtime->notify = report_notice;
}

static int answer_parent(const char *name, const struct error *error)
{
    report(name ? PULLER_RESULT : PULLER_FAILURE, name ?: error->message);
    return name ? 0 : EXIT_FAILED;
}

static int command_provide(struct invocation *invocation, struct error *error)
{
    serve_parent(&invocation->runtime);
    scoped_image_name struct image_name name = {0};
    bool pulled = pull(invocation, &name, error);
    if (!pulled && !strpbrk(invocation->operands.items[0], "/:"))
        error_append(error, "; the built-in images are base and tiny");
    return answer_parent(pulled ? name.text : NULL, error);
}

static int command_snapshot_provide(struct invocation *invocation, struct error *error)
{
    serve_parent(&invocation->runtime);
    scoped_free char *name =
        snapshot_pull_current(&invocation->runtime, invocation->operands.items[0], error);
    return answer_parent(name, error);
}

static void print_transfer(const struct invocation *invocation, const struct artifact *artifact,
                           const struct snapshot *snapshot, const char *result)
{
    scoped_json json_t *transfer = artifact_describe(artifact, snapshot);
    if (invocation->json) {
        output_json(transfer);
        return;
    }
    runtime_notify(&invocation->runtime, "%s of %s had to be transferred",
                   units_format_size(document_get_integer(transfer, "transferred_bytes")).text,
                   units_format_size(document_get_integer(transfer, "bytes")).text);
    puts(result);
}

static int command_snapshot_push(struct invocation *invocation, struct error *error)
{
    char **operands = invocation->operands.items;
    scoped_snapshot struct snapshot snapshot = SNAPSHOT_CLOSED;
    scoped_artifact struct artifact artifact = {0};
    if (!snapshot_open(&snapshot, &invocation->runtime, operands[0], error) ||
        !snapshot_push(&snapshot, &invocation->runtime, operands[1], &artifact, error))
        return -1;
    scoped_free char *pinned = text_format("%s@%s", artifact.reference, artifact.digest);
    print_transfer(invocation, &artifact, &snapshot, pinned);
    return 0;
}

static int command_snapshot_pull(struct invocation *invocation, struct error *error)
{
    char **operands = invocation->operands.items;
    scoped_snapshot struct snapshot snapshot = SNAPSHOT_CLOSED;
    scoped_artifact struct artifact artifact = {0};
    if ((operands[1] && !store_check_name(operands[1], error)) ||
        !snapshot_pull(&snapshot, &invocation->runtime, operands[0], operands[1], &artifact, error))
        return -1;
    print_transfer(invocation, &artifact, &snapshot, snapshot.name);
    return 0;
}

static int command_import(struct invocation *invocation, struct error *error)
{
    char **operands = invocation->operands.items;
    scoped_image_name struct image_name name = {0};
    scoped_depot struct depot depot = DEPOT_CLOSED;
    if (!parse_new_name(&invocation->runtime, operands[1], &name, error) ||
        !depot_open(&depot, &invocation->runtime, error) ||
        !import_image(&depot, operands[0], &name, error))
        return -1;
    puts(name.text);
    return 0;
}

static void add_row(struct text_list *cells, json_t *image)
{
    const char *id = json_string_value(json_object_get(image, "id"));
    scoped_free char *short_id = text_format("%.12s", id ? id + strlen("sha256:") : "-");
    text_list_add(cells, json_string_value(json_object_get(image, "name")));
    text_list_add(cells, short_id);
    text_list_add(cells, units_format_size(document_get_integer(image, "bytes")).text);
    text_list_add(cells,
                  units_format_age(time(NULL) - document_get_integer(image, "created")).text);
    text_list_add(cells, json_string_value(json_object_get(image, "source")));
}

static int command_list(struct invocation *invocation, struct error *error)
{
    static const char *const headings[] = {"NAME", "ID", "SIZE", "AGE", "SOURCE"};
    scoped_json json_t *images = depot_describe_all(&invocation->runtime, error);
    if (!images)
        return -1;
    if (invocation->json) {
        output_json(images);
        return 0;
    }
    scoped_text_list struct text_list cells = {0};
    for (size_t index = 0; index < ARRAY_LENGTH(headings); index++)
        text_list_add(&cells, headings[index]);
    for (size_t index = 0; index < json_array_size(images); index++)
        add_row(&cells, json_array_get(images, index));
    output_table(&cells, ARRAY_LENGTH(headings));
    return 0;
}

static int command_remove(struct invocation *invocation, struct error *error)
{
    int status = 0;
    size_t removed = 0;
    for (size_t index = 0; index < invocation->operands.count; index++) {
        if (depot_remove_name(&invocation->runtime, invocation->operands.items[index], error)) {
            removed++;
        } else {
            output_notice(error->message);
            status = EXIT_FAILED;
        }
    }
    struct depot_collected collected = {0};
    return !removed || depot_collect(&invocation->runtime, false, &collected, error) ? status : -1;
}

static int command_collect(struct invocation *invocation, struct error *error)
{
    struct depot_collected collected = {0};
    if (!depot_collect(&invocation->runtime, true, &collected, error))
        return -1;
    if (invocation->json) {
        scoped_json json_t *summary = json_pack("{sI sI}", "files", (json_int_t)collected.files,
                                                "bytes", (json_int_t)collected.bytes);
        output_json(summary);
    } else {
        printf("removed %zu files, which freed %s\n", collected.files,
               units_format_size(collected.bytes).text);
    }
    return 0;
}

int main(int count, char **arguments)
{
    // clang-format off
    static const struct command commands[] = {
        {"image pull", "[REGISTRY/]NAME[:TAG][@DIGEST]", "Fetch an OCI image from its registry",
         0, 1, 1, false, .run = command_pull},
        {"image provide", "NAME", "Fetch an image for a sandbox that needs it",
         0, 1, 1, false, .run = command_provide},
        {"image import", "PATH[:TAG]|- NAME",
         "Make an image of an OCI layout, a `docker save` archive, a root tar or a directory",
         0, 2, 2, false, .run = command_import},
        {"image ls", "", "List images",
         OPTIONS_JSON, 0, 0, false, .run = command_list},
        {"image rm", "NAME...", "Delete images; whatever runs on them keeps working",
         0, 1, SIZE_MAX, false, .run = command_remove},
        {"image gc", "", "Delete the downloads and old versions that no image needs",
         OPTIONS_JSON, 0, 0, false, .run = command_collect},
        {"snapshot push", "SNAPSHOT REGISTRY/NAME[:TAG]",
         "Send a snapshot, with all that its guest has in memory, to an OCI registry",
         OPTIONS_JSON, 2, 2, false, .run = command_snapshot_push},
        {"snapshot pull", "REGISTRY/NAME[:TAG][@DIGEST] [SNAPSHOT]",
         "Fetch a snapshot from an OCI registry, and print its name",
         OPTIONS_JSON, 1, 2, false, .run = command_snapshot_pull},
        {"snapshot provide", "REFERENCE", "Fetch a snapshot for a pool that needs it",
         0, 1, 1, false, .run = command_snapshot_provide},
    };
    // clang-format on
    return parts_main(commands, ARRAY_LENGTH(commands), count, arguments);
}
