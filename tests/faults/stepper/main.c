/*
 * Stops Cordon's programs before each of their steps, so that a test can cause a fault just there.
 *
 *   stepper PROCESS...        follows those, with their threads and all that they start
 *   stepper -- COMMAND...     runs a command that allows this, where Yama would not
 *
 * It prints "ready", and then a line for each step: the program, the call and the file. It reads a
 * byte in answer: `c` continues, and `k` kills that process and lets the others go. So does the end
 * of its input, less the kill. Of a run of writes to one file, only two are reported.
 */
#include <linux/kvm.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/faults/stepper/calls.h"
#include "vmm/base/cleanup.h"
#include "vmm/base/files.h"
#include "vmm/base/io.h"

enum {
    OPTIONS = PTRACE_O_TRACESYSGOOD | PTRACE_O_TRACECLONE | PTRACE_O_TRACEFORK |
              PTRACE_O_TRACEVFORK | PTRACE_O_TRACEEXEC,
    SYSTEM_CALL_STOP = SIGTRAP | 0x80,
    RUN_LIMIT = 2,
    POLL_MILLISECONDS = 20,
};

struct thread {
    pid_t identifier;
    char *program; /* NULL unless it is Cordon's, and its calls are watched */
    char *last_step;
    int repeats;
    bool waits; /* at that step */
};

struct threads {
    struct thread *items;
    size_t count;
};

static long trace(int request, pid_t thread, uintptr_t address, uintptr_t data)
{
    return syscall(SYS_ptrace, request, thread, address, data);
}

/* By its file, since a thread can change its name. */
static void identify(struct thread *thread)
{
    char target[4096] = "";
    scoped_free char *path = text_format("/proc/%d/exe", thread->identifier);
    const char *name = readlink(path, target, sizeof target - 1) > 0 ? basename(target) : "";
    free(thread->program);
    bool ours = text_starts_with(name, "cordon") && !text_starts_with(name, "cordon-emulator");
    thread->program = ours ? text_copy(name) : NULL;
}

static struct thread *find(struct threads *threads, pid_t identifier)
{
    for (size_t index = 0; index < threads->count; index++) {
        if (threads->items[index].identifier == identifier)
            return &threads->items[index];
    }
    struct thread *thread = array_append(threads->items, threads->count);
    *thread = (struct thread){.identifier = identifier};
    identify(thread);
    return thread;
}

static bool attach(const char *process)
{
    scoped_free char *path = text_format("/proc/%s/task", process);
    scoped_text_list struct text_list names = {0};
    struct error error;
    bool any = false;
    files_list(path, &names, &error);
    /* Some of a monitor's threads are the kernel's, and refuse. */
    for (size_t index = 0; index < names.count; index++) {
        pid_t thread = (pid_t)strtol(names.items[index], NULL, 10);
        any |= trace(PTRACE_SEIZE, thread, 0, OPTIONS) == 0 &&
               trace(PTRACE_INTERRUPT, thread, 0, 0) == 0;
    }
    return any;
}

/* Whether the call that the thread has stopped at is a step to report. */
static bool is_at_step(struct thread *thread)
{
    struct __ptrace_syscall_info call;
    if (trace(PTRACE_GET_SYSCALL_INFO, thread->identifier, sizeof call, (uintptr_t)&call) < 0 ||
        call.op != PTRACE_SYSCALL_INFO_ENTRY)
        return false;
    /* Watching a vCPU would slow its guest to a crawl. */
    if (call.entry.nr == SYS_ioctl && call.entry.args[1] == KVM_RUN)
        free_pointer(&thread->program);
    char *step = calls_describe(thread->identifier, call.entry.nr, call.entry.args);
    if (!step)
        return false;
    thread->repeats = text_equal(step, thread->last_step) ? thread->repeats + 1 : 0;
    free(thread->last_step);
    thread->last_step = step;
    return thread->repeats < RUN_LIMIT || strstr(step, " socket:");
}

static void proceed(const struct thread *thread, int signal)
{
    trace(thread->program ? PTRACE_SYSCALL : PTRACE_CONT, thread->identifier, 0, signal);
}

static void handle_stop(struct thread *thread, int status)
{
    int event = status >> 16;
    bool in_call = WSTOPSIG(status) == SYSTEM_CALL_STOP;
    if (event == PTRACE_EVENT_EXEC)
        identify(thread);
    thread->waits = in_call && thread->program && is_at_step(thread);
    if (!thread->waits)
        proceed(thread, event || in_call ? 0 : WSTOPSIG(status));
}

/* Waits for one stop. False once there is nothing left to follow. */
static bool follow(struct threads *threads, int flags)
{
    int status;
    pid_t thread = waitpid(-1, &status, __WALL | flags);
    if (thread > 0 && WIFSTOPPED(status))
        handle_stop(find(threads, thread), status);
    return thread > 0;
}

/* Others go on as far as their next steps, since the answer may have to pass through one. */
static char ask(struct threads *threads, size_t index)
{
    char answer = 0;
    const struct thread *thread = &threads->items[index];
    dprintf(STDOUT_FILENO, "%s %s\n", thread->program, thread->last_step);
    while (!io_wait(STDIN_FILENO, POLLIN, POLL_MILLISECONDS)) {
        while (follow(threads, WNOHANG))
            continue;
    }
    return read(STDIN_FILENO, &answer, 1) == 1 ? answer : '\0';
}

static void run(struct threads *threads)
{
    for (;;) {
        size_t index = 0;
        while (index < threads->count && !threads->items[index].waits)
            index++;
        if (index == threads->count) {
            if (!follow(threads, 0))
                return;
            continue;
        }
        char answer = ask(threads, index);
        if (answer == 'k')
            syscall(SYS_tkill, threads->items[index].identifier, SIGKILL);
        if (answer != 'c')
            return;
        threads->items[index].waits = false;
        proceed(&threads->items[index], 0);
    }
}

int main(int count, char **arguments)
{
    if (count > 2 && text_equal(arguments[1], "--")) {
        prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
        execvp(arguments[2], arguments + 2);
        perror(arguments[2]);
        return 127;
    }
    for (int index = 1; index < count; index++) {
        if (!attach(arguments[index])) {
            perror("stepper: cannot trace a process");
            return 1;
        }
    }
    dprintf(STDOUT_FILENO, "ready\n");
    struct threads threads = {0};
    run(&threads);
    /* The kernel lets go of whatever is still traced. */
    _exit(0);
}
