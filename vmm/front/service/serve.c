#include "vmm/front/service/serve.h"

#include <malloc.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "vmm/base/clock.h"
#include "vmm/base/process.h"
#include "vmm/base/threads.h"
#include "vmm/front/service/api.h"
#include "vmm/front/service/core/http_server.h"
#include "vmm/front/service/core/log.h"
#include "vmm/front/service/operator.h"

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
    struct endpoint endpoint;
    struct configuration configuration;
    const char *configuration_path;
    const char *listen_address;
    int signals, questions;
};

static bool read_configuration(const struct server *server, struct configuration *configuration,
                               struct error *error)
{
    if (!configuration_read(configuration, server->configuration_path, error))
        return false;
    if (server->listen_address)
        text_replace(&configuration->listen, server->listen_address);
    return true;
}

static void reload(struct server *server)
{
    scoped_configuration struct configuration other = {0};
    struct error error;
    if (!read_configuration(server, &other, &error)) {
        log_event("reload_failed",
                  json_pack("{so}", "message", document_escaped_text(error.message)));
        return;
    }
    const struct configuration old = server->configuration;
    if (!text_equal(other.listen, old.listen) ||
        !text_equal(other.tls_certificate, old.tls_certificate) ||
        !text_equal(other.tls_key, old.tls_key) || other.connection_limit > old.connection_limit)
        log_notice("the address, TLS and a higher limit on connections change only at a restart");
    if (!text_equal(other.keys_path, old.keys_path))
        log_notice("the path of the keys changes only at a restart");
    service_reload(server->endpoint.service, &other);
    http_server_set_limits(server->endpoint.http, &other);
    server->configuration = other;
    other = old;
    log_event("reloaded", NULL);
}

/* Before any thread, so that all inherit the mask. */
static bool prepare_process(struct server *server, struct error *error)
{
    /* By default there would be eight for each core, and each keeps what it once needed. */
    mallopt(M_ARENA_MAX, MALLOC_ARENAS);
    process_raise_descriptor_limit();
    json_object_seed(0);
    const sigset_t signals = process_block_signals((const int[]){SIGTERM, SIGINT, SIGHUP, 0});
    server->signals = signalfd(-1, &signals, SFD_CLOEXEC);
    return server->signals >= 0 || failure_errno(error, "cannot receive signals");
}

static void observe(void *context, unsigned status)
{
    metrics_count_reply(&((struct endpoint *)context)->metrics, status);
}

/* On stdout, as a client's environment, and in one piece. The log never has the key. */
static bool announce(struct server *server, struct error *error)
{
    scoped_free char *secret = NULL;
    if (!server->configuration.keys_path && !keys_were_ever_made(server->endpoint.runtime) &&
        !(secret = keys_add(server->endpoint.runtime, "default", &(struct key){0}, error)))
        return false;
    const char *url = http_server_url(server->endpoint.http);
    log_event("listening",
              json_pack("{ss si ss ss*}", "url", url, "pid", getpid(), "version", CORDON_VERSION,
                        "node", service_node(server->endpoint.service)));
    if (secret) {
        log_notice("made the API key 'default', which is on stdout and is not shown again");
        printf("E2B_API_KEY=%s\n", secret);
    }
    printf("E2B_API_URL=%s\nE2B_SANDBOX_URL=%s\n", url, url);
    return fflush(stdout) == 0 || failure_errno(error, "cannot write to stdout");
}

static bool start(struct server *server, struct error *error)
{
    struct endpoint *endpoint = &server->endpoint;
    if (!read_configuration(server, &server->configuration, error) ||
        !prepare_process(server, error))
        return false;
    endpoint->runtime->notify = log_notice;
    endpoint->service = service_create(endpoint->runtime, &server->configuration, log_event, error);
    if (!endpoint->service || (server->questions = operator_listen(endpoint->runtime, error)) < 0)
        return false;
    const struct http_handlers handlers = {api_handle, observe, endpoint};
    struct http_server *http = http_server_start(&server->configuration, handlers, error);
    endpoint->http = http;
    return http && announce(server, error) && service_start(endpoint->service, error);
}

/* Does whatever comes up in that time. True if that is an order to stop. */
static bool attend(struct server *server, int milliseconds)
{
    struct pollfd sources[] = {{server->signals, POLLIN, 0}, {server->questions, POLLIN, 0}};
    poll(sources, ARRAY_LENGTH(sources), milliseconds);
    http_server_tend(server->endpoint.http);
    if (sources[1].revents)
        operator_answer(server->endpoint.service, server->questions);
    struct signalfd_siginfo received;
    if (!sources[0].revents || read(server->signals, &received, sizeof received) < 0)
        return false;
    if (received.ssi_signo == SIGHUP &&
        service_health(server->endpoint.service) != SERVICE_DRAINING)
        reload(server);
    return received.ssi_signo != SIGHUP;
}

static bool has_no_requests(struct endpoint *endpoint)
{
    return http_server_count_requests(endpoint->http) == 0;
}

/* One that is idle counts, as its client takes it to be running. */
static bool has_no_sandboxes(struct endpoint *endpoint)
{
    struct census census = service_count(endpoint->service);
    return census.phases[LEASE_RUNNING] + census.phases[LEASE_DOZING] == 0;
}

/* False if another order to stop cut the wait short. */
static bool serve_until(struct server *server, bool (*done)(struct endpoint *endpoint),
                        uint64_t milliseconds)
{
    int64_t end = clock_milliseconds() + (int64_t)milliseconds;
    while (!done(&server->endpoint) && clock_milliseconds() < end) {
        if (attend(server, DRAIN_POLL_MILLISECONDS))
            return false;
    }
    return true;
}

/* It goes on listening, as a command under way may need another request to finish. */
static void drain(struct server *server)
{
    struct endpoint *endpoint = &server->endpoint;
    uint64_t for_leases = server->configuration.lease_drain_milliseconds;
    service_drain(endpoint->service, for_leases == 0);
    log_event("draining", json_pack("{sI}", "requests",
                                    (json_int_t)http_server_count_requests(endpoint->http)));
    bool patient = serve_until(server, has_no_sandboxes, for_leases);
    service_drain(endpoint->service, true);
    if (patient)
        serve_until(server, has_no_requests, server->configuration.drain_milliseconds);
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

static void server_clear(struct server *server, bool pauses)
{
    struct endpoint *endpoint = &server->endpoint;
    close_fd(&server->questions);
    if (endpoint->http != NULL) {
        service_drain(endpoint->service, true);
        http_server_disconnect(endpoint->http);
        while (http_server_count_requests(endpoint->http) > 0)
            usleep(DRAIN_POLL_MILLISECONDS * 1000);
        http_server_destroy(endpoint->http);
    }
    if (endpoint->service)
        service_destroy(endpoint->service, pauses);
    configuration_clear(&server->configuration);
    close_fd(&server->signals);
}

bool serve(struct runtime *runtime, const char *configuration_path, const char *listen_address,
           struct error *error)
{
    struct server server = {
        .endpoint.runtime = runtime,
        .configuration_path = configuration_path,
        .listen_address = listen_address,
        .signals = -1,
        .questions = -1,
    };
    bool started = start(&server, error), pauses = false;
    if (started) {
        while (!attend(&server, TEND_MILLISECONDS))
            continue;
        drain(&server);

        /* A scheduler ends all of a task's processes, but what is paused wakes in the next service.
         */
        pauses = server.configuration.lease_drain_milliseconds > 0;
        uintptr_t seconds = EXIT_SECONDS + (pauses ? PAUSE_SECONDS : 0);
        /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
        threads_start(NULL, 0, exit_in_time, (void *)seconds);
    }
    server_clear(&server, pauses);
    if (started)
        log_event("stopped", NULL);
    return started;
}
