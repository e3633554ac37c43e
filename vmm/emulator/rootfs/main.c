/* cordon-rootfs SOCKET keep|drop: serves this machine's root to the emulated host. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "vmm/base/text.h"
#include "vmm/emulator/rootfs/vhost.h"

int main(int count, char **arguments)
{
    if (count != 3) {
        fputs("cordon-rootfs is started by Cordon; use `cordon emulate`\n", stderr);
        return 2;
    }
    /* The emulated host has applied its own. */
    umask(0);
    struct error error;
    static struct passthrough server;
    server.keeps_contents = text_equal(arguments[2], "keep");
    if (!nodes_open(&server.nodes, "/"))
        error_set_errno(&error, "cannot open the root directory");
    else if (vhost_serve((int)strtol(arguments[1], NULL, 10), &server, &error))
        return 0;
    fprintf(stderr, "cordon-rootfs: %s\n", error.message);
    return 1;
}
