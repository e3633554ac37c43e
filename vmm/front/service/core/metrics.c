#include "vmm/front/service/core/metrics.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "vmm/base/document.h"
#include "vmm/front/service/core/http_server.h"

static const double bucket_seconds[METRICS_BUCKET_COUNT] = {
    0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60};

void metrics_count_reply(struct metrics *metrics, unsigned status)
{
    if (status > 0 && status < METRICS_STATUS_LIMIT)
        metrics->replies[status]++;
}

void metrics_count_creation(struct metrics *metrics, int64_t nanoseconds)
{
    size_t bucket = 0;
    while (bucket < METRICS_BUCKET_COUNT && (double)nanoseconds / 1e9 > bucket_seconds[bucket])
        bucket++;
    metrics->creations[bucket]++;
    metrics->creation_microseconds += nanoseconds / 1000;
}

static void introduce(FILE *stream, const char *name, const char *type, const char *help)
{
    fprintf(stream, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
}

static void put(FILE *stream, const char *name, const char *type, const char *help,
                unsigned long long value)
{
    introduce(stream, name, type, help);
    fprintf(stream, "%s %llu\n", name, value);
}

static void put_requests(FILE *stream, struct endpoint *endpoint)
{
    struct metrics *metrics = &endpoint->metrics;
    introduce(stream, "cordon_http_replies_total", "counter", "Replies, by status.");
    for (unsigned status = 0; status < METRICS_STATUS_LIMIT; status++) {
        unsigned long long count = metrics->replies[status];
        if (count > 0)
            fprintf(stream, "cordon_http_replies_total{status=\"%u\"} %llu\n", status, count);
    }
    struct http_server *http = endpoint->http;
    put(stream, "cordon_http_connections", "gauge", "Open connections.",
        http ? http_server_count_connections(http) : 0);
    put(stream, "cordon_http_requests", "gauge", "Requests under way.",
        http ? http_server_count_requests(http) : 0);
    put(stream, "cordon_draining", "gauge", "1 once it has been told to stop.",
        service_health(endpoint->service) == SERVICE_DRAINING);

    introduce(stream, "cordon_create_seconds", "histogram", "Time to create a sandbox.");
    unsigned long long count = 0;
    for (size_t bucket = 0; bucket < METRICS_BUCKET_COUNT; bucket++) {
        count += metrics->creations[bucket];
        fprintf(stream, "cordon_create_seconds_bucket{le=\"%g\"} %llu\n", bucket_seconds[bucket],
                count);
    }
    count += metrics->creations[METRICS_BUCKET_COUNT];
    fprintf(stream, "cordon_create_seconds_bucket{le=\"+Inf\"} %llu\n", count);
    fprintf(stream, "cordon_create_seconds_sum %.6f\ncordon_create_seconds_count %llu\n",
            (double)metrics->creation_microseconds / 1e6, count);
}

static void put_leases(FILE *stream, struct endpoint *endpoint)
{
    const struct census census = service_count(endpoint->service);
    introduce(stream, "cordon_leases", "gauge", "Claimed sandboxes, by state.");
    for (enum lease_phase phase = 0; phase < LEASE_PHASE_COUNT; phase++)
        fprintf(stream, "cordon_leases{state=\"%s\"} %zu\n", lease_phase_name(phase),
                census.phases[phase]);
    put(stream, "cordon_leases_expired_total", "counter", "Leases that ran out.", census.expired);
    put(stream, "cordon_idle_pauses_total", "counter", "Sandboxes paused for being idle.",
        census.paused_idle);
}

struct series {
    const char *member, *name, *type, *help;
};

static void put_pools(FILE *stream, struct endpoint *endpoint)
{
    static const struct series overall[] = {
        {"sandboxes", "cordon_admitted_sandboxes", "gauge", "Running, ready or claimed."},
        {"sandbox_limit", "cordon_admitted_sandboxes_limit", "gauge", "The limit on those."},
        {"memory", "cordon_admitted_memory_bytes", "gauge", "The memory that they may use."},
        {"memory_limit", "cordon_admitted_memory_limit_bytes", "gauge", "The limit on that."},
        {"queued", "cordon_queued", "gauge", "Requests that wait for room."},
        {"refused", "cordon_refused_total", "counter", "Requests refused for want of room."},
    };
    static const struct series each[] = {
        {"ready", "cordon_pool_ready", "gauge", "Sandboxes ready to be claimed."},
        {"claimed", "cordon_pool_claimed", "gauge", "Claimed sandboxes that are running."},
        {"claims_ready", "cordon_pool_hits_total", "counter", "Claims that took a ready one."},
        {"claims_restored", "cordon_pool_misses_total", "counter", "Claims that restored one."},
        {"claims_failed", "cordon_pool_failures_total", "counter", "Claims that failed."},
    };
    scoped_json json_t *description = service_describe_pools(endpoint->service);
    for (const struct series *series = overall; series < overall + ARRAY_LENGTH(overall); series++)
        put(stream, series->name, series->type, series->help,
            document_get_integer(description, series->member));
    json_t *pools = json_object_get(description, "pools");
    for (const struct series *series = each; series < each + ARRAY_LENGTH(each); series++) {
        introduce(stream, series->name, series->type, series->help);
        document_each (pool, pools) {
            fprintf(stream, "%s{pool=\"%s\"} %lld\n", series->name,
                    document_get_string(pool, "name"),
                    (long long)document_get_integer(pool, series->member));
        }
    }
}

static void put_process(FILE *stream)
{
    scoped_text_list struct text_list descriptors = {0};
    scoped_writer struct wire_writer sizes = {0};
    struct error absent;
    if (files_list("/proc/self/fd", &descriptors, &absent))
        put(stream, "process_open_fds", "gauge", "Open descriptors.", descriptors.count);
    char *resident = files_read("/proc/self/statm", 4096, &sizes, &absent)
                         ? strchr((char *)sizes.data, ' ')
                         : NULL;
    if (resident)
        put(stream, "process_resident_memory_bytes", "gauge", "Resident memory.",
            strtoull(resident, NULL, 10) * getpagesize());
}

char *metrics_render(struct endpoint *endpoint)
{
    char *text = NULL;
    size_t size;
    FILE *stream = open_memstream(&text, &size);
    if (!stream)
        abort();
    put_requests(stream, endpoint);
    put_leases(stream, endpoint);
    put_pools(stream, endpoint);
    put_process(stream);
    fclose(stream);
    return text;
}
