#include "vmm/shared/control/report.h"

#include <stdio.h>
#include <string.h>

#include "vmm/base/cleanup.h"

void jail_report_drop(struct jail_report *report, enum jail_layer layer, const char *cause)
{
    struct jail_gap *gap = &report->gaps[layer];
    scoped_free char *printable = text_printable(cause, strlen(cause), false);
    char *separator = strstr(printable, "; ");
    if (separator)
        *separator = '\0';
    snprintf(gap->reason, sizeof gap->reason, "%s", printable);
    snprintf(gap->remedy, sizeof gap->remedy, "%s", separator ? separator + strlen("; ") : "");
    report->layers &= ~(1U << layer);
}

bool jail_report_check(const struct jail_report *report, uint32_t required, struct error *error)
{
    for (enum jail_layer layer = 0; layer < JAIL_LAYER_COUNT; layer++) {
        if ((required & 1U << layer) && !jail_report_has(report, layer))
            return failure(error, "the policy requires the jail's %s layer, but %s; %s",
                           jail_layer_name(layer), report->gaps[layer].reason,
                           report->gaps[layer].remedy);
    }
    const struct jail_gap *gap = &report->gaps[JAIL_NAMESPACES];
    return !report->weakness[0] || (required & JAIL_ACCEPT_WEAK) ||
           failure(error,
                   "%s, so a jailed process that is taken over could %s; %s, or accept that risk "
                   "with `jail: {accept_weak: true}` in ~/.config/cordon/policy.yaml",
                   gap->reason, report->weakness, gap->remedy);
}

void jail_report_encode(const struct jail_report *report, struct wire_writer *bytes)
{
    wire_put_u32(bytes, report->layers);
    for (enum jail_layer layer = 0; layer < JAIL_LAYER_COUNT; layer++) {
        wire_put_text(bytes, report->gaps[layer].reason);
        wire_put_text(bytes, report->gaps[layer].remedy);
    }
    if (report->weakness[0])
        wire_put_text(bytes, report->weakness);
}

bool jail_report_decode(const struct wire_writer *bytes, struct jail_report *report,
                        struct error *error)
{
    struct wire_reader reader = wire_reader_of(bytes->data, bytes->size);
    report->layers = wire_get_u32(&reader);
    for (enum jail_layer layer = 0; layer < JAIL_LAYER_COUNT; layer++) {
        struct jail_gap *gap = &report->gaps[layer];
        snprintf(gap->reason, sizeof gap->reason, "%s", wire_get_text(&reader));
        snprintf(gap->remedy, sizeof gap->remedy, "%s", wire_get_text(&reader));
    }
    snprintf(report->weakness, sizeof report->weakness, "%s",
             wire_finished(&reader) ? "" : wire_get_text(&reader));
    return wire_finished(&reader) || failure(error, "the jail's report is malformed");
}

const char *jail_layer_purpose(enum jail_layer layer)
{
    static const char *const purposes[JAIL_LAYER_COUNT] = {
        [JAIL_NAMESPACES] = "no other file, process or network is visible",
        [JAIL_LANDLOCK] = "only the sandbox's own files and its shares can be opened",
        [JAIL_SECCOMP] = "only listed system calls, with no exec and no new connection",
        [JAIL_CGROUP] = "CPU, memory and threads are limited",
    };
    return purposes[layer];
}
