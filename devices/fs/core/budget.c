#include "devices/fs/core/budget.h"

#include "vmm/base/units.h"

enum {
    BLOCK_SIZE = 4096
};

static int take(struct fs_server *server, uint64_t blocks)
{
    struct fs_budget *budget = &server->budget;
    if (budget->limit == 0 || blocks <= budget->limit / BLOCK_SIZE - budget->blocks_taken) {
        budget->blocks_taken += blocks;
        return 0;
    }
    if (!budget->reported && server->listener.note) {
        scoped_free char *message =
            text_format("the guest has reached its limit of %s written to shares; raise the "
                        "policy's limit, or pause and resume the sandbox to start a new count",
                        units_format_size(budget->limit).text);
        server->listener.note(server->listener.context, message);
    }
    budget->reported = true;
    return -EDQUOT;
}

int fs_budget_take_range(struct fs_node *node, uint64_t offset, uint64_t size)
{
    if (size == 0)
        return 0;
    if (offset > INT64_MAX || size > INT64_MAX)
        return -EINVAL;
    uint64_t first = offset / BLOCK_SIZE;
    uint64_t end = (offset + size - 1) / BLOCK_SIZE + 1;
    /* Short appends pay for their block once. */
    int result = take(node->tree->server, end - first - (first + 1 == node->paid_end));
    if (result == 0)
        node->paid_end = end;
    return result;
}

int fs_budget_take_entry(struct fs_server *server, uint64_t size)
{
    return take(server, size / BLOCK_SIZE + 1);
}
