/* Making sandboxes, and the steps of that which come before any machine starts. */
#pragma once

#include "vmm/host/policy/resolve.h"
#include "vmm/host/sandbox/sandbox.h"

struct plan {
    struct sandbox model; /* the record that the new sandboxes share */
    struct policy_resolution resolution;
    struct entry setup; /* locked, so that it is not collected meanwhile; may be empty */
};

#define PLAN_EMPTY ((struct plan){.model = SANDBOX_CLOSED, .setup = ENTRY_EMPTY})
void plan_clear(struct plan *plan);
#define scoped_plan __attribute__((cleanup(plan_clear)))

/* Only reads the policy. */
bool plan_resolve(struct plan *plan, struct runtime *runtime, const struct sandbox_request *request,
                  struct error *error);

/*
 * Refuses whatever can be foreseen, and makes what is missing of the image and the
 * set-up. With `warns`, tells the user what is odd about the policy.
 */
bool plan_prepare(struct plan *plan, const struct sandbox_request *request, bool warns,
                  struct error *error);

/* Needs SANDBOX_CHANGE. As cordon_fork. */
bool sandbox_fork(struct sandbox *parent, const struct sandbox_request *request,
                  uint64_t *pause_nanoseconds, struct error *error);
