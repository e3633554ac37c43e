/*
 * The audit log: JSON Lines, one file for each sandbox name, out of the monitor's reach. It
 * outlives the sandbox by AUDIT_KEPT_DAYS. Never give it the value of a secret or a variable.
 */
#pragma once

#include "vmm/host/interface/rules.h"
#include "vmm/host/sandbox/sandbox.h"

#define SHELF_AUDIT "audit"
enum {
    AUDIT_FILE_LIMIT = 16 << 20,
    AUDIT_KEPT_DAYS = 30
};

/*
 * Appends `details`, an object that it takes over (or NULL), behind the time, the sandbox and the
 * event. Safe from any process or thread. A failure is a warning.
 */
void audit_record(const struct sandbox *sandbox, const char *event, json_t *details);

/* `remedy` is empty if nobody can grant it. */
void audit_record_denial(const struct sandbox *sandbox, const char *kind, const char *subject,
                         const char *rule, const char *remedy);

/* Deletes the logs of sandboxes that are long gone. */
bool audit_collect(const struct runtime *runtime, struct error *error);
