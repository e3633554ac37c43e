/* The guest's side of a delivery (vmm/host/guest/delivery.h). For a worker in the hidden directory.
 */
#pragma once

#include "guest-init/branch/branch.h"

/* Serves INIT_BRANCH_DELIVER. The caller holds the branch's lock exclusively. */
bool arrivals_serve(int socket, const struct branch_request *request,
                    const struct branch_layers *layers, struct error *error);

/* The identifier of the last delivery, or 0. */
uint64_t arrivals_last(const struct branch_layers *layers);
/* Returns once no delivery is under way, so that a listing cannot miss one that is yet to land. */
void arrivals_await(const struct branch_layers *layers);

/* Removes what a delivery that was cut short left in `work`, and by way of `through` in `upper`. */
void arrivals_sweep(const char *work, const char *upper, const char *through);
