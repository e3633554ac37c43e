/* Describing, listing and measuring sandboxes. None of it wakes one, or counts as using it. */
#include "vmm/front/service/api.h"

#include <microhttpd.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "vmm/base/clock.h"
#include "vmm/base/units.h"
#include "vmm/front/service/envd/envd.h"

/* It once named one of E2B's nodes. The Python SDK still requires it. */
#define CLIENT_IDENTIFIER "cordon"

enum {
    PAGE_LIMIT = 100
};

static json_t *describe_identity(const struct lease *lease)
{
    return json_pack("{ss ss ss ss}", "sandboxID", lease->name, "templateID", lease->template,
                     "clientID", CLIENT_IDENTIFIER, "envdVersion", ENVD_VERSION);
}

json_t *api_describe_connection(const struct call *call, const struct lease *lease)
{
    json_t *object = describe_identity(lease);
    json_object_update_new(object, json_pack("{ss ss? ss}", "envdAccessToken", lease->access_token,
                                             "trafficAccessToken", lease->traffic_token, "domain",
                                             call->tenant.terms.domain));
    return object;
}

static const char *state_of(const struct lease_view *view)
{
    return view->runs ? "running" : "paused";
}

static json_t *describe(const struct lease *lease, const struct lease_view *view)
{
    json_t *object = describe_identity(lease);
    json_object_update_new(object,
                           json_pack("{ss so so sI sI sI so s[]}", "state", state_of(view),
                                     "startedAt", document_time(lease->started), "endAt",
                                     document_time(view->end), "cpuCount", (json_int_t)lease->cpus,
                                     "memoryMB", (json_int_t)(lease->memory / MEBIBYTE),
                                     "diskSizeMB", (json_int_t)(lease->disk / MEBIBYTE), "metadata",
                                     json_incref(lease->metadata), "volumeMounts"));
    return object;
}

static json_t *describe_patterns(const struct text_list *patterns)
{
    json_t *array = json_array();
    for (size_t index = 0; index < patterns->count; index++) {
        const char *pattern = patterns->items[index];
        json_array_append_new(array, json_string(text_equal(pattern, "*") ? "0.0.0.0/0" : pattern));
    }
    return array;
}

bool api_info(struct call *call, struct error *error)
{
    struct lease *lease = call->lease;
    scoped(narrowing_clear) struct narrowing narrowing = {0};
    struct lease_view view;
    bool open;
    if (!lease_read_network(lease, &narrowing, &open, error) ||
        !lease_inspect(lease, false, &view, error))
        return false;

    bool cut_off = text_list_contains(&narrowing.blocked, "*") && narrowing.exempt.count == 0;
    json_t *object = describe(lease, &view);
    json_object_update_new(object, api_describe_connection(call, lease));
    json_object_update_new(
        object, json_pack("{sb s{so so sb} s{ss sb}}", "allowInternetAccess", open && !cut_off,
                          "network", "allowOut", describe_patterns(&narrowing.exempt), "denyOut",
                          describe_patterns(&narrowing.blocked), "allowPublicTraffic",
                          !lease->traffic_token, "lifecycle", "onTimeout",
                          lease->pauses_at_timeout ? "pause" : "kill", "autoResume",
                          lease->resumes_on_traffic));
    return api_reply(call, 200, object);
}

bool api_read_page_size(const struct call *call, uint64_t *size, struct error *error)
{
    const char *text = http_query(call->request, "limit");
    *size = PAGE_LIMIT;
    return !text || units_parse_count(text, 1, PAGE_LIMIT, size, error) ||
           refusal(error, EINVAL, "limit must be a whole number from 1 to %d", PAGE_LIMIT);
}

/* Zeroed, it lets every sandbox through. */
struct filter {
    struct text_list metadata; /* names and values in turn */
    struct text_list states;
    const char *template;
    int64_t started_after;
    bool kept; /* work whose lease is over, instead of sandboxes */
};

static void filter_clear(struct filter *filter)
{
    text_list_clear(&filter->metadata);
    text_list_clear(&filter->states);
}

/* The SDKs encode each name and value, then make a form of them, and then put that in a query. */
static void add_decoded(struct text_list *list, char *text)
{
    for (char *plus = text; (plus = strchr(plus, '+'));)
        *plus = ' ';
    MHD_http_unescape(text);
    MHD_http_unescape(text);
    text_list_add(list, text);
}

static bool read_metadata_filter(struct filter *filter, const char *form, struct error *error)
{
    scoped_free char *copy = text_copy(form);
    for (char *rest = copy, *pair; (pair = strsep(&rest, "&"));) {
        if (!pair[0])
            continue;
        add_decoded(&filter->metadata, strsep(&pair, "="));
        if (!pair)
            return refusal(error, EINVAL, "metadata must be a form, as in user=abc&app=prod");
        add_decoded(&filter->metadata, pair);
    }
    return true;
}

/* One SDK repeats the parameter, and the other joins its values with commas. */
static void add_states(void *context, const char *name, const char *value)
{
    scoped_free char *copy = text_equal(name, "state") && value[0] ? text_copy(value) : NULL;
    for (char *rest = copy, *state; (state = strsep(&rest, ","));)
        text_list_add(context, state);
}

static bool parse_time(const char *text, int64_t *milliseconds)
{
    struct tm parts = {0};
    char *rest = strptime(text, "%Y-%m-%dT%H:%M:%S", &parts);
    double fraction = rest && *rest == '.' ? strtod(rest, &rest) : 0;
    if (!rest || fraction >= 1 || !(rest = strptime(rest, "%z", &parts)) || *rest)
        return false;
    int64_t offset = parts.tm_gmtoff;
    *milliseconds = (timegm(&parts) - offset) * 1000 + (int64_t)(fraction * 1e6 + 1) / 1000;
    return true;
}

static bool read_filter(const struct call *call, struct filter *filter, struct error *error)
{
    http_visit_query(call->request, add_states, &filter->states);
    for (size_t index = 0; index < filter->states.count; index++) {
        const char *state = filter->states.items[index];
        if (!text_equal(state, "running") && !text_equal(state, "paused"))
            return refusal(error, EINVAL, "state must be running or paused");
    }
    const char *after = http_query(call->request, "startedAfter");
    if (after && !parse_time(after, &filter->started_after))
        return refusal(error, EINVAL, "startedAfter must be a time such as 2030-01-31T12:00:00Z");
    filter->template = http_query(call->request, "template");
    return read_metadata_filter(filter, http_query(call->request, "metadata"), error);
}

/* NULL unless the lease has run out on a branch. */
static json_t *describe_work(struct lease *lease, const struct lease_view *view)
{
    if (!lease_has_run_out(lease) || !view->has_branch)
        return NULL;
    return json_pack("{ss ss ss so so sO so}", "sandboxID", lease->name, "templateID",
                     lease->template, "state", view->kept ? "kept" : "ending", "startedAt",
                     document_time(lease->started), "endAt",
                     document_time(lease_standing(lease).deadline), "metadata", lease->metadata,
                     "storage", view->kept ? json_integer((json_int_t)view->stored) : json_null());
}

/* NULL unless it passes the filter. */
static json_t *describe_if(struct lease *lease, const struct filter *filter)
{
    for (size_t index = 0; index < filter->metadata.count; index += 2) {
        json_t *value = json_object_get(lease->metadata, filter->metadata.items[index]);
        if (!text_equal(json_string_value(value), filter->metadata.items[index + 1]))
            return NULL;
    }
    struct lease_view view;
    struct error gone;
    if ((filter->template && !text_equal(filter->template, lease->template)) ||
        lease->started < filter->started_after || (!filter->kept && lease_has_run_out(lease)) ||
        !lease_inspect(lease, filter->kept, &view, &gone))
        return NULL;
    if (filter->kept)
        return describe_work(lease, &view);
    if (filter->states.count > 0 && !text_list_contains(&filter->states, state_of(&view)))
        return NULL;
    return describe(lease, &view);
}

/* Its place in a list, which sorts as text and outlasts the sandbox. Allocated. */
static char *place_of(const struct lease *lease)
{
    return text_format("%015lld-%s", (long long)lease->started, lease->name);
}

static int compare_places(const void *first, const void *second, void *direction)
{
    const struct lease *one = *(struct lease *const *)first;
    const struct lease *other = *(struct lease *const *)second;
    int order = (one->started > other->started) - (one->started < other->started);
    return *(int *)direction * (order ?: strcmp(one->name, other->name));
}

static bool reply_page(struct call *call, const struct filter *filter, uint64_t size)
{
    scoped_lease_list struct lease_list list = tenant_list_leases(&call->tenant, filter->kept);
    int direction = text_equal(http_query(call->request, "order"), "asc") ? 1 : -1;
    if (list.items)
        qsort_r(list.items, list.count, sizeof(struct lease *), compare_places, &direction);
    const char *token = http_query(call->request, "nextToken");
    scoped_free char *last = NULL;
    json_t *page = json_array();
    for (size_t index = 0; list.items && index < list.count; index++) {
        scoped_free char *place = place_of(list.items[index]);
        int order = token && token[0] ? strcmp(place, token) : direction;
        bool earlier = direction * order <= 0;
        scoped_json json_t *item = earlier ? NULL : describe_if(list.items[index], filter);
        if (!item)
            continue;
        if (json_array_size(page) == size) {
            http_add_header(call->request, "X-Next-Token", last);
            break;
        }
        json_array_append(page, item);
        text_replace(&last, place);
    }
    return api_reply(call, 200, page);
}

bool api_list(struct call *call, struct error *error)
{
    scoped(filter_clear) struct filter filter = {0};
    uint64_t size;
    return read_filter(call, &filter, error) && api_read_page_size(call, &size, error) &&
           reply_page(call, &filter, size);
}

bool api_list_kept(struct call *call, struct error *error)
{
    scoped(filter_clear) struct filter filter = {.kept = true};
    uint64_t size;
    return read_metadata_filter(&filter, http_query(call->request, "metadata"), error) &&
           api_read_page_size(call, &size, error) && reply_page(call, &filter, size);
}

bool api_list_running(struct call *call, struct error *error)
{
    scoped(filter_clear) struct filter filter = {0};
    text_list_add(&filter.states, "running");
    return read_metadata_filter(&filter, http_query(call->request, "metadata"), error) &&
           reply_page(call, &filter, UINT64_MAX);
}

/* `*sample` stays NULL for a sandbox that is not running. */
static bool take_sample(struct lease *lease, json_t **sample, struct error *error)
{
    struct guest_usage usage;
    bool runs;
    if (!lease_measure(lease, &usage, &runs, error))
        return false;
    int64_t now = clock_epoch_milliseconds();
    if (runs)
        *sample = json_pack(
            "{sf sI sI sI sI sI so sI sI}", "cpuUsedPct", usage.cpu_thousandths / 10.0, "memTotal",
            (json_int_t)usage.memory_total, "memUsed", (json_int_t)usage.memory_used, "memCache",
            (json_int_t)usage.memory_cached, "diskTotal", (json_int_t)usage.disk_total, "diskUsed",
            (json_int_t)usage.disk_used, "timestamp", document_time(now), "timestampUnix",
            (json_int_t)(now / 1000), "cpuCount", (json_int_t)lease->cpus);
    return true;
}

/* No history is kept: there is one sample, from now, if the interval asked for reaches now. */
bool api_measure(struct call *call, struct error *error)
{
    const char *start_text = http_query(call->request, "start");
    const char *end_text = http_query(call->request, "end");
    uint64_t start = 0, end = INT64_MAX, now = clock_epoch_milliseconds() / 1000;
    if ((start_text && !units_parse_count(start_text, 0, INT64_MAX, &start, error)) ||
        (end_text && !units_parse_count(end_text, 0, INT64_MAX, &end, error)))
        return refusal(error, EINVAL, "start and end must be seconds since the epoch");
    enum {
        LEEWAY_SECONDS = 5 /* a client's "now" is a little earlier than ours */
    };
    json_t *sample = NULL;
    if (start <= now + LEEWAY_SECONDS && end + LEEWAY_SECONDS >= now &&
        !take_sample(call->lease, &sample, error))
        return false;
    return api_reply(call, 200, json_pack("[o*]", sample));
}

bool api_measure_many(struct call *call, struct error *error)
{
    scoped_free char *names = text_copy(http_query(call->request, "sandbox_ids"));
    if (!names)
        return refusal(error, EINVAL, "sandbox_ids is missing; give them with commas between");
    json_t *samples = json_object();
    for (char *rest = names, *name; (name = strsep(&rest, ","));) {
        scoped_lease struct lease *lease = tenant_find_lease(&call->tenant, name, false, error);
        json_t *sample = NULL;
        if (lease && !json_object_get(samples, name) && take_sample(lease, &sample, error) &&
            sample)
            json_object_set_new(samples, name, sample);
    }
    return api_reply(call, 200, json_pack("{so}", "sandboxes", samples));
}
