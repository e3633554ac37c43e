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

/* Likewise for a command line that makes no sense. Returns EXIT_MISUSED. */
int output_misuse(const char *message);

void output_json(const json_t *value);

/* `cells` holds the rows one after another, headings first. They are made printable here. */
void output_table(const struct text_list *cells, size_t columns);

enum column_kind {
    COLUMN_TEXT,
    COLUMN_COUNT,
    COLUMN_SIZE,
    COLUMN_AGE
};

struct column {
    const char *heading;
    const char *member; /* of each row. A text that is missing is shown as a dash */
    enum column_kind kind;
    const char *for_zero; /* optional; shown instead of that number */
};

/* A table with a line for each object in the array `rows`. The last of `columns` has no heading. */
void output_rows(json_t *rows, const struct column *columns);

/*
 * Returns the rows in the order of a tree, and gives each the member "indented", which is its
 * "name" as the tree shows it. A row's member `link` holds the name of the row above it, if any.
 */
json_t *output_arrange_tree(json_t *rows, const char *link);
