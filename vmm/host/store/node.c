#include "vmm/host/store/node.h"

#include <string.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/text.h"
#include "vmm/host/store/store.h"

enum {
    /* PORT-TREE-DIGITS-NODE is one label of a host name, and so has at most 63 characters. */
    NAME_LIMIT = 63 - (5 + 1 + 5 + 1 + 22 + 1)
};

bool node_check_name(const char *node, struct error *error)
{
    size_t length = strspn(node, "abcdefghijklmnopqrstuvwxyz0123456789-");
    if (length > 0 && length <= NAME_LIMIT && !node[length] && node[0] != '-' &&
        node[length - 1] != '-')
        return true;
    scoped_free char *printable = text_printable(node, strnlen(node, 80), false);
    return failure(
        error,
        "'%s' cannot be part of a host name; use up to %d lower-case letters and digits, "
        "with '-' only between them",
        printable, NAME_LIMIT);
}

char *node_invent_name(const char *node)
{
    scoped_free char *name = store_invent_long_name();
    return node ? text_format("%s-%s", name, node) : take_pointer(&name);
}
