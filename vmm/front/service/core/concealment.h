/* Taking the host's paths out of a message for a client. The log has the message as it was. */
#pragma once

#include "vmm/base/text.h"

/* Zeroed, it conceals nothing. */
struct concealment {
    struct text_list names; /* directories and what stands in for each, in turn */
    bool all;               /* any other absolute path too, but for the guest's /workspace */
};

void concealment_add(struct concealment *concealment, const char *directory, const char *stand_in);
void concealment_clear(struct concealment *concealment);

/* Allocated. */
char *concealment_apply(const struct concealment *concealment, const char *message);
