#include "vmm/front/service/core/service.h"

#include <stdio.h>

#include "vmm/front/service/core/threads.h"

struct terms service_terms(struct service *service)
{
    lock_for_scope(&service->mutex);
    const struct configuration *configuration = &service->configuration;
    struct terms terms = {
        .lease_default = (int64_t)configuration->lease_default_milliseconds,
        .lease_maximum = (int64_t)configuration->lease_maximum_milliseconds,
        .pause_idle = (int64_t)configuration->pause_idle_milliseconds,
        .most_sandboxes = configuration->quota_sandboxes,
        .most_bytes = configuration->quota_stored_bytes,
    };
    snprintf(terms.domain, sizeof terms.domain, "%s", configuration->domain);
    return terms;
}

char *service_pool_policy(struct service *service, const char *pool)
{
    lock_for_scope(&service->mutex);
    const struct pool_settings *settings = &service->configuration.pools;
    for (size_t index = 0; index < settings->count; index++) {
        if (text_equal(settings->definitions[index].name, pool))
            return text_copy(settings->definitions[index].policy_path);
    }
    return NULL;
}
