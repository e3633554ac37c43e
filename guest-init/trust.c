#include "guest-init/trust.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "guest-init/system.h"
#include "vmm/base/cleanup.h"
#include "vmm/base/io.h"

enum {
    BUNDLE_LIMIT = 4 << 20
};

/* Those of Debian and Alpine, Fedora, SUSE, and the rest. */
static const char *const bundles[] = {"/etc/ssl/certs/ca-certificates.crt",
                                      "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem",
                                      "/etc/ssl/cert.pem"};

/* The folders from which their tools rebuild those, as they do when a package adds a root. */
static const char *const anchors[] = {"/usr/local/share/ca-certificates",
                                      "/etc/pki/ca-trust/source/anchors", "/etc/pki/trust/anchors"};

static bool append_once(const char *path, const char *certificate)
{
    scoped_fd int fd = open(path, O_RDWR | O_CREAT | O_APPEND | O_NONBLOCK | O_CLOEXEC, 0644);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0 || !S_ISREG(status.st_mode) ||
        status.st_size > BUNDLE_LIMIT)
        return false;
    struct error ignored;
    scoped_free char *present = allocate(status.st_size + 1, 1);
    if (!io_read_at(fd, present, status.st_size, 0, &ignored))
        return false;
    scoped_free char *addition = text_format("\n%s", certificate);
    return strstr(present, certificate) || io_write(fd, addition, strlen(addition), &ignored);
}

static const char *find_bundle(void)
{
    for (size_t index = 0; index < ARRAY_LENGTH(bundles); index++) {
        if (access(bundles[index], F_OK) == 0)
            return bundles[index];
    }
    /* The image has no roots yet. This is where they will most likely be installed. */
    struct error ignored;
    system_make_directories("/etc/ssl/certs", &ignored);
    system_make_directories(anchors[0], &ignored);
    return bundles[0];
}

/* Changing the bundle itself also serves what runs without our variables, as under sudo. */
static bool install(const char *certificate)
{
    const char *bundle = find_bundle();
    for (size_t index = 0; index < ARRAY_LENGTH(anchors); index++) {
        scoped_free char *path = text_format("%s/cordon.crt", anchors[index]);
        unlink(path);
        append_once(path, certificate);
    }
    const char *target = append_once(bundle, certificate) ? bundle : TRUST_AUTHORITY_PATH;
    return symlink(target, TRUST_BUNDLE_PATH ".new") == 0 &&
           rename(TRUST_BUNDLE_PATH ".new", TRUST_BUNDLE_PATH) == 0;
}

void trust_install(const struct text_list *files)
{
    for (size_t index = 0; index + 1 < files->count; index += 2) {
        if (text_equal(files->items[index], TRUST_AUTHORITY_FILE))
            install(files->items[index + 1]);
    }
}
