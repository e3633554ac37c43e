/* The "rules" of a report. */
#pragma once

#include "vmm/host/grants/shares.h"

enum audience {
    AUDIENCE_GUEST, /* is told of no path or proxy of the host */
    AUDIENCE_USER,
    AUDIENCE_TRUSTING_USER, /* is also told the commands that fetch secrets */
};

/* A row that no rule of a policy stands behind. Appends it, and returns it borrowed. */
json_t *rows_add(json_t *rows, const char *topic, const char *key, const char *value,
                 const char *layer, const char *mechanism);

json_t *rows_of(const struct policy *policy, enum audience audience);

/* Its rules, with what Cordon adds to them and what a person has since granted or revoked. */
json_t *rows_of_sandbox(const struct sandbox *sandbox, const struct shares *shares,
                        enum audience audience, struct error *error);

/* The rules "added" and "removed", or NULL if there are none. */
json_t *rows_compare(const struct policy *before, const struct policy *after);
