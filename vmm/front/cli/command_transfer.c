/* `cp` and `forward`. */
#include <errno.h>
#include <libgen.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/units.h"
#include "vmm/front/arguments/output.h"
#include "vmm/front/cli/commands.h"
#include "vmm/host/commands/forwarding.h"
#include "vmm/host/sandbox/instance.h"

/* Cuts SANDBOX:PATH in two and returns the path. A host path with a colon begins with ./ or /. */
static const char *split_guest_path(char *operand)
{
    char *separator = strpbrk(operand, ":/");
    if (!separator || *separator != ':' || separator == operand)
        return NULL;
    *separator = '\0';
    return separator[1] ? separator + 1 : ".";
}

/* A share holds no more than its filesystem does, which is quick to ask. */
static uint64_t space_used_around(const char *path)
{
    struct statvfs space;
    bool known = path && statvfs(path, &space) == 0;
    return known ? (uint64_t)(space.f_blocks - space.f_bfree) * space.f_frsize : 0;
}

/* A guest can send without end, but an honest one has no more than this to send. */
static uint64_t most_readable(const struct sandbox *sandbox)
{
    enum {
        IMAGE_EXPANSION = 8 /* it may be compressed */
    };
    const struct specification *specification = &sandbox->specification;
    scoped_free char *image = entry_file(&sandbox->entry, FILE_IMAGE);

    struct stat status;
    uint64_t disks = specification_has_branch(specification) ? 2 : 1;
    uint64_t total =
        disks * specification->shape.disk + specification->shape.memory +
        space_used_around(specification->workspace) +
        (specification_has_branch(specification) ? space_used_around(sandbox->entry.path) : 0);
    if (stat(image, &status) == 0)
        total += (uint64_t)status.st_size * IMAGE_EXPANSION;
    for (size_t index = 0; index < specification->mount_count; index++)
        total += space_used_around(specification->mounts[index].host_path);
    return total;
}

/* All that is free there, but for what the machine's other programs need to carry on. */
static uint64_t room_at(const char *target)
{
    enum {
        MOST_SPARED = 1 << 30,
        SPARED_PART = 10
    };
    scoped_free char *copy = text_copy(target);
    struct statvfs space;
    if ((statvfs(target, &space) < 0 && statvfs(dirname(copy), &space) < 0) || space.f_blocks == 0)
        return UINT64_MAX;
    uint64_t available = (uint64_t)space.f_bavail * space.f_frsize;
    /* A limit of 0 would be none. */
    return MAX(available - MIN(available / SPARED_PART, MOST_SPARED), 1);
}

static bool copy_out(const struct invocation *invocation, const struct sandbox *sandbox, int stream,
                     const char *guest_path, struct error *error)
{
    const char *target = invocation->operands.items[1];
    uint64_t room = room_at(target), readable = most_readable(sandbox);
    if (guest_copy_out(stream, guest_path, target, invocation->most_bytes ?: MIN(room, readable),
                       error))
        return true;
    if (error->code == EFBIG && !invocation->most_bytes && room < readable)
        error_append(error, ", which would fill the disk; make room, or give a larger --max-size");
    else if (error->code == EFBIG)
        error_append(error, "; if you expect that much, give a larger --max-size");
    return false;
}

int command_copy(struct invocation *invocation, struct error *error)
{
    char *source = invocation->operands.items[0];
    char *target = invocation->operands.items[1];
    const char *guest_source = split_guest_path(source);
    const char *guest_target = split_guest_path(target);
    if (!guest_source == !guest_target) {
        output_notice("exactly one side must be in a sandbox, as in `cordon cp FILE NAME:/tmp`");
        return EXIT_MISUSED;
    }
    scoped_sandbox struct sandbox sandbox = SANDBOX_CLOSED;
    if (!sandbox_open(&sandbox, &invocation->runtime, guest_source ? source : target, SANDBOX_USE,
                      error))
        return -1;
    scoped_fd int stream = sandbox_connect(&sandbox, error);
    sandbox_unlock(&sandbox);
    bool copied =
        stream >= 0 && (guest_source ? copy_out(invocation, &sandbox, stream, guest_source, error)
                                     : guest_copy_in(stream, source, guest_target, error));
    return copied ? 0 : -1;
}

int command_forward(struct invocation *invocation, struct error *error)
{
    char *host = invocation->operands.items[1];
    char *colon = strchr(host, ':');
    uint64_t host_port, guest_port;
    if (colon)
        *colon = '\0';
    if (!units_parse_count(host, 0, UINT16_MAX, &host_port, error) ||
        !units_parse_count(colon ? colon + 1 : host, 1, UINT16_MAX, &guest_port, error)) {
        error_prefix(error, "ports are written like 8080:80, or 0:80 for any free one");
        output_notice(error->message);
        return EXIT_MISUSED;
    }
    scoped_sandbox struct sandbox sandbox = SANDBOX_CLOSED;
    uint16_t bound = (uint16_t)host_port;
    if (!sandbox_open(&sandbox, &invocation->runtime, invocation->operands.items[0], SANDBOX_PEEK,
                      error))
        return -1;
    scoped_fd int listener = forwarding_listen(&bound, error);
    if (listener < 0)
        return -1;
    printf("127.0.0.1:%u\n", bound);
    fflush(stdout);
    runtime_notify(&invocation->runtime, "forwarding to port %u of %s until interrupted",
                   (unsigned)guest_port, sandbox.name);
    forwarding_serve(&sandbox, listener, (uint16_t)guest_port, error);
    return -1;
}
