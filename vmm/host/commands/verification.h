/*
 * Checking a sandbox's rules by trying them, as root inside it, on canary files and a loopback
 * listener of our own. A guest that has been tampered with can lie about what it reads; whether
 * a write or a connection arrived is seen on the host.
 */
#pragma once

#include "vmm/host/sandbox/sandbox.h"

/* An array of objects with "check", "subject" and "passed". The sandbox must be running. */
json_t *verification_run(struct sandbox *sandbox, struct error *error);
