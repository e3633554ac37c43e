/* The service's log: one JSON object a line, on stderr. Never give it a key, a token or a variable.
 */
#pragma once

#include <jansson.h>
#include <stdint.h>

/* Writes the time, `event` and the members of `details`, which it takes over and may be NULL. */
void log_event(const char *event, json_t *details);

/* For a runtime's `notify`, and whatever else is a line for a person. */
void log_notice(const char *message);
