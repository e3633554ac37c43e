/* The life of a service. */

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>

#include "vmm/base/document.h"
#include "vmm/base/files.h"
#include "vmm/host/owners/service/adoption.h"
#include "vmm/host/owners/service/keeper.h"

static void take_terms(struct service *service, const struct configuration *configuration)
{
    lock_for_scope(&service->mutex);
    service->terms = (struct terms){
        .lease_default = (int64_t)configuration->lease_default_milliseconds,
        .lease_maximum = (int64_t)configuration->lease_maximum_milliseconds,
        .pause_idle = (int64_t)configuration->pause_idle_milliseconds,
        .most_sandboxes = configuration->quota_sandboxes,
        .most_bytes = configuration->quota_stored_bytes,
    };
    snprintf(service->terms.domain, sizeof service->terms.domain, "%s", configuration->domain);
    json_decref(service->policies);
    service->policies = json_object();
    for (size_t index = 0; index < configuration->pools->count; index++) {
        const struct pool_definition *pool = &configuration->pools->definitions[index];
        json_object_set_new(service->policies, pool->name, document_text(pool->policy_path));
    }
}

static int take_state_directory(const struct runtime *runtime, struct error *error)
{
    scoped_free char *directory = store_path(runtime, SHELF_SERVICE, NULL);
    scoped_free char *path = store_path(runtime, SHELF_SERVICE, "service.lock");
    int lock = files_make_directories(directory, error)
                   ? files_lock(path, O_RDWR | O_CREAT, LOCK_EX | LOCK_NB, error)
                   : -1;
    if (lock < 0 && error->code == EWOULDBLOCK)
        error_set(error, "a service is running on %s; stop it, or set another CORDON_HOME",
                  runtime->locations.home);
    return lock;
}

struct service *service_create(struct runtime *runtime, const struct configuration *configuration,
                               void (*log)(const char *event, json_t *details), struct error *error)
{
    struct service *service = allocate(1, sizeof *service);
    *service = (struct service){.runtime = runtime,
                                .log = log,
                                .node = text_copy(configuration->pools->node),
                                .lock = -1,
                                .keyring = keyring_create(runtime, configuration->keys_path, error),
                                .pools = pools_create(runtime, configuration->pools),
                                .leases = leases_create(service),
                                .mutex = PTHREAD_MUTEX_INITIALIZER};
    take_terms(service, configuration);
    if (service->keyring && (service->lock = take_state_directory(runtime, error)) >= 0 &&
        runtime_check_host(runtime, runtime->accelerator, error) && adoption_begin(service, error))
        return service;
    service_destroy(service, false);
    return NULL;
}

bool service_start(struct service *service, struct error *error)
{
    pools_start(service->pools);
    return (service->keeper = keeper_start(service, error));
}

void service_reload(struct service *service, const struct configuration *configuration)
{
    if (!text_equal(configuration->pools->node, service->node))
        runtime_notify(service->runtime, "the node's name changes only at a restart");
    pools_reload(service->pools, configuration->pools);
    take_terms(service, configuration);
}

void service_drain(struct service *service, bool wholly)
{
    service->draining = true;
    (wholly ? pools_drain : pools_close)(service->pools);
}

void service_destroy(struct service *service, bool pauses)
{
    service->leaves_none_running = pauses;
    if (service->keeper)
        keeper_destroy(service->keeper);
    pools_destroy(service->pools);
    leases_destroy(service->leases);
    if (service->keyring)
        keyring_destroy(service->keyring);
    json_decref(service->policies);
    close_fd(&service->lock);
    free(service->node);
    free(service);
}

const char *service_node(const struct service *service)
{
    return service->node;
}

struct leases *service_leases(struct service *service)
{
    return service->leases;
}

char *service_socket_path(const struct runtime *runtime)
{
    return store_path(runtime, SHELF_SERVICE, "operator.sock");
}

enum service_health service_health(struct service *service)
{
    return service->draining                 ? SERVICE_DRAINING
           : !pools_are_warm(service->pools) ? SERVICE_COLD
           : pools_have_room(service->pools) ? SERVICE_READY
                                             : SERVICE_FULL;
}

json_t *service_describe_pools(struct service *service)
{
    return pools_describe(service->pools);
}

bool service_refresh_pools(struct service *service, const char *name, struct error *error)
{
    return pools_refresh(service->pools, name, error);
}
