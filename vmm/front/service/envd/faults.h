/* How an error's code reaches a client. The codes are those of vmm/host/interface/files.h and a few
 * more.
 */
#pragma once

#include "vmm/front/service/core/http.h"
#include "vmm/host/cordon.h"

struct fault {
    const char *name; /* in the Connect protocol */
    unsigned status;  /* of an RPC that fails with it */
    unsigned plain_status;
};

struct fault fault_of(const struct error *error);

/* For a request that is no RPC. */
void fault_reply(struct http_request *request, const struct error *error);

/* As lease_open_running, but a sandbox that is gone cannot be taken for a missing file. */
struct sandbox *fault_open_sandbox(struct lease *lease, struct error *error);
