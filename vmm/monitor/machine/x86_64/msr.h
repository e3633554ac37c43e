/* Model-specific registers. */
#pragma once

#include "vmm/monitor/machine/architecture.h"

enum {
    MSR_TIME_STAMP_COUNTER = 0x10,
    MSR_MISCELLANEOUS_ENABLE = 0x1a0,
    MSR_LIMIT = 32
};

struct msr_list {
    struct kvm_msrs header;
    struct kvm_msr_entry entries[MSR_LIMIT];
};

/* Reads those that hold guest state and exist here, in the order in which they must be written. */
bool msr_read_state(const struct vcpu *vcpu, struct msr_list *list, struct error *error);

/* Refuses any register that msr_read_state never reads. Both need the machine's `processor`. */
bool msr_write(const struct vcpu *vcpu, const struct msr_list *given, struct error *error);

/*
 * Turns off asynchronous page faults, with which KVM writes to an address of the guest's choice. No
 * guest is shown them, so they are not saved, but one can turn them on all the same.
 */
bool msr_stop_page_notices(const struct vcpu *vcpu, struct error *error);
