/* What a reader needs beyond the common rules: files, and nothing else. */
#include <errno.h>
#include <fcntl.h>
#include <sys/prctl.h>

#include "vmm/jail/filter/rules.h"

const struct rule reader_rules[] = {
    /* Descriptors. */
    CALL(sendto, BITS(4, UINT64_MAX, 0)), /* its result, to the parent; never to an address */
    CALL(pread64),                        /* packs and filesystem images */
    CALL(pwrite64),                       /* layers and filesystem images */
    CALL(ftruncate),                      /* their sizes */
    CALL(fallocate),                      /* their holes */
    CALL(fsync),                          /* a finished file */
    CALL(fdatasync),                      /* the same */
    CALL(fcntl, IS(1, F_GETFD)),          /* libarchive checks O_CLOEXEC */
    CALL(fcntl, IS(1, F_DUPFD_CLOEXEC)),  /* a second owner for a descriptor */
    FAILS(ioctl, ENOTTY),                 /* libraries ask whether a file is a device */
    CALL(sigaltstack),                    /* the sanitizers ask, in tests */

    /* What libext2fs and libgit2 ask before they read a variable or open a file. */
    CALL(getuid),
    CALL(geteuid),
    CALL(getgid),
    CALL(getegid),
    CALL(prctl, IS(0, PR_GET_DUMPABLE)),
    FAILS(uname, EPERM),

    /* Paths, which the namespaces and Landlock confine. */
    CALL(openat),     /* granted files */
    CALL(newfstatat), /* attributes */
    CALL(openat2),    /* a file below a granted directory */
    CALL(getdents64), /* listings */
    CALL(access),     /* whether a file exists */
    CALL(faccessat),  /* the same on arm64 */
    CALL(rename),     /* finishing a file */
    CALL(renameat),   /* the same on arm64 */
    CALL(unlink),     /* a temporary file */
    CALL(unlinkat),   /* the same on arm64 */
    END_OF_RULES,
};
