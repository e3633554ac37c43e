#include "vmm/host/sandbox/proxy.h"

#include <poll.h>
#include <sys/stat.h>

#include "vmm/base/files.h"
#include "vmm/base/frame.h"
#include "vmm/base/io.h"
#include "vmm/base/unix_socket.h"
#include "vmm/shared/control/control.h"

enum {
    PROXY_EXIT_MILLISECONDS = 10000
};

char *proxy_file(const struct sandbox *sandbox, const char *file)
{
    scoped_free char *directory = store_path(sandbox->runtime, SHELF_NETWORK, sandbox->identifier);
    return text_format("%s/%s", directory, file);
}

bool proxy_make_directory(const struct sandbox *sandbox, struct error *error)
{
    scoped_free char *directory = store_path(sandbox->runtime, SHELF_NETWORK, sandbox->identifier);
    return files_make_directories(directory, error);
}

char *proxy_socket_path(const struct sandbox *sandbox)
{
    struct stat directory;
    if (!sandbox->identifier || !sandbox->entry.path || stat(sandbox->entry.path, &directory) < 0)
        return NULL;
    scoped_free char *file = text_format("%ju.sock", (uintmax_t)directory.st_ino);
    return proxy_file(sandbox, file);
}

int proxy_connect(const struct sandbox *sandbox)
{
    scoped_free char *path = proxy_socket_path(sandbox);
    struct error absent;
    return path ? unix_socket_connect(path, 0, &absent) : -1;
}

void proxy_stop(const struct sandbox *sandbox)
{
    scoped_fd int proxy = proxy_connect(sandbox);
    struct error ignored;
    if (proxy >= 0 && frame_send(proxy, CONTROL_QUIT, NULL, &ignored))
        io_wait(proxy, POLLIN, PROXY_EXIT_MILLISECONDS);
}

void proxy_forget(const struct sandbox *sandbox)
{
    if (!sandbox->identifier)
        return;
    proxy_stop(sandbox);
    scoped_free char *directory = store_path(sandbox->runtime, SHELF_NETWORK, sandbox->identifier);
    struct error left_for_collection;
    files_remove_tree(directory, &left_for_collection);
}
