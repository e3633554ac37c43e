/* What any C program needs in order to run, and what one with threads needs besides. */
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <sys/mman.h>

#include "vmm/jail/filter/rules.h"
#include "vmm/jail/seccomp.h"

const struct rule common_rules[] = {
    /* Memory. None of it can be made executable. */
    CALL(mmap, BITS(2, PROT_EXEC, 0)),     /* malloc, stacks, guest RAM, mapped files */
    CALL(mprotect, BITS(2, PROT_EXEC, 0)), /* the guard pages of stacks */
    CALL(munmap),                          /* free */
    CALL(mremap),                          /* realloc */
    CALL(brk),                             /* malloc */
    CALL(madvise),                         /* free; stacks; pages that a guest frees */
    CALL(sysinfo),                         /* qsort asks how much memory there is */

    /* The process itself. */
    CALL(futex),                                   /* locks and conditions */
    CALL(rt_sigaction),                            /* abort; the handler that interrupts a vCPU */
    CALL(rt_sigreturn),                            /* the end of a handler */
    CALL(rt_sigprocmask),                          /* abort, pthread_create and pthread_kill */
    CALL(tgkill, IS(0, JAIL_SECCOMP_OWN_PROCESS)), /* abort; interrupting a vCPU */
    CALL(getpid),                                  /* the argument of tgkill */
    CALL(gettid),                                  /* abort */
    CALL(restart_syscall),                         /* a wait that was stopped and continued */
    CALL(exit_group),                              /* its end */
    CALL(clock_gettime),                           /* where the vDSO cannot read the clock */
    CALL(getrandom),                               /* hash seeds, temporary names and keys */
    CALL(prlimit64, IS(0, 0), BITS(2, UINT64_MAX, 0)), /* reading its own limits */

    /* Descriptors. */
    CALL(read),                  /* input */
    CALL(write),                 /* output */
    CALL(writev),                /* libc's last words */
    CALL(lseek),                 /* stdio; holes; positions in directories */
    CALL(close),                 /* all of them */
    CALL(poll),                  /* waiting for a stream */
    CALL(ppoll),                 /* the same on arm64 */
    CALL(recvfrom),              /* streams, and the channel to the parent */
    CALL(fcntl, IS(1, F_GETFL)), /* O_NONBLOCK; fdopen */
    CALL(fcntl, IS(1, F_SETFL)), /* O_NONBLOCK */
    CALL(fcntl, IS(1, F_SETFD)), /* O_CLOEXEC, which libraries set from habit */
    CALL(fstat),                 /* attributes, in later libcs */
    END_OF_RULES,
};

enum {
    THREAD_FLAGS = CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD |
                   CLONE_SYSVSEM | CLONE_SETTLS | CLONE_PARENT_SETTID | CLONE_CHILD_CLEARTID,
};

/* There is no way to start a process. */
const struct rule thread_rules[] = {
    CALL(clone, IS(0, THREAD_FLAGS)), /* pthread_create */
    FAILS(clone3, ENOSYS),            /* a filter cannot read its flags; libc then uses clone */
    CALL(set_robust_list),            /* a thread's start */
    CALL(rseq),                       /* a thread's start */
    CALL(exit),                       /* a thread's end */
    END_OF_RULES,
};
