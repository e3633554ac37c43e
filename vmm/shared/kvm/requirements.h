/* What each architecture's folder defines. */
#pragma once

#include <linux/kvm.h>

#include "vmm/base/error.h"

struct capability {
    int number;
    const char *name;
};
#define CAPABILITY(name)                                                                           \
    {                                                                                              \
        name, #name                                                                                \
    }

/* The list ends with zeros. */
extern const struct capability architecture_capabilities[];

/* Fails, with the remedy, unless the processor can run guests and there is a /dev/kvm. */
bool architecture_check_host(bool has_kvm, struct error *error);
