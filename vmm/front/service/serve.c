#include "vmm/front/service/serve.h"

#include <errno.h>
#include <fcntl.h>
#include <malloc.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "vmm/base/clock.h"
#include "vmm/front/service/api.h"
#include "vmm/front/service/core/adoption.h"
#include "vmm/front/service/core/http_server.h"
#include "vmm/front/service/core/keeper.h"
#include "vmm/front/service/core/log.h"
#include "vmm/front/service/core/threads.h"
#include "vmm/front/service/operator.h"
#include "vmm/host/review/files/library.h"

enum {
    TEND_MILLISECONDS = 500,
    DRAIN_POLL_MILLISECONDS = 20,
    /* For handlers to notice that their clients are gone, and for ready sandboxes to be removed. */
    EXIT_SECONDS = 20,
    /* And for the memory of all the others to reach the disk, where they are to be paused. */
    PAUSE_SECONDS = 240,
    MALLOC_ARENAS = 4,
};

struct server {
    struct service service;
    const char *configuration_path;
    const char *listen_address;
    struct keeper *keeper;
    int lock, signals, questions;
};

static bool read_configuration(const struct server *server, struct configuration *configuration,
                               struct error *error)
{
    if (!configuration_read(configuration, server->configuration_path, error))
        return false;
    if (server->listen_address) {
        free(configuration->listen);
        configuration->listen = text_copy(server->listen_address);
    }
    return true;
}

static void reload(struct server *server)
{
    struct service *service = &server->service;
    scoped_configuration struct configuration other = {0};
    struct error error;
    if (!read_configuration(server, &other, &error)) {
        log_event("reload_failed",
                  json_pack("{so}", "message", document_escaped_text(error.message)));
        return;
    }
    const struct configuration old = service->configuration;
    if (!text_equal(other.listen, old.listen) ||
        !text_equal(other.tls_certificate, old.tls_certificate) ||
        !text_equal(other.tls_key, old.tls_key) || other.connection_limit > old.connection_limit)
        log_notice("the address, TLS and a higher limit on connections change only at a restart");
    if (!text_equal(other.pools.node, old.pools.node) ||
        !text_equal(other.keys_path, old.keys_path))
        log_notice("the node's name and the path of its keys change only at a restart");
    pools_reload(service->pools, &other.pools);
    http_server_set_limits(service->http, &other);
    lock_for_scope(&service->mutex);
    service->configuration = other;
    other = old;
    log_event("reloaded", NULL);
}

/* Before any thread, so that all inherit the mask. */
static bool prepare_process(struct server *server, struct error *error)
{
    /* By default there would be eight for each core, and each keeps what it once needed. */
    mallopt(M_ARENA_MAX, MALLOC_ARENAS);
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    json_object_seed(0);
    library_start();
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGTERM);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGHUP);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    server->signals = signalfd(-1, &signals, SFD_CLOEXEC);
    return server->signals >= 0 || failure_errno(error, "cannot receive signals");
}

static bool take_state_directory(struct server *server, struct error *error)
{
    const struct runtime *runtime = server->service.runtime;
    scoped_free char *directory = store_path(runtime, SHELF_SERVICE, NULL);
    scoped_free char *path = store_path(runtime, SHELF_SERVICE, "service.lock");
    if (!files_make_directories(directory, error))
        return false;
    server->lock = files_lock(path, O_RDWR | O_CREAT, LOCK_EX | LOCK_NB, error);
    if (server->lock < 0 && error->code == EWOULDBLOCK)
        return failure(error, "a service is running on %s; stop it, or set another CORDON_HOME",
                       runtime->locations.home);
    return server->lock >= 0 && (server->questions = operator_listen(runtime, error)) >= 0;
}

static void observe(void *context, unsigned status)
{
    metrics_count_reply(&((struct service *)context)->metrics, status);
}

/* On stdout, as a client's environment, and in one piece. The log never has the key. */
static bool announce(struct service *service, struct error *error)
{
    scoped_free char *secret = NULL;
    if (!service->configuration.keys_path && !keys_were_ever_made(service->runtime) &&
        !(secret = keys_add(service->runtime, "default", &(struct key){0}, error)))
        return false;
    const char *url = http_server_url(service->http);
    log_event("listening", json_pack("{ss si ss ss*}", "url", url, "pid", getpid(), "version",
                                     CORDON_VERSION, "node", service->node));
    if (secret) {
        log_notice("made the API key 'default', which is on stdout and is not shown again");
        printf("E2B_API_KEY=%s\n", secret);
    }
    printf("E2B_API_URL=%s\nE2B_SANDBOX_URL=%s\n", url, url);
    return fflush(stdout) == 0 || failure_errno(error, "cannot write to stdout");
}

static bool start(struct server *server, struct error *error)
{
    struct service *service = &server->service;
    struct runtime *runtime = service->runtime;
    if (!read_configuration(server, &service->configuration, error))
        return false;
    service->node = text_copy(service->configuration.pools.node);
    service->keyring = keyring_create(runtime, service->configuration.keys_path, error);
    if (!service->keyring || !prepare_process(server, error) ||
        !take_state_directory(server, error))
        return false;
    runtime->notify = log_notice;
    if (!runtime_check_host(runtime, runtime->accelerator, error))
        return false;
    service->leases = leases_create(service);
    service->pools = pools_create(runtime, &service->configuration.pools);
    const struct http_handlers handlers = {api_handle, observe, service};
    if (!adoption_begin(service, error))
        return false;
    struct http_server *http = http_server_start(&service->configuration, handlers, error);
    service->http = http;
    if (!http || !announce(service, error))
        return false;
    pools_start(service->pools);
    return (server->keeper = keeper_start(service, error));
}

/* Does whatever comes up in that time. True if that is an order to stop. */
static bool attend(struct server *server, int milliseconds)
{
    struct pollfd sources[] = {{server->signals, POLLIN, 0}, {server->questions, POLLIN, 0}};
    poll(sources, ARRAY_LENGTH(sources), milliseconds);
    http_server_tend(server->service.http);
    if (sources[1].revents)
        operator_answer(&server->service, server->questions);
    struct signalfd_siginfo received;
    if (!sources[0].revents || read(server->signals, &received, sizeof received) < 0)
        return false;
    if (received.ssi_signo == SIGHUP && !server->service.draining)
        reload(server);
    return received.ssi_signo != SIGHUP;
}

static bool has_no_requests(struct service *service)
{
    return http_server_count_requests(service->http) == 0;
}

/* One that is idle counts, as its client takes it to be running. */
static bool has_no_sandboxes(struct service *service)
{
    struct census census = leases_count(service->leases);
    return census.phases[LEASE_RUNNING] + census.phases[LEASE_DOZING] == 0;
}

/* False if another order to stop cut the wait short. */
static bool serve_until(struct server *server, bool (*done)(struct service *service),
                        uint64_t milliseconds)
{
    int64_t end = clock_milliseconds() + (int64_t)milliseconds;
    while (!done(&server->service) && clock_milliseconds() < end) {
        if (attend(server, DRAIN_POLL_MILLISECONDS))
            return false;
    }
    return true;
}

/* It goes on listening, as a command under way may need another request to finish. */
static void drain(struct server *server)
{
    struct service *service = &server->service;
    uint64_t for_leases = service->configuration.lease_drain_milliseconds;
    service->draining = true;
    (for_leases ? pools_close : pools_drain)(service->pools);
    log_event("draining",
              json_pack("{sI}", "requests", (json_int_t)http_server_count_requests(service->http)));
    bool patient = serve_until(server, has_no_sandboxes, for_leases);
    pools_drain(service->pools);
    if (patient)
        serve_until(server, has_no_requests, service->configuration.drain_milliseconds);
    /* A scheduler ends all of a task's processes, but what is paused wakes in the next service. */
    service->leaves_none_running = for_leases > 0;
}

/* Being killed loses nothing, so whatever will not end need not be waited for. */
static void *exit_in_time(void *seconds)
{
    sleep((uintptr_t)seconds);
    log_notice("gave up waiting for work under way");
    log_event("stopped", NULL);
    _exit(0);
    return NULL;
}

static void server_clear(struct server *server)
{
    struct service *service = &server->service;
    close_fd(&server->questions);
    if (service->http != NULL) {
        pools_drain(service->pools);
        http_server_disconnect(service->http);
        while (http_server_count_requests(service->http) > 0)
            usleep(DRAIN_POLL_MILLISECONDS * 1000);
        http_server_destroy(service->http);
    }
    if (server->keeper)
        keeper_destroy(server->keeper);
    if (service->pools) {
        pools_destroy(service->pools);
        leases_destroy(service->leases);
    }
    if (service->keyring)
        keyring_destroy(service->keyring);
    free(service->node);
    configuration_clear(&service->configuration);
    close_fd(&server->signals);
    close_fd(&server->lock);
}

bool serve(struct runtime *runtime, const char *configuration_path, const char *listen_address,
           struct error *error)
{
    struct server server = {
        .service = {.runtime = runtime, .mutex = PTHREAD_MUTEX_INITIALIZER},
        .configuration_path = configuration_path,
        .listen_address = listen_address,
        .lock = -1,
        .signals = -1,
        .questions = -1,
    };
    bool started = start(&server, error);
    if (started) {
        while (!attend(&server, TEND_MILLISECONDS))
            continue;
        drain(&server);
        uintptr_t seconds = EXIT_SECONDS + (server.service.leaves_none_running ? PAUSE_SECONDS : 0);
        threads_start(exit_in_time, (void *)seconds); /* NOLINT(performance-no-int-to-ptr) */
    }
    server_clear(&server);
    if (started)
        log_event("stopped", NULL);
    return started;
}
