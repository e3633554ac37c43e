/*
 * Starting one new sandbox. It runs in staging, on this process's lifeline and out of every other
 * command's reach, until it is published.
 */
#pragma once

#include "vmm/host/sandbox/sandbox.h"

/* These four fill a closed `sandbox` with the record `model`, and leave it closed on failure. */

/* From the machine saved in `source`. */
bool start_clone(struct sandbox *sandbox, const struct sandbox *model, const char *name,
                 const struct entry *source, struct error *error);

/* Likewise, by booting on its disks. */
bool start_cold_clone(struct sandbox *sandbox, const struct sandbox *model, const char *name,
                      const struct entry *source, struct error *error);

/* From the template for its shape, on the disks of `setup` unless that is empty. */
bool start_fresh(struct sandbox *sandbox, const struct sandbox *model, const char *name,
                 const struct entry *setup, struct error *error);

/* Likewise, by booting. */
bool start_cold(struct sandbox *sandbox, const struct sandbox *model, const char *name,
                const struct entry *setup, struct error *error);

/* Readies a staged sandbox, which has the machine and base of `source`, to boot on its disks. */
bool start_forget_memory(struct sandbox *sandbox, const struct entry *source, struct error *error);

/* Gives it its name in the store. Unless it is transient, it then outlives this process. */
bool start_publish(struct sandbox *sandbox, struct error *error);

/* Closes it, and if it was never published removes every trace of it but its audit log. */
void start_abandon(struct sandbox *sandbox);
#define scoped_unpublished __attribute__((cleanup(start_abandon)))

/* Always fails, saying that the name is taken. */
bool start_refuse_name(const char *name, struct error *error);
