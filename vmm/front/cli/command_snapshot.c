/* `snapshot create`, `ls`, `rm`, `export` and `import`. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/document.h"
#include "vmm/base/units.h"
#include "vmm/front/arguments/output.h"
#include "vmm/front/cli/commands.h"

int command_snapshot_create(struct invocation *invocation, struct error *error)
{
    char **operands = invocation->operands.items;
    scoped_free char *name = cordon_snapshot(&invocation->runtime, operands[0], operands[1], error);
    if (!name)
        return -1;
    puts(name);
    return 0;
}

int command_snapshot_list(struct invocation *invocation, struct error *error)
{
    static const struct column columns[] = {{"NAME", .member = "indented"},
                                            {"ADDED", "added_bytes", .kind = COLUMN_SIZE},
                                            {"TOTAL", "total_bytes", .kind = COLUMN_SIZE},
                                            {"AGE", "created", .kind = COLUMN_AGE},
                                            {"IMAGE", .member = "image"},
                                            {"SANDBOX", .member = "sandbox"},
                                            {0}};
    scoped_json json_t *snapshots = snapshot_describe_all(&invocation->runtime, error);
    if (!snapshots)
        return -1;
    if (invocation->json) {
        output_json(snapshots);
        return 0;
    }
    scoped_json json_t *rows = output_arrange_tree(snapshots, "parent");
    output_rows(rows, columns);
    return 0;
}

int command_snapshot_remove(struct invocation *invocation, struct error *error)
{
    return invocation_for_each(invocation, snapshot_remove, error);
}

static bool export_to_file(struct runtime *runtime, const char *name, const char *path,
                           struct error *error)
{
    scoped_free char *temporary = text_format("%s.part-XXXXXX", path);
    scoped_fd int output = mkostemp(temporary, O_CLOEXEC);
    if (output < 0)
        return failure_errno(error, "cannot create a file beside %s", path);
    bool written = cordon_export(runtime, name, output, error) &&
                   ((fsync(output) == 0 && rename(temporary, path) == 0) ||
                    failure_errno(error, "cannot write %s", path));
    if (!written)
        unlink(temporary);
    return written;
}

int command_snapshot_export(struct invocation *invocation, struct error *error)
{
    const char *name = invocation->operands.items[0];
    const char *path = invocation->operands.items[1];
    struct stat target;
    bool exported;
    if (text_equal(path, "-"))
        exported = isatty(STDOUT_FILENO)
                       ? failure(error, "stdout is a terminal; name a file")
                       : cordon_export(&invocation->runtime, name, STDOUT_FILENO, error);
    else if (lstat(path, &target) == 0 && !S_ISREG(target.st_mode))
        exported = failure(error, "%s is not a regular file; name one, or - for stdout", path);
    else
        exported = export_to_file(&invocation->runtime, name, path, error);
    return exported || failure_within(error, "cannot export %s", name) ? 0 : -1;
}

int command_snapshot_import(struct invocation *invocation, struct error *error)
{
    const char *path = invocation->operands.items[0];
    scoped_fd int input =
        text_equal(path, "-") ? dup(STDIN_FILENO) : open(path, O_RDONLY | O_CLOEXEC);
    if (input < 0) {
        error_set_errno(error, "cannot open %s", path);
        return -1;
    }
    scoped_free char *name =
        cordon_import(&invocation->runtime, input, invocation->operands.items[1], error);
    if (!name) {
        error_prefix(error, "cannot import %s", path);
        return -1;
    }
    puts(name);
    return 0;
}
