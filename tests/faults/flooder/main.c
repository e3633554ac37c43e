/*
 * For a Cordon guest: `flooder ROUNDS` opens as many vsock streams to its monitor as it can, writes
 * to them and drops them, that many times. It prints how many were accepted.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include <linux/vm_sockets.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/files.h"
#include "vmm/shared/protocol/protocol.h"

enum {
    STREAMS = 600, /* more than the monitor's table holds */
    PORTS = 4,
};

static int open_stream(unsigned port)
{
    const struct sockaddr_vm address = {
        .svm_family = AF_VSOCK, .svm_cid = VMADDR_CID_HOST, .svm_port = port};
    scoped_fd int stream = socket(AF_VSOCK, SOCK_STREAM, 0);
    bool accepted = connect(stream, (const struct sockaddr *)&address, sizeof address) == 0;
    return accepted ? take_fd(&stream) : -1;
}

static unsigned flood(void)
{
    char line[4096];
    int streams[STREAMS];
    unsigned accepted = 0;
    memset(line, 'v', sizeof line);
    line[sizeof line - 1] = '\n';
    /* The log's port is the only one that accepts. Every fourth goes to another. */
    for (unsigned index = 0; index < STREAMS; index++) {
        streams[index] = open_stream(index % PORTS ? INIT_PORT_LOG : index);
        accepted += streams[index] >= 0;
        send(streams[index], line, sizeof line, MSG_DONTWAIT | MSG_NOSIGNAL);
    }
    for (unsigned index = 0; index < STREAMS; index++)
        close_fd(&streams[index]);
    return accepted;
}

int main(int count, char **arguments)
{
    /* Anywhere else, the host that it reached would be somebody's real one. */
    if (count != 2 || !files_exist("/run/cordon")) {
        fputs("usage, only in a Cordon guest: flooder ROUNDS\n", stderr);
        return 2;
    }
    unsigned accepted = 0;
    for (long rounds = strtol(arguments[1], NULL, 10); rounds > 0; rounds--)
        accepted += flood();
    printf("%u\n", accepted);
    return 0;
}
