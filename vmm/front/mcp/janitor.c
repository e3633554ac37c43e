#include "vmm/front/mcp/janitor.h"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include "vmm/base/io.h"
#include "vmm/base/process.h"

void janitor_leave_client(void)
{
    scoped_fd int nothing = open("/dev/null", O_RDWR | O_CLOEXEC);
    if (dup2(nothing, STDIN_FILENO) < 0 || dup2(nothing, STDOUT_FILENO) < 0)
        _exit(1);
}

bool janitor_start(struct janitor *janitor, struct session *session, struct error *error)
{
    int ends[2];
    if (janitor->leash >= 0)
        return true;
    if (pipe2(ends, O_CLOEXEC) != 0)
        return failure_errno(error, "cannot make a pipe");
    scoped_fd int collar = ends[0];
    scoped_fd int leash = ends[1];
    janitor->process = fork();
    if (janitor->process < 0)
        return failure_errno(error, "cannot start a process");
    if (janitor->process == 0) {
        /* Out of reach of a signal to the server's process group. */
        setsid();
        janitor_leave_client();
        close_fd(&leash);
        io_wait(collar, POLLIN, -1);
        session_clean_up(session);
        _exit(0);
    }
    janitor->leash = take_fd(&leash);
    return true;
}

void janitor_finish(struct janitor *janitor)
{
    if (janitor->leash < 0)
        return;
    close_fd(&janitor->leash);
    process_wait(janitor->process);
}
