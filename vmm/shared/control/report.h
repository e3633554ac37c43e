/* Which layers a jail has, and what keeps it from having the others. */
#pragma once

#include "vmm/base/wire.h"
#include "vmm/shared/control/layers.h"

/* With it, a confined program only answers one CONTROL_SURVEY, on its stdin, as a monitor would. */
#define JAIL_SURVEY_ARGUMENT "--survey-jail"

/* Each is one printable line. */
struct jail_gap {
    char reason[256];
    char remedy[512];
};

struct jail_report {
    uint32_t layers;
    struct jail_gap gaps[JAIL_LAYER_COUNT]; /* empty for the layers that it has */
    /* Empty, or for a weak jail, what its process could do to the user for lack of namespaces. */
    char weakness[256];
};

static inline bool jail_report_has(const struct jail_report *report, enum jail_layer layer)
{
    return report->layers & 1U << layer;
}

/* Takes a layer away. `cause` is the reason and then, after a semicolon, the remedy. */
void jail_report_drop(struct jail_report *report, enum jail_layer layer, const char *cause);

/* Fails, with the reason and the remedy, if the jail is less than `required` asks for. */
bool jail_report_check(const struct jail_report *report, uint32_t required, struct error *error);

void jail_report_encode(const struct jail_report *report, struct wire_writer *bytes);
bool jail_report_decode(const struct wire_writer *bytes, struct jail_report *report,
                        struct error *error);

/* What a layer does, as a phrase for a person. */
const char *jail_layer_purpose(enum jail_layer layer);
