/*
 * What E2B's clients expect of envd, the daemon in each of its sandboxes: commands, files and the
 * guest's ports. Here it is answered on the host, and keeps nothing between requests: whatever
 * outlasts one is in the guest, and so goes through a restart, a pause and a fork with it.
 */
#pragma once

#include "vmm/front/service/core/http.h"
#include "vmm/host/cordon.h"

/* Clients choose their features by it. */
#define ENVD_VERSION "0.6.4"

/* False, having touched nothing, unless the request is addressed to a sandbox. */
bool envd_handle(struct leases *leases, struct http_request *request);
