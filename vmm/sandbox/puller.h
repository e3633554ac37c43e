/* Having cordon-image pull what is needed, as those who start sandboxes must not load libcurl. */
#pragma once

#include "vmm/sandbox/runtime.h"

/* One of these starts each line that `cordon-image KIND provide` writes to its stdout. */
enum puller_report {
    PULLER_NOTICE = '+',
    PULLER_FAILURE = '-',
    PULLER_RESULT = '=',
};

/* `kind` is "image" or "snapshot". Returns the name that it has here. Allocated. */
char *puller_run(const struct runtime *runtime, const char *kind, const char *reference,
                 struct error *error);
