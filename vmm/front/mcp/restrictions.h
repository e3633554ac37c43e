/* A briefing (see session_brief) in words that a model can act on. All allocated.
 */
#pragma once

#include <jansson.h>

/* A few sentences each. Long lists are cut, as clients cut long descriptions. */
char *restrictions_on_files(json_t *rules);
char *restrictions_on_network(json_t *rules);
char *restrictions_on_resources(json_t *rules);

/* Every rule, a line each. */
char *restrictions_in_full(json_t *rules);
