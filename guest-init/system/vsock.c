#include "guest-init/system/vsock.h"

#include <errno.h>
#include <poll.h>
#include <sys/socket.h>

#include <linux/vm_sockets.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/io.h"

enum {
    FLAGS = SOCK_NONBLOCK | SOCK_CLOEXEC
};

int vsock_listen(unsigned port, struct error *error)
{
    struct sockaddr_vm address = {
        .svm_family = AF_VSOCK, .svm_cid = VMADDR_CID_ANY, .svm_port = port};
    scoped_fd int listener = socket(AF_VSOCK, SOCK_STREAM | FLAGS, 0);
    if (listener < 0 || bind(listener, (struct sockaddr *)&address, sizeof address) < 0 ||
        listen(listener, SOMAXCONN) < 0) {
        error_set_errno(error, "cannot listen on vsock");
        return -1;
    }
    return take_fd(&listener);
}

int vsock_accept(int listener)
{
    struct sockaddr_vm peer = {0};
    socklen_t size = sizeof peer;
    scoped_fd int connection = accept4(listener, (struct sockaddr *)&peer, &size, FLAGS);
    return peer.svm_cid == VMADDR_CID_HOST ? take_fd(&connection) : -1;
}

int vsock_connect(unsigned port)
{
    struct sockaddr_vm address = {
        .svm_family = AF_VSOCK, .svm_cid = VMADDR_CID_HOST, .svm_port = port};
    scoped_fd int connection = socket(AF_VSOCK, SOCK_STREAM | FLAGS, 0);
    if (connection < 0)
        return -1;
    /* The default of two seconds is too little for a busy host. */
    struct timeval patience = {.tv_sec = 30};
    setsockopt(connection, AF_VSOCK, SO_VM_SOCKETS_CONNECT_TIMEOUT, &patience, sizeof patience);
    if (connect(connection, (struct sockaddr *)&address, sizeof address) < 0 &&
        errno != EINPROGRESS)
        return -1;
    return take_fd(&connection);
}

void vsock_knock(unsigned port)
{
    scoped_fd int connection = vsock_connect(port);
    if (connection >= 0)
        io_wait(connection, POLLOUT, -1);
}
