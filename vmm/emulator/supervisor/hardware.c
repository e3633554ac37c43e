#include "vmm/emulator/supervisor/hardware.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/process.h"
#include "vmm/base/text.h"
#include "vmm/base/unix_socket.h"
#include "vmm/emulator/protocol.h"
#include "vmm/emulator/requirements.h"

/*
 * The mitigations only slow down a machine that is no security boundary. File servers fill pages
 * behind QEMU's back, and QEMU would go on running its translation of the code that they held
 * before. Clearing each page as it is allocated discards that. A translation holds for one address
 * only, so a program at a random one would be translated again each time that it starts.
 */
#define KERNEL_OPTIONS                                                                             \
    "quiet panic=-1 nowatchdog mitigations=off init_on_alloc=1 noautogroup norandmaps"

struct child {
    const char *const *arguments;
    const int *descriptors; /* that it inherits, under the same numbers */
    size_t descriptor_count;
};

sigset_t hardware_block_signals(void)
{
    return process_block_signals((const int[]){SIGTERM, SIGINT, SIGHUP, 0});
}

static bool become_child(const struct child *child, pid_t parent, struct error *error)
{
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != parent)
        return failure(error, "the supervisor has gone");
    for (size_t index = 0; index < child->descriptor_count; index++)
        fcntl(child->descriptors[index], F_SETFD, 0);
    /* This machine's shutdown signals them too, and they must last until the guests are saved. */
    hardware_block_signals();
    /* Our stdin is the lock and our stdout is the client's pipe: neither is theirs to hold. */
    dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
    dup2(STDERR_FILENO, STDOUT_FILENO);
    execvp(child->arguments[0], (char *const *)child->arguments);
    return failure_errno(error, "cannot start %s", child->arguments[0]);
}

static bool start_child(struct hardware *hardware, const struct child *child, struct error *error)
{
    pid_t parent = getpid();
    pid_t process = fork();
    if (process < 0)
        return failure_errno(error, "cannot start %s", child->arguments[0]);
    if (process == 0) {
        become_child(child, parent, error);
        fprintf(stderr, "%s\n", error->message);
        _exit(1);
    }
    hardware->processes[hardware->process_count++] = process;
    return true;
}

/* Returns a connection for QEMU. `contents` says what becomes of a file's cached ones at an open.
 */
static int start_share(struct hardware *hardware, const struct system *system, const char *contents,
                       struct error *error)
{
    scoped_fd int served = -1, connection = -1;
    if (!unix_socket_pair(&served, &connection, error))
        return -1;
    scoped_free char *number = text_format("%d", served);
    struct child child = {
        .arguments = (const char *[]){system->file_server, number, contents, NULL},
        .descriptors = &served,
        .descriptor_count = 1,
    };
    return start_child(hardware, &child, error) ? take_fd(&connection) : -1;
}

enum {
    ROOT_SHARE,
    CACHED_SHARE,
    PORT,
    SOCKET_COUNT
};

/* QEMU reads a doubled comma as a comma within a value. */
static char *describe_drive(const char *path)
{
    scoped_writer struct wire_writer escaped = {0};
    for (; *path; path++)
        wire_put_raw(&escaped, *path == ',' ? ",," : path, *path == ',' ? 2 : 1);
    return text_format("if=none,id=usr,format=raw,readonly=on,file=%.*s", (int)escaped.size,
                       (const char *)escaped.data);
}

static bool start_qemu(struct hardware *hardware, const struct system *system,
                       unsigned long mebibytes, const int sockets[SOCKET_COUNT],
                       struct error *error)
{
    const struct model *model = system->model;
    scoped_free char *qemu = requirements_find_qemu(model, error);
    if (!qemu)
        return false;
    scoped_free char *options = text_format("%s " KERNEL_OPTIONS, model->kernel_options);
    scoped_free char *drive = system->programs ? describe_drive(system->programs) : NULL;
    scoped_free char *size = text_format("%luM", mebibytes);
    scoped_free char *memory = text_format("memory-backend-memfd,id=ram,size=%s", size);
    scoped_free char *root = text_format("socket,id=root,fd=%d", sockets[ROOT_SHARE]);
    scoped_free char *cached = text_format("socket,id=cached,fd=%d", sockets[CACHED_SHARE]);
    scoped_free char *port = text_format("socket,id=port,fd=%d", sockets[PORT]);
    const char *chosen = getenv("CORDON_EMULATOR_CPU");
    const char *processor = chosen && chosen[0] ? chosen : model->processor;
    /* clang-format off */
    const char *const arguments[] = {
        qemu, "-nodefaults", "-no-user-config", "-no-reboot", "-display", "none",
        "-machine", model->machine, "-machine", "memory-backend=ram", "-object", memory, "-m", size,
        "-accel", "tcg", "-cpu", processor, "-smp", model->processor_count,
        "-kernel", system->kernel, "-initrd", system->initramfs, "-append", options,
        "-chardev", "stdio,id=console", "-serial", "chardev:console",
        "-chardev", port,
        "-device", "virtio-serial-pci,max_ports=2,addr=1", "-device", "virtserialport,chardev=port",
        "-chardev", root,
        "-device", ("vhost-user-fs-pci,chardev=root,queue-size=1024,tag=" EMULATOR_ROOT_TAG),
        "-chardev", cached,
        "-device", ("vhost-user-fs-pci,chardev=cached,queue-size=1024,tag=" EMULATOR_CACHED_TAG),
        "-device", "virtio-balloon-pci,free-page-reporting=on",
        /* Without a drive, the list ends here. */
        drive ? "-drive" : NULL, drive, "-device", "virtio-blk-pci,drive=usr",
        NULL,
    };
    /* clang-format on */
    struct child child = {
        .arguments = arguments, .descriptors = sockets, .descriptor_count = SOCKET_COUNT};
    return start_child(hardware, &child, error);
}

int hardware_start(struct hardware *hardware, const struct system *system, unsigned long mebibytes,
                   struct error *error)
{
    scoped_fd int ours = -1, port = -1;
    if (!unix_socket_pair(&ours, &port, error))
        return -1;
    scoped_fd int root = start_share(hardware, system, "drop", error);
    scoped_fd int cached = root >= 0 ? start_share(hardware, system, "keep", error) : -1;
    const int sockets[] = {[ROOT_SHARE] = root, [CACHED_SHARE] = cached, [PORT] = port};
    if (cached < 0 || !start_qemu(hardware, system, mebibytes, sockets, error))
        return -1;
    return take_fd(&ours);
}

bool hardware_check(const struct hardware *hardware, struct error *error)
{
    siginfo_t ended = {0};
    waitid(P_ALL, 0, &ended, WEXITED | WNOHANG | WNOWAIT);
    bool qemu = ended.si_pid == hardware->processes[hardware->process_count - 1];
    return ended.si_pid == 0 || failure(error, "%s ended", qemu ? "QEMU" : EMULATOR_FILE_SERVER);
}

void hardware_stop(struct hardware *hardware)
{
    while (hardware->process_count > 0) {
        pid_t process = hardware->processes[--hardware->process_count];
        kill(process, SIGKILL);
        process_wait(process);
    }
}
