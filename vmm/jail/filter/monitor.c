/* What cordon-vmm needs beyond the common rules and threads. */
#include <fcntl.h>
#include <linux/fs.h>
#include <linux/kvm.h>
#include <sys/socket.h>

#include "vmm/jail/filter/rules.h"
#include "vmm/monitor/machine/working_set.h"

const struct rule monitor_rules[] = {
    /* Events and time. */
    CALL(epoll_create1),     /* each thread's loop */
    CALL(epoll_ctl),         /* what a loop watches */
    CALL(epoll_wait),        /* a loop's wait */
    CALL(epoll_pwait),       /* the same on arm64 */
    CALL(eventfd2),          /* interrupts and doorbells */
    CALL(timerfd_create),    /* the time to live; gathering host edits */
    CALL(timerfd_settime),   /* arming those */
    CALL(inotify_init1),     /* host edits in live shares */
    CALL(inotify_add_watch), /* a directory that the guest looked up */
    CALL(inotify_rm_watch),  /* one that it forgot */

    /* Streams. The warden listens and connects. No datagrams, which could name a path. */
    CALL(accept4),  /* front ends, on the control and vsock sockets */
    CALL(sendto),   /* vsock streams */
    CALL(sendmsg),  /* vsock streams, straight from guest memory */
    CALL(recvmsg),  /* the warden's answers */
    CALL(shutdown), /* a vsock stream's half-close */
    CALL(socketpair, IS(0, AF_UNIX), BITS(1, SOCKET_TYPE_BITS, SOCK_STREAM)), /* the guest's log */

    /* Descriptors. */
    CALL(readv),                 /* vsock streams, straight into guest memory */
    CALL(pread64),               /* the indexes of layers; the baseline */
    CALL(pwrite64),              /* saving memory */
    CALL(preadv),                /* disk and file reads */
    CALL(pwritev),               /* disk writes */
    CALL(pwritev2),              /* file writes, which may append or sync */
    CALL(fcntl, IS(1, F_DUPFD)), /* growing the table of descriptors */
    CALL(ftruncate),             /* new layers; the guest's truncate */
    CALL(fallocate),             /* discards; the guest's fallocate */
    CALL(fsync),                 /* the guest's flushes */
    CALL(fdatasync),             /* the guest's flushes */
    CALL(syncfs),                /* the guest's sync of a share */
    CALL(copy_file_range),       /* the guest's copies within a share */
    CALL(memfd_create),          /* deleted open files, after a restore */

    /* Paths, which the namespaces and Landlock confine. */
    CALL(openat),             /* the sandbox's files; creating and reopening shared ones */
    CALL(newfstatat),         /* attributes */
    CALL(openat2),            /* every path in a share */
    CALL(fstatfs),            /* the guest's statfs; recognising /proc */
    CALL(getdents64),         /* listings */
    CALL(readlinkat),         /* the guest's readlink */
    CALL(readlink),           /* realpath, for the directories above hidden ones */
    CALL(geteuid),            /* whether an unreadable directory is another user's */
    CALL(mkdirat),            /* the guest's mkdir */
    CALL(mknodat),            /* its FIFOs and sockets; devices would take a capability */
    CALL(symlinkat),          /* its symlink */
    CALL(linkat),             /* its link */
    CALL(unlinkat),           /* its unlink and rmdir */
    CALL(renameat),           /* its rename */
    CALL(renameat2),          /* its rename with flags */
    CALL(fgetxattr),          /* its user.* attributes */
    CALL(flistxattr),         /* listing those */
    CALL(rename),             /* finishing a save; rotating the log */
    CALL(unlink),             /* a failed save; the paused marker */
    IOCTL(FS_IOC_GETVERSION), /* telling a file from a later one with its inode number */
    IOCTL(FS_IOC_GETFLAGS),   /* whether a directory ignores case */

    /* Building the machine. */
    IOCTL(KVM_CHECK_EXTENSION),        /* what the host's KVM can do */
    IOCTL(KVM_CREATE_VM),              /* the machine */
    IOCTL(KVM_ENABLE_CAP),             /* clearing the dirty log by hand; local APICs */
    IOCTL(KVM_SET_USER_MEMORY_REGION), /* its RAM */
    IOCTL(KVM_CREATE_VCPU),            /* its processors */
    IOCTL(KVM_GET_VCPU_MMAP_SIZE),     /* their run structures */
    IOCTL(KVM_IRQFD),                  /* devices' interrupts */
    IOCTL(KVM_IOEVENTFD),              /* devices' doorbells */
    IOCTL(KVM_PRE_FAULT_MEMORY),       /* a template's working set */
    IOCTL(KVM_RUN),                    /* the guest */

    /* Saving and restoring it. Each architecture adds its own, in its requests.c. */
    IOCTL(KVM_GET_DIRTY_LOG),
    IOCTL(KVM_CLEAR_DIRTY_LOG), /* pages to save */
    IOCTL(KVM_GET_MP_STATE),
    IOCTL(KVM_SET_MP_STATE), /* halted or running */
    IOCTL(KVM_GET_VCPU_EVENTS),
    IOCTL(KVM_SET_VCPU_EVENTS), /* pending exceptions */
    END_OF_RULES,
};

/* Only the namespaces confine these. A monitor that has none asks its warden instead. */
const struct rule change_rules[] = {
    CALL(fchmodat),     /* the guest's chmod */
    CALL(utimensat),    /* its utimes */
    CALL(fsetxattr),    /* setting one of its user.* attributes */
    CALL(fremovexattr), /* removing one */
    END_OF_RULES,
};
