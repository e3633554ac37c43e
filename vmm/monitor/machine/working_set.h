/*
 * A restored guest leaves its processor for every page that it first touches, and that is most of
 * the time of a start. A working set names those pages, so that they can be made ready in bulk.
 *
 * Its file holds two lists as byte strings: the pages written, and all those touched. A list is
 * pairs of u32, a first page and a count. It is only a hint: whatever it says, the guest sees the
 * same memory, and a bad or failing entry ends its list.
 */
#pragma once

#include <linux/kvm.h>

#include "vmm/monitor/machine/machine.h"

enum {
    /* In each list. An image decides what its guest touches, and every start pays for it. */
    WORKING_SET_PAGE_LIMIT = 8192
};

struct working_set {
    struct wire_writer file;
    struct wire_reader written;
    struct wire_reader touched;
};

/* If the file is missing or malformed, the lists are empty. */
struct working_set working_set_read(const char *path);
void working_set_clear(struct working_set *set);

/* Lists the pages that are marked dirty. */
void working_set_list_dirty(const struct guest_memory *memory, struct wire_writer *list);

/*
 * Gives the process a copy of its own of these pages. On x86-64, KVM then logs the guest's first
 * read of one as a write, since it maps the page for both.
 */
bool working_set_unshare_range(struct guest_memory *memory, uint64_t first, uint64_t count);

/* Likewise for those of a list. Cheapest before the machine is created. */
void working_set_unshare(struct guest_memory *memory, struct wire_reader list);

/* Enters those of a list in the restored machine's page tables, where KVM can (x86-64, 6.11). */
void working_set_map(struct machine *machine, struct wire_reader list);

/* A boot has no record, but is sure to touch the loaded kernel, and Linux's table of pages. */
void working_set_map_for_boot(struct machine *machine);

#ifndef KVM_PRE_FAULT_MEMORY
struct kvm_pre_fault_memory {
    uint64_t gpa;
    uint64_t size;
    uint64_t flags;
    uint64_t padding[5];
};
#define KVM_CAP_PRE_FAULT_MEMORY 236
#define KVM_PRE_FAULT_MEMORY _IOWR(KVMIO, 0xd5, struct kvm_pre_fault_memory)
#endif
