/*
 * What a machine boots from: the kernel, the image and blank disks. The store keeps one private
 * copy of each, so that an upgrade of Cordon changes nothing under a snapshot.
 */
#pragma once

#include "vmm/base/wire.h"
#include "vmm/host/policy/specification.h"
#include "vmm/host/store/store.h"

/* Allocated. */
char *objects_initramfs_path(const struct runtime *runtime);

/* Describes all that a boot depends on, so that the description changes when any of it does. */
bool objects_describe(const struct runtime *runtime, const struct shape *shape,
                      struct wire_writer *description, struct error *error);

/* Puts into `entry` all that a boot needs. */
bool objects_provide(const struct runtime *runtime, const struct shape *shape,
                     const struct entry *entry, struct error *error);

/* Puts an empty ext4 filesystem of `size` bytes at `path`, as a sealed layer. */
bool objects_provide_blank_disk(const struct runtime *runtime, uint64_t size, const char *path,
                                struct error *error);
