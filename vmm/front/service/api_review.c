/* The routes that review a branch: diff, apply, sync and undo. docs/openapi.json describes them. */
#include "vmm/front/service/api.h"

#include <string.h>

#include "vmm/base/document.h"
#include "vmm/front/service/fields.h"

/* A review_request, and what it borrows. */
struct choice {
    struct review_request request;
    json_t *hunks;       /* the body's: for each path, an array of indexes */
    json_t *hunk_counts; /* for each of those paths that has been asked about */
};

static void choice_clear(struct choice *choice)
{
    text_list_clear(&choice->request.paths);
    json_decref(choice->hunk_counts);
}

#define scoped_choice scoped(choice_clear)

static bool query_flag(const struct call *call, const char *name, bool *flag, struct error *error)
{
    const char *value = http_query(call->request, name) ?: "false";
    *flag = text_equal(value, "true");
    return *flag || text_equal(value, "false") ||
           refusal(error, EINVAL, "%s must be true or false", name);
}

static void add_path(void *paths, const char *name, const char *value)
{
    if (text_equal(name, "path"))
        text_list_add(paths, value);
}

bool api_diff(struct call *call, struct error *error)
{
    scoped_choice struct choice choice = {
        .request = {.workspace = http_query(call->request, "workspace"), .only_if_moved = true}};
    const char *against = http_query(call->request, "against");
    struct diff_sides sides = {.checkpoint = http_query(call->request, "checkpoint")};
    scoped_free char *name = against ? checkpoint_split(against, &sides.other_checkpoint) : NULL;
    scoped_lease struct lease *other = sides.other =
        against ? tenant_find_lease(&call->tenant,
                                    name[0] || !sides.other_checkpoint ? name : call->argument,
                                    true, error)
                : NULL;
    bool summary;
    http_visit_query(call->request, add_path, &choice.request.paths);
    return (!against || other) && query_flag(call, "stat", &summary, error) &&
           query_flag(call, "ignored", &choice.request.ignored, error) &&
           query_flag(call, "doubtful", &choice.request.doubtful, error) &&
           api_reply(
               call, 200,
               tenant_diff(&call->tenant, call->lease, sides, choice.request, !summary, error));
}

static bool choose_hunk(void *context, const struct hunk_question *question)
{
    struct choice *choice = context;
    json_t *indexes = json_object_get(choice->hunks, question->path);
    if (!indexes)
        return true;
    json_object_set_new(choice->hunk_counts, question->path,
                        json_integer((json_int_t)question->count));
    for (size_t at = 0; at < json_array_size(indexes); at++) {
        if (json_integer_value(json_array_get(indexes, at)) == (json_int_t)question->index)
            return true;
    }
    return false;
}

static bool check_hunks(void *context, struct error *error)
{
    const struct choice *choice = context;
    for (void *at = json_object_iter(choice->hunks); at;
         at = json_object_iter_next(choice->hunks, at)) {
        const char *path = json_object_iter_key(at);
        json_t *indexes = json_object_iter_value(at);
        json_int_t count = json_integer_value(json_object_get(choice->hunk_counts, path));
        if (count == 0)
            return refusal(error, EINVAL,
                           "hunks names %.200s, which is no file of the diff; give each path "
                           "exactly as that does",
                           path);
        for (size_t index = 0; index < json_array_size(indexes); index++) {
            if (json_integer_value(json_array_get(indexes, index)) >= count)
                return refusal(error, EINVAL, "the hunks of %.200s are numbered from 0 to %lld",
                               path, (long long)count - 1);
        }
    }
    return true;
}

static bool is_list_of_indexes(json_t *value)
{
    document_each (item, value) {
        if (!json_is_integer(item) || json_integer_value(item) < 0)
            return false;
    }
    return json_is_array(value);
}

/* Their files are asked for as those in `paths` are, so that nothing comes along unnamed. */
static bool take_hunks(struct call *call, struct choice *choice, struct error *error)
{
    if (!field_object(call->body, "hunks", &choice->hunks, error))
        return false;
    if (!choice->hunks)
        return true;
    if (json_object_size(choice->hunks) == 0)
        return refusal(error, EINVAL, "hunks is empty; leave it out to apply whole files");
    for (void *at = json_object_iter(choice->hunks); at;
         at = json_object_iter_next(choice->hunks, at)) {
        if (!is_list_of_indexes(json_object_iter_value(at)))
            return refusal(error, EINVAL, "hunks must give each path an array of numbers from 0");
        text_list_add(&choice->request.paths, json_object_iter_key(at));
    }
    choice->hunk_counts = json_object();
    choice->request.choose = choose_hunk;
    choice->request.check_choice = check_hunks;
    choice->request.context = choice;
    return true;
}

static bool check_agreement(const struct review_request *request, const char *git_branch,
                            struct error *error)
{
    if (request->force && request->conflict_markers)
        return refusal(error, EINVAL,
                       "force and conflict_markers contradict each other; leave one out");
    return !git_branch ||
           !(request->paths.count > 0 || request->ignored || request->conflict_markers) ||
           refusal(error, EINVAL,
                   "git_branch takes commits, not files; leave out paths, hunks, conflict_markers "
                   "and ignored");
}

bool api_apply(struct call *call, struct error *error)
{
    scoped_choice struct choice choice = {0};
    struct review_request *request = &choice.request;
    const char *git_branch = NULL;
    return field_text_list(call->body, "paths", &request->paths, error) &&
           field_flag(call->body, "force", &request->force, error) &&
           field_flag(call->body, "conflict_markers", &request->conflict_markers, error) &&
           field_flag(call->body, "ignored", &request->ignored, error) &&
           field_flag(call->body, "doubtful", &request->doubtful, error) &&
           field_text(call->body, "git_branch", &git_branch, error) &&
           field_text(call->body, "workspace", &request->workspace, error) &&
           take_hunks(call, &choice, error) && check_agreement(request, git_branch, error) &&
           api_reply(call, 200,
                     tenant_apply(&call->tenant, call->lease, *request, git_branch, error));
}

bool api_sync(struct call *call, struct error *error)
{
    struct review_request request = {0};
    return field_text(call->body, "workspace", &request.workspace, error) &&
           api_reply(call, 200, tenant_sync(&call->tenant, call->lease, request, error));
}

bool api_undo(struct call *call, struct error *error)
{
    return api_reply(call, 200, tenant_undo(&call->tenant, call->lease, error));
}
