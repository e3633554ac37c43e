/* The two services of envd. Each table ends with an entry whose path is NULL. */
#pragma once

#include "vmm/front/service/envd/rpc.h"
#include "vmm/host/cordon.h"

extern const struct rpc_method process_methods[];
extern const struct rpc_method filesystem_methods[];

/* In E2B a user is only the owner of new files and the home of relative paths. */
static inline struct guest_place services_place(const char *path, const char *user)
{
    return (struct guest_place){.path = path, .user = user, .privileged = true};
}
