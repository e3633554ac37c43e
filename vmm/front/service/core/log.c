#include "vmm/front/service/core/log.h"

#include <stdio.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/clock.h"
#include "vmm/base/document.h"

json_t *log_time(int64_t milliseconds)
{
    const time_t seconds = milliseconds / 1000;
    struct tm parts;
    char text[32];
    strftime(text, sizeof text, "%FT%T", gmtime_r(&seconds, &parts));
    return json_sprintf("%s.%03dZ", text, (int)(milliseconds % 1000));
}

void log_event(const char *event, json_t *details)
{
    scoped_json json_t *line =
        json_pack("{so ss}", "time", log_time(clock_epoch_milliseconds()), "event", event);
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
