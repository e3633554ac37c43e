/*
 * Every system call that the jailed monitor may make. This program runs when Cordon is built, and
 * writes the compiled filter as C, because compiling it takes longer than the rest of the jail.
 *
 * usage: cordon-jail-filter OUTPUT
 */
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/fs.h>
#include <linux/kvm.h>
#include <sched.h>
#include <seccomp.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "vmm/base/cleanup.h"
#include "vmm/jail/seccomp.h"
#include "vmm/monitor/machine/architecture.h"
#include "vmm/monitor/machine/working_set.h"

/* A call is allowed if it meets all the conditions of any one of its rules. */
struct rule {
    int call;
    struct scmp_arg_cmp conditions[2];
};

#define CALL(name, ...)                                                                            \
    {                                                                                              \
        .call = SCMP_SYS(name), .conditions = { __VA_ARGS__ }                                      \
    }
#define BITS(argument, mask, value)                                                                \
    {                                                                                              \
        argument, SCMP_CMP_MASKED_EQ, mask, value                                                  \
    }
/* The kernel ignores the upper half of an int. */
#define IS(argument, value) BITS(argument, UINT32_MAX, value)
#define IOCTL(request) CALL(ioctl, IS(1, request))

enum {
    THREAD_FLAGS = CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD |
                   CLONE_SYSVSEM | CLONE_SETTLS | CLONE_PARENT_SETTID | CLONE_CHILD_CLEARTID,
    SOCKET_TYPE_BITS = 0xf,
};

static const struct rule rules[] = {
    /* Memory. None of it can be made executable. */
    CALL(mmap, BITS(2, PROT_EXEC, 0)),     /* guest RAM, saved layers, malloc, stacks */
    CALL(mprotect, BITS(2, PROT_EXEC, 0)), /* the guard pages of stacks */
    CALL(munmap),                          /* free */
    CALL(mremap),                          /* realloc */
    CALL(brk),                             /* malloc */
    CALL(madvise),                         /* pages that the guest frees; no huge pages; stacks */
    CALL(sysinfo),                         /* qsort asks how much memory there is */

    /* Threads, for vCPUs and devices. There is no way to start a process. */
    CALL(clone, IS(0, THREAD_FLAGS)),              /* pthread_create */
    CALL(set_robust_list),                         /* a thread's start */
    CALL(rseq),                                    /* a thread's start */
    CALL(futex),                                   /* locks and conditions */
    CALL(rt_sigaction),                            /* the handler that interrupts a vCPU */
    CALL(rt_sigreturn),                            /* the end of that handler */
    CALL(rt_sigprocmask),                          /* pthread_create and pthread_kill */
    CALL(tgkill, IS(0, JAIL_SECCOMP_OWN_PROCESS)), /* interrupting a vCPU; abort */
    CALL(getpid),                                  /* the argument of tgkill */
    CALL(gettid),                                  /* abort */
    CALL(restart_syscall),                         /* a wait that was stopped and continued */
    CALL(exit),                                    /* a thread's end */
    CALL(exit_group),                              /* the monitor's end */

    /* Events and time. */
    CALL(epoll_create1),     /* each thread's loop */
    CALL(epoll_ctl),         /* what a loop watches */
    CALL(epoll_wait),        /* a loop's wait */
    CALL(epoll_pwait),       /* the same on arm64 */
    CALL(poll),              /* waiting for one stream */
    CALL(ppoll),             /* the same on arm64 */
    CALL(eventfd2),          /* interrupts and doorbells */
    CALL(timerfd_create),    /* the time to live; gathering host edits */
    CALL(timerfd_settime),   /* arming those */
    CALL(clock_gettime),     /* where the vDSO cannot read the clock */
    CALL(getrandom),         /* hash seeds and temporary names */
    CALL(inotify_init1),     /* host edits in live shares */
    CALL(inotify_add_watch), /* a directory that the guest looked up */
    CALL(inotify_rm_watch),  /* one that it forgot */

    /* Streams. The warden listens and connects. No datagrams, which could name a path. */
    CALL(accept4),  /* front ends, on the control and vsock sockets */
    CALL(recvfrom), /* vsock streams */
    CALL(sendto),   /* vsock streams */
    CALL(sendmsg),  /* vsock streams, straight from guest memory */
    CALL(recvmsg),  /* a connection from the warden */
    CALL(shutdown), /* a vsock stream's half-close */
    CALL(socketpair, IS(0, AF_UNIX), BITS(1, SOCKET_TYPE_BITS, SOCK_STREAM)), /* the guest's log */

    /* Descriptors. */
    CALL(read),                  /* requests, events, saved state */
    CALL(write),                 /* answers, events, the log */
    CALL(readv),                 /* vsock streams, straight into guest memory */
    CALL(writev),                /* libc's last words */
    CALL(pread64),               /* the indexes of layers; the baseline */
    CALL(pwrite64),              /* saving memory */
    CALL(preadv),                /* disk and file reads */
    CALL(pwritev),               /* disk writes */
    CALL(pwritev2),              /* file writes, which may append or sync */
    CALL(lseek),                 /* holes; positions in directories */
    CALL(close),                 /* all of them */
    CALL(fcntl, IS(1, F_GETFL)), /* O_NONBLOCK; fdopendir */
    CALL(fcntl, IS(1, F_SETFL)), /* O_NONBLOCK */
    CALL(fcntl, IS(1, F_SETFD)), /* fdopendir */
    CALL(fcntl, IS(1, F_DUPFD)), /* growing the table of descriptors */
    CALL(ftruncate),             /* new layers; the guest's truncate */
    CALL(fallocate),             /* discards; the guest's fallocate */
    CALL(fsync),                 /* the guest's flushes */
    CALL(fdatasync),             /* the guest's flushes */
    CALL(syncfs),                /* the guest's sync of a share */
    CALL(copy_file_range),       /* the guest's copies within a share */
    CALL(memfd_create),          /* deleted open files, after a restore */
    CALL(prlimit64, IS(0, 0), BITS(2, UINT64_MAX, 0)), /* reading the limit on descriptors */

    /* Paths, which the namespaces and Landlock confine. */
    CALL(openat),             /* the sandbox's files; creating and reopening shared ones */
    CALL(openat2),            /* every path in a share */
    CALL(newfstatat),         /* attributes */
    CALL(fstat),              /* the same in later libcs */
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
    CALL(fchmod),             /* the mode of a restored deleted file */
    CALL(fchmodat),           /* its chmod */
    CALL(utimensat),          /* its utimes */
    CALL(fgetxattr),          /* its user.* attributes */
    CALL(flistxattr),         /* listing those */
    CALL(fsetxattr),          /* setting one */
    CALL(fremovexattr),       /* removing one */
    CALL(rename),             /* finishing a save; rotating the log */
    CALL(unlink),             /* a failed save; the paused marker */
    IOCTL(FS_IOC_GETVERSION), /* telling a file from a later one with its inode number */
    IOCTL(FS_IOC_GETFLAGS),   /* whether a directory ignores case */

    /* Building the machine. */
    IOCTL(KVM_CHECK_EXTENSION),        /* what the host's KVM can do */
    IOCTL(KVM_CREATE_VM),              /* the machine */
    IOCTL(KVM_ENABLE_CAP),             /* clearing the dirty log by hand */
    IOCTL(KVM_SET_USER_MEMORY_REGION), /* its RAM */
    IOCTL(KVM_CREATE_VCPU),            /* its processors */
    IOCTL(KVM_GET_VCPU_MMAP_SIZE),     /* their run structures */
    IOCTL(KVM_IRQFD),                  /* devices' interrupts */
    IOCTL(KVM_IOEVENTFD),              /* devices' doorbells */
    IOCTL(KVM_PRE_FAULT_MEMORY),       /* a template's working set */
    IOCTL(KVM_RUN),                    /* the guest */

    /* Saving and restoring it. Each architecture adds its own, in its requests.c. */
    IOCTL(KVM_GET_DIRTY_LOG), IOCTL(KVM_CLEAR_DIRTY_LOG),   /* pages to save */
    IOCTL(KVM_GET_MP_STATE), IOCTL(KVM_SET_MP_STATE),       /* halted or running */
    IOCTL(KVM_GET_VCPU_EVENTS), IOCTL(KVM_SET_VCPU_EVENTS), /* pending exceptions */
};

static bool add_rule(scmp_filter_ctx filter, const struct rule *rule)
{
    unsigned count = 0;
    while (count < ARRAY_LENGTH(rule->conditions) && rule->conditions[count].op)
        count++;
    /* libseccomp gives a negative number to a call that this architecture does not have. */
    return rule->call < 0 ||
           seccomp_rule_add_array(filter, SCMP_ACT_ALLOW, rule->call, count, rule->conditions) == 0;
}

static bool add_rules(scmp_filter_ctx filter)
{
    for (size_t index = 0; index < ARRAY_LENGTH(rules); index++) {
        if (!add_rule(filter, &rules[index]))
            return false;
    }
    for (const unsigned long *request = architecture_requests; *request; request++) {
        if (!add_rule(filter, &(struct rule)IOCTL(*request)))
            return false;
    }
    /* A filter cannot read the flags of clone3. On this answer libc uses clone. */
    return seccomp_rule_add(filter, SCMP_ACT_ERRNO(ENOSYS), SCMP_SYS(clone3), 0) == 0;
}

static bool compile(int program)
{
    enum {
        AS_BINARY_TREE = 2,
        LEVEL_WITH_KILL_PROCESS = 3
    };
    /* Otherwise libseccomp asks the kernel that builds Cordon what a filter may do. */
    seccomp_api_set(LEVEL_WITH_KILL_PROCESS);
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_KILL_PROCESS);
    bool compiled = filter &&
                    seccomp_attr_set(filter, SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_KILL_PROCESS) == 0 &&
                    seccomp_attr_set(filter, SCMP_FLTATR_CTL_OPTIMIZE, AS_BINARY_TREE) == 0 &&
                    add_rules(filter) && seccomp_export_bpf(filter, program) == 0;
    seccomp_release(filter);
    return compiled;
}

static bool write_source(int program, const char *path)
{
    FILE *source = fopen(path, "we");
    if (!source)
        return false;
    fputs("#include <linux/filter.h>\nconst struct sock_filter jail_filter[] = {\n", source);
    struct sock_filter step;
    size_t length = 0;
    for (; pread(program, &step, sizeof step, (off_t)(length * sizeof step)) > 0; length++)
        fprintf(source, "    {%#x, %u, %u, %#x},\n", step.code, step.jt, step.jf, step.k);
    fprintf(source, "};\nconst unsigned short jail_filter_length = %zu;\n", length);
    return fclose(source) == 0;
}

int main(int count, char **arguments)
{
    int program = memfd_create("filter", MFD_CLOEXEC);
    if (count == 2 && compile(program) && write_source(program, arguments[1]))
        return 0;
    fputs("cordon-jail-filter: cannot compile the filter into the named file\n", stderr);
    return 1;
}
