/* What a proxy's carrier needs beyond the common rules and threads. Its warden gives it sockets. */
#include <errno.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#include "vmm/jail/filter/rules.h"

const struct rule proxy_rules[] = {
    /* Streams. There is no way to name an address. */
    CALL(recvmsg),                        /* sockets from the warden */
    CALL(sendto, BITS(4, UINT64_MAX, 0)), /* relayed bytes, and answers to the warden */
    CALL(shutdown),                       /* a half-close */
    CALL(getsockname),                    /* libcurl notes where a connection starts */
    CALL(getpeername),                    /* and where it ends */
    CALL(getsockopt),                     /* and whether it has failed */
    FAILS(setsockopt, ENOPROTOOPT),       /* the warden has set the options */
    FAILS(socket, EACCES),                /* libcurl asks whether there is IPv6 */
    FAILS(connect, EINPROGRESS),          /* libcurl 7.88 tries, though told that it is connected */
    CALL(socketpair, IS(0, AF_UNIX),
         BITS(1, SOCKET_TYPE_BITS, SOCK_STREAM)), /* libcurl's wake-up */
    CALL(pipe2),                                  /* the same in later versions */
    CALL(eventfd2),                               /* the same in still later ones */

    /* No files. libc and OpenSSL look for some, and do without. */
    FAILS(openat, EACCES),     /* the time zone; how the kernel commits memory */
    FAILS(newfstatat, EACCES), /* the time zone again */
    FAILS(access, EACCES),     /* the resolver's settings, where libcurl uses c-ares */
    FAILS(faccessat, EACCES),  /* the same on arm64 */
    FAILS(ioctl, ENOTTY),      /* stdio asks whether a stream is a terminal */
    FAILS(uname, EPERM),       /* c-ares also asks for the host's name */

    CALL(prctl, IS(0, PR_SET_DUMPABLE), IS(1, 0)), /* keeping secrets out of core dumps */
    CALL(sched_getaffinity),                       /* malloc counts the processors */
    CALL(gettimeofday),                            /* where the vDSO cannot read the clock */
    CALL(time),                                    /* the same */
    END_OF_RULES,
};
