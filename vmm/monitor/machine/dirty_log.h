/* Guest memory as KVM sees it: its slots, and the log of the pages that the guest writes. */
#pragma once

#include "vmm/monitor/machine/machine.h"

bool dirty_log_attach_memory(struct machine *machine, struct error *error);

/* Moves KVM's log into the marks of guest memory, or begins that log. Nothing may be running. */
bool dirty_log_collect(struct machine *machine, struct error *error);

/* Without a log: marks at least every page that was written since the memory was mapped. */
bool dirty_log_mark_private_pages(struct guest_memory *memory, struct error *error);

/* In host pages, from the start of a slot. */
struct page_window {
    uint32_t slot;
    uint64_t first, end;         /* the pages that lie wholly in a range */
    uint64_t log_first, log_end; /* around those: KVM clears its log in words of 64 pages */
};

/* `host` came from guest_memory_at, with this `size`. */
struct page_window dirty_log_window(const struct guest_memory *memory, const void *host,
                                    size_t size);
