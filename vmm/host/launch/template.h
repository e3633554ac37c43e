/*
 * Templates: a machine saved just after boot, before it has a workspace, a name or an
 * environment. There is one for each image and shape.
 */
#pragma once

#include "vmm/host/sandbox/sandbox.h"

/*
 * Locks the template for a specification's shape, shared. If there is none that is up to date, it
 * is built first, in as strong a jail as the specification requires.
 * Unless `setup` is empty, it is booted on that set-up's disks, and kept in its directory.
 */
bool template_open(struct entry *template, struct runtime *runtime,
                   const struct specification *specification, const struct entry *setup,
                   bool *built, struct error *error);

/* Puts into `entry` all that a boot needs: blank disks, or else those of `setup`. */
bool template_provide(const struct runtime *runtime, const struct shape *shape,
                      const struct entry *setup, const struct entry *entry, struct error *error);

/*
 * Saves a machine that this process started and has not published, for good: it is stopped, and
 * `saved`, which starts empty, is staged with its files.
 */
bool template_save(struct sandbox *sandbox, struct entry *saved, struct error *error);

/* Deletes a template that would not restore, and releases it. */
void template_discard(struct entry *template, struct runtime *runtime);
