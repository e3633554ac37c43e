#include "vmm/front/service/core/log.h"

#include <stdio.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/clock.h"
#include "vmm/base/document.h"

void log_event(const char *event, json_t *details)
{
    scoped_json json_t *line =
        json_pack("{so ss}", "time", document_time(clock_epoch_milliseconds()), "event", event);
    if (details)
        json_object_update_new(line, details);
    /* A client or a guest may have chosen any of it, and the log may be read on a terminal. */
    for (void *at = json_object_iter(line); at; at = json_object_iter_next(line, at)) {
        json_t *value = json_object_iter_value(at);
        if (!json_is_string(value))
            continue;
        scoped_free char *printable =
            text_printable(json_string_value(value), json_string_length(value), true);
        json_string_set(value, printable);
    }
    scoped_free char *text = json_dumps(line, JSON_COMPACT | JSON_REAL_PRECISION(6));
    if (text)
        fprintf(stderr, "%s\n", text);
}

void log_notice(const char *message)
{
    log_event("notice", json_pack("{so}", "message", document_escaped_text(message)));
}
