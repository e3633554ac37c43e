/* The life of the service, from its start to its drain. */
#pragma once

#include "vmm/host/cordon.h"

/* Returns after SIGTERM or SIGINT. Either argument may be NULL; the second overrides the file. */
bool serve(struct runtime *runtime, const char *configuration_path, const char *listen_address,
           struct error *error);
