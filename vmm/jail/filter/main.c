/*
 * Compiles each profile's rules, and writes the filters as C. This program runs when Cordon is
 * built, because compiling a filter takes longer than the rest of the jail.
 *
 * usage: cordon-jail-filter OUTPUT
 */
#include <errno.h>
#include <linux/filter.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "vmm/base/cleanup.h"
#include "vmm/jail/filter/rules.h"
#include "vmm/jail/seccomp.h"
#include "vmm/monitor/machine/architecture.h"

static const struct rule *const profiles[JAIL_PROFILE_COUNT][5] = {
    [JAIL_MONITOR] = {common_rules, thread_rules, monitor_rules, change_rules},
    [JAIL_UNPLACED_MONITOR] = {common_rules, thread_rules, monitor_rules},
    [JAIL_PROXY] = {common_rules, thread_rules, proxy_rules},
    [JAIL_READER] = {common_rules, reader_rules},
    [JAIL_PROGRAM] = {program_rules, common_rules, reader_rules},
};

static bool add_rule(scmp_filter_ctx filter, const struct rule *rule)
{
    unsigned count = 0;
    while (count < ARRAY_LENGTH(rule->conditions) && rule->conditions[count].op)
        count++;
    uint32_t action = rule->error ? SCMP_ACT_ERRNO(rule->error) : SCMP_ACT_ALLOW;
    /* libseccomp gives a negative number to a call that this architecture does not have. */
    return rule->call < 0 ||
           seccomp_rule_add_array(filter, action, rule->call, count, rule->conditions) == 0;
}

static bool add_rules(scmp_filter_ctx filter, enum jail_profile profile)
{
    for (const struct rule *const *list = profiles[profile]; *list; list++) {
        for (const struct rule *rule = *list; rule->call != __NR_SCMP_UNDEF; rule++) {
            if (!add_rule(filter, rule))
                return false;
        }
    }
    /* perror wants a copy of stderr, and does without. A report must not become a kill. */
    if (profile != JAIL_PROGRAM && !add_rule(filter, &(struct rule)FAILS(dup, EMFILE)))
        return false;
    if (profile != JAIL_MONITOR && profile != JAIL_UNPLACED_MONITOR)
        return true;
    for (const unsigned long *request = architecture_requests; *request; request++) {
        if (!add_rule(filter, &(struct rule)IOCTL(*request)))
            return false;
    }
    return true;
}

static bool compile(enum jail_profile profile, int program)
{
    enum {
        AS_BINARY_TREE = 2,
        LEVEL_WITH_KILL_PROCESS = 3
    };
    /* Otherwise libseccomp asks the kernel that builds Cordon what a filter may do. */
    seccomp_api_set(LEVEL_WITH_KILL_PROCESS);
    scmp_filter_ctx filter =
        seccomp_init(profile == JAIL_PROGRAM ? SCMP_ACT_ERRNO(ENOSYS) : SCMP_ACT_KILL_PROCESS);
    bool compiled = filter &&
                    seccomp_attr_set(filter, SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_KILL_PROCESS) == 0 &&
                    seccomp_attr_set(filter, SCMP_FLTATR_CTL_OPTIMIZE, AS_BINARY_TREE) == 0 &&
                    add_rules(filter, profile) && seccomp_export_bpf(filter, program) == 0;
    seccomp_release(filter);
    return compiled;
}

static bool write_filter(enum jail_profile profile, FILE *source)
{
    int program = memfd_create("filter", MFD_CLOEXEC);
    if (!compile(profile, program))
        return false;
    fputs("    {.filter = (struct sock_filter[]){\n", source);
    struct sock_filter step;
    size_t length = 0;
    for (; pread(program, &step, sizeof step, (off_t)(length * sizeof step)) > 0; length++)
        fprintf(source, "        {%#x, %u, %u, %#x},\n", step.code, step.jt, step.jf, step.k);
    fprintf(source, "    }, .len = %zu},\n", length);
    return close(program) == 0;
}

static bool write_source(const char *path)
{
    FILE *source = fopen(path, "we");
    if (!source)
        return false;
    fputs("#include <linux/filter.h>\nconst struct sock_fprog jail_filters[] = {\n", source);
    bool written = true;
    for (enum jail_profile profile = 0; profile < JAIL_PROFILE_COUNT; profile++)
        written = written && write_filter(profile, source);
    fputs("};\n", source);
    return fclose(source) == 0 && written;
}

int main(int count, char **arguments)
{
    if (count == 2 && write_source(arguments[1]))
        return 0;
    fputs("cordon-jail-filter: cannot compile the filters into the named file\n", stderr);
    return 1;
}
