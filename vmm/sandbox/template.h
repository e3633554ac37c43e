/*
 * Templates: a machine saved just after boot, before it has a workspace, a name or an
 * environment. There is one for each image and shape. Private to this folder.
 */
#pragma once

#include "vmm/sandbox/sandbox.h"

/* Locks the template for `shape`, shared. Builds it first if there is none that is up to date. */
bool template_open(struct entry *template, struct runtime *runtime, const struct shape *shape,
                   bool *built, struct error *error);

/* Deletes a template that would not restore, and releases it. */
void template_discard(struct entry *template, struct runtime *runtime);
