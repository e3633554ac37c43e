#include "vmm/host/operations/host_facts.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "vmm/base/document.h"
#include "vmm/base/platform.h"
#include "vmm/host/interface/runtime.h"

#define CPUS "/sys/devices/system/cpu"
#define VULNERABILITIES CPUS "/vulnerabilities"
#define UNAFFECTED "Not affected"

/* Allocated. Empty if it cannot be read. */
static char *read_text(const char *path)
{
    scoped_writer struct wire_writer contents = {0};
    struct error absent;
    return text_copy(files_read(path, 16 << 20, &contents, &absent) ? (char *)contents.data : "");
}

/* What follows `key` on the first line that starts with it, without padding or quotes. */
static char *read_line(const char *path, const char *key)
{
    scoped_free char *text = read_text(path);
    for (char *rest = text, *line; (line = strsep(&rest, "\n"));) {
        if (!text_starts_with(line, key))
            continue;
        line += strlen(key);
        line += strspn(line, " \t:\"");
        return text_printable(line, strcspn(line, "\""), false);
    }
    return text_copy("");
}

static bool line_has(const char *path, const char *key, const char *word)
{
    scoped_free char *line = read_line(path, key);
    return strstr(line, word) != NULL;
}

/* The option is listed for every hierarchy, however it was turned on. */
static bool favours_cgroup_changes(void)
{
    scoped_free char *mounts = read_text("/proc/self/mounts");
    return strstr(mounts, ",favordynmods") != NULL;
}

/*
 * KVM_CREATE_VM used to start a kernel thread for huge pages, and move it to the caller's cgroup.
 * Linux 6.0 made each such move wait for an RCU grace period. The thread was replaced in 6.13, and
 * in the first updates of 6.12. Only x86 has it, or the parameter.
 */
char *host_check_kvm_creation(struct error *error)
{
    scoped_free char *release = read_line("/proc/sys/kernel/osrelease", "");
    scoped_free char *setting = read_line("/sys/module/kvm/parameters/nx_huge_pages", "");
    if (strverscmp(release, "6.0") < 0 || strverscmp(release, "6.12") >= 0 || !setting[0] ||
        text_equal(setting, "never") || favours_cgroup_changes())
        return text_copy("KVM does not wait for a cgroup lock");
    error_set(error,
              "on Linux %s, KVM waits for a cgroup lock at each start, which can take tens of "
              "ms; use Linux 6.12 or later, or run `sudo mount -o remount,favordynmods "
              "/sys/fs/cgroup` after each boot",
              release);
    /* On other processors this would turn a mitigation off. */
    if (line_has(VULNERABILITIES "/itlb_multihit", "", UNAFFECTED))
        error_append(error, ", or boot with kvm.nx_huge_pages=never");
    return NULL;
}

char *host_check_smt(struct error *error)
{
    scoped_free char *active = read_line(CPUS "/smt/active", "");
    if (!text_equal(active, "1"))
        return text_copy(active[0] ? "off" : "not reported by this kernel");
    error_set(error, "on, so a guest can share a core with other programs, and time them; if "
                     "sandboxes must keep secrets from each other, boot with nosmt");
    return NULL;
}

/* The kernel's verdicts by name, for those that affect the processor. */
static json_t *list_vulnerabilities(size_t *known)
{
    scoped_text_list struct text_list names = {0};
    struct error ignored;
    files_list(VULNERABILITIES, &names, &ignored);
    json_t *verdicts = json_object();
    for (size_t index = 0; index < names.count; index++) {
        scoped_free char *path = text_format(VULNERABILITIES "/%s", names.items[index]);
        scoped_free char *verdict = read_line(path, "");
        if (!text_equal(verdict, UNAFFECTED))
            json_object_set_new(verdicts, names.items[index], json_string(verdict));
    }
    *known = names.count;
    return verdicts;
}

char *host_check_vulnerabilities(struct error *error)
{
    size_t known;
    scoped_json json_t *verdicts = list_vulnerabilities(&known);
    scoped_free char *open = NULL;
    const char *name;
    json_t *verdict;
    /* A mitigation may end in "SMT vulnerable" or "BHI: Vulnerable". */
    json_object_foreach(verdicts, name, verdict)
    {
        const char *text = json_string_value(verdict);
        if (strcasestr(text, "vulnerable") || !strstr(text, "Mitigation"))
            text_append(&open, "%s%s", open ? ", " : "", name);
    }
    if (open) {
        error_set(error,
                  "not fully mitigated: %s; update the kernel and the microcode, and boot with "
                  "mitigations=auto,nosmt. The details are in " VULNERABILITIES,
                  open);
        return NULL;
    }
    return known == 0 ? text_copy("not reported by this kernel")
                      : text_format("%zu of %zu affect this processor, and none is unmitigated",
                                    json_object_size(verdicts), known);
}

/* arm64 has numbers instead of a name. */
static char *name_processor(void)
{
    scoped_free char *name = read_line("/proc/cpuinfo", "model name");
    scoped_free char *maker = read_line("/proc/cpuinfo", "CPU implementer");
    scoped_free char *part = read_line("/proc/cpuinfo", "CPU part");
    return part[0] ? text_format("implementer %s, part %s", maker, part) : take_pointer(&name);
}

static char *list_kvm_modules(void)
{
    scoped_text_list struct text_list modules = {0};
    struct error ignored;
    files_list("/sys/module", &modules, &ignored);
    char *found = NULL;
    for (size_t index = 0; index < modules.count; index++) {
        if (text_starts_with(modules.items[index], "kvm"))
            text_append(&found, "%s%s", found ? " " : "", modules.items[index]);
    }
    return found;
}

/* Takes `text` over. */
static void add_fact(json_t *facts, const char *name, char *text)
{
    json_object_set_new(facts, name, text && text[0] ? json_string(text) : json_null());
    free(text);
}

json_t *cordon_describe_host(void)
{
    json_t *facts =
        json_pack("{ss ss}", "cordon", CORDON_VERSION, "architecture", platform_architecture());
    add_fact(facts, "distribution", read_line("/etc/os-release", "PRETTY_NAME="));
    add_fact(facts, "linux", read_line("/proc/sys/kernel/osrelease", ""));
    add_fact(facts, "processor", name_processor());
    add_fact(facts, "kvm_modules", list_kvm_modules());
    add_fact(facts, "huge_pages", read_line("/sys/kernel/mm/transparent_hugepage/enabled", ""));
    json_object_update_new(
        facts, json_pack("{sI sI si sb}", "cpus", (json_int_t)sysconf(_SC_NPROCESSORS_ONLN),
                         "memory_mib", (json_int_t)sysconf(_SC_PHYS_PAGES) * getpagesize() >> 20,
                         "page_size", getpagesize(), "hypervisor_flag",
                         line_has("/proc/cpuinfo", "flags", " hypervisor")));
    json_object_set_new(facts, "vulnerabilities", list_vulnerabilities(&(size_t){0}));
    return facts;
}
