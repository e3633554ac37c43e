/* guest-init: the guest's PID 1. It sets the machine up, then serves the host's requests. */
#include <signal.h>
#include <stdio.h>
#include <sys/reboot.h>
#include <termios.h>
#include <unistd.h>

#include "guest-init/machine/boot.h"
#include "guest-init/probe.h"
#include "guest-init/server.h"
#include "guest-init/successor.h"
#include "guest-init/system/vsock.h"

static bool start(struct server *server, struct error *error)
{
    int hidden = -1;
    if (!boot_machine(&hidden, error))
        return false;
    int listener = vsock_listen(INIT_PORT_REQUESTS, error);
    if (listener < 0 || !server_open(server, listener, hidden, error))
        return false;
    /* Otherwise every clone of the template would write the same blocks out for itself. */
    sync();
    vsock_knock(INIT_PORT_READY);
    return true;
}

int main(int count, char **arguments)
{
    if (getpid() != 1 && count > 1 && text_equal(arguments[1], PROBE_COMMAND))
        return probe_run(count - 2, arguments + 2);
    if (getpid() != 1 && count == 2 && text_equal(arguments[1], INIT_SUCCESSOR_COMMAND) &&
        text_starts_with(arguments[0], INIT_HIDDEN_PATH "/"))
        return successor_start(arguments[0]);
    if (getpid() != 1) {
        fputs("guest-init: this program only runs as the first process of a guest\n", stderr);
        return 2;
    }
    signal(SIGPIPE, SIG_IGN);
    struct server server;
    struct error error;
    if (start(&server, &error))
        server_serve(&server);

    /* Exiting would bury the reason under a panic. */
    fprintf(stderr, "guest-init: %s\n", error.message);
    tcdrain(STDERR_FILENO);
    reboot(RB_AUTOBOOT);
    return 1;
}
