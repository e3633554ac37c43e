#include "vmm/host/history/retracing.h"

#include "vmm/base/document.h"
#include "vmm/host/branch/branch.h"
#include "vmm/host/branch/dropped.h"
#include "vmm/host/history/recording.h"
#include "vmm/host/history/taking.h"

enum {
    /* So that going back far costs no more than going back a little. */
    RECORD_LIMIT = 8
};

/* Steps back to its parent, and adds what it had written to `news` unless that is NULL. */
static bool step_back(const struct sandbox *sandbox, struct checkpoint_name *name,
                      struct guest_news *news)
{
    scoped_free char *path =
        checkpoints_path(sandbox->runtime, sandbox->identifier, checkpoint_name_format(*name).text);
    scoped_json json_t *record = checkpoint_read(path);
    if (news) {
        scoped_text_list struct text_list files = {0};
        document_get_text_list(record, "files", &files);
        text_list_extend_missing(&news->paths, &files);
        news->has_more |= document_get_flag(record, "more_files");
    }
    return checkpoint_name_parse(document_get_string(record, "parent") ?: "", name);
}

bool retracing_describe(struct sandbox *sandbox, const char *target, char **phrase, bool *has_work)
{
    scoped_free char *head = checkpoint_read_head(sandbox);
    scoped(guest_news_clear) struct guest_news news = {0};
    struct checkpoint_name left, reached;
    struct error unknown;
    if (!head || !checkpoint_name_parse(head, &left) || !checkpoint_name_parse(target, &reached) ||
        !specification_has_branch(&sandbox->specification) || !recording_is_wanted(sandbox) ||
        !taking_ask_guest(sandbox, INIT_NEWS_PEEK, &news, &unknown))
        return false;
    /* A parent comes before its children, so the later of the two is never where they meet. */
    for (int records = 0, order; (order = checkpoint_name_compare(&left, &reached)) != 0;) {
        if (records++ == RECORD_LIMIT ||
            !step_back(sandbox, order > 0 ? &left : &reached, order > 0 ? &news : NULL)) {
            news.has_more = true;
            break;
        }
    }
    text_list_sort(&news.paths);
    scoped_free char *names = dropped_name_paths(&news.paths);
    *has_work = news.branch_has_changes || branch_base_has_moved(sandbox);
    if (names)
        *phrase =
            text_format("its changes to %s%s", names, news.has_more ? ", and perhaps more" : "");
    else
        *phrase = news.has_more && *has_work ? text_copy(DROPPED_UNKNOWN) : NULL;
    return true;
}
