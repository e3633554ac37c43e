#include "vmm/host/launch/guest_update.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "vmm/base/files.h"
#include "vmm/host/grants/shares.h"
#include "vmm/host/sandbox/instance.h"
#include "vmm/host/sandbox/objects.h"
#include "vmm/host/sandbox/share_rules.h"
#include "vmm/shared/protocol/protocol.h"

enum {
    INITRAMFS_LIMIT = 64 << 20,
    /* The initramfs holds one file, "init", in cpio's newc format. */
    CPIO_SIZE_OFFSET = 54,
    CPIO_FIELD_LENGTH = 8,
    CPIO_DATA_OFFSET = 116,
    START_MILLISECONDS = 120 * 1000,
};

static bool greet(const struct sandbox *sandbox, int stream, struct error *error)
{
    scoped_free char *share = shares_name(WORKSPACE_PATH);
    return stream >= 0 && guest_greet(stream, share, sandbox->specification.branch_number, error);
}

static bool read_program(const struct runtime *runtime, struct wire_writer *archive,
                         struct wire_reader *program, struct error *error)
{
    scoped_free char *path = objects_initramfs_path(runtime);
    if (!files_read(path, INITRAMFS_LIMIT, archive, error))
        return false;
    char digits[CPIO_FIELD_LENGTH + 1] = "";
    if (archive->size > CPIO_DATA_OFFSET)
        memcpy(digits, archive->data + CPIO_SIZE_OFFSET, CPIO_FIELD_LENGTH);
    size_t size = strtoul(digits, NULL, 16);
    if (size == 0 || size > archive->size - CPIO_DATA_OFFSET)
        return failure(error, "%s is damaged; install Cordon again", path);
    *program = wire_reader_of(archive->data + CPIO_DATA_OFFSET, size);
    return true;
}

static bool copy_program(struct sandbox *sandbox, const char *path, struct error *error)
{
    scoped_writer struct wire_writer archive = {0};
    struct wire_reader program;
    if (!read_program(sandbox->runtime, &archive, &program, error))
        return false;
    scoped_fd int stream = sandbox_connect(sandbox, error);
    return stream >= 0 && guest_copy_program(stream, program.data, program.size, path, error);
}

static bool start_successor(struct sandbox *sandbox, struct error *error)
{
    /* Where no user of the guest but root can swap it for another before it runs. */
    scoped_free char *identifier = store_invent_identifier();
    scoped_free char *path = text_format(INIT_HIDDEN_PATH "/init-%s", identifier);
    if (!copy_program(sandbox, path, error))
        return false;
    const struct guest_command command = {.arguments = TEXT_LIST(path, INIT_SUCCESSOR_COMMAND),
                                          .user = "0:0",
                                          .directory = "/",
                                          .timeout_milliseconds = START_MILLISECONDS};
    struct guest_result result;
    scoped_fd int stream = sandbox_connect(sandbox, error);
    if (stream < 0 || !guest_run_quietly(stream, &command, &result, error))
        return false;
    if (result.complaint[0])
        return failure(error, "%s", result.complaint);
    return result.status == 0 ||
           failure(error, "the new guest-init exited with status %d; `cordon logs %s` may say why",
                   result.status, sandbox->name);
}

static int connect_successor(struct sandbox *sandbox, struct error *error)
{
    scoped_fd int stream =
        instance_connect_port(sandbox, INIT_PORT_SUCCESSORS + INIT_REVISION, error);
    return greet(sandbox, stream, error) ? take_fd(&stream) : -1;
}

static int provide_successor(struct sandbox *sandbox, struct error *error)
{
    int stream = connect_successor(sandbox, error);
    if (stream < 0 && start_successor(sandbox, error))
        stream = connect_successor(sandbox, error);
    if (stream < 0)
        error_prefix(error, "cannot update %s, which an older Cordon started", sandbox->name);
    return stream;
}

int guest_update_connect(struct sandbox *sandbox, struct error *error)
{
    scoped_fd int stream = sandbox_connect(sandbox, error);
    if (greet(sandbox, stream, error))
        return take_fd(&stream);
    return stream >= 0 && error->code == ENOSYS ? provide_successor(sandbox, error) : -1;
}

/* It runs without one, and the next review tries again and says what is wrong. */
void guest_update_catch_up(struct sandbox *sandbox)
{
    struct error error;
    scoped_fd int stream = sandbox_connect(sandbox, &error);
    if (greet(sandbox, stream, &error)) {
        sandbox->guest_stream = take_fd(&stream);
    } else if (stream >= 0 && error.code == ENOSYS) {
        close_fd(&stream);
        stream = provide_successor(sandbox, &error);
    }
}
