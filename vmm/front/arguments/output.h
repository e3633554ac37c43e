/* How commands print. Results go to stdout; everything else goes to stderr. */
#pragma once

#include <jansson.h>

#include "vmm/base/text.h"

enum {
    EXIT_FAILED = 1,
    EXIT_MISUSED = 2,
    EXIT_CORDON_FAILED = 125
};

/* One line on stderr, behind the program's name. */
void output_notice(const char *message);

void output_json(const json_t *value);

/* `cells` holds the rows one after another, headings first. They are made printable here. */
void output_table(const struct text_list *cells, size_t columns);
