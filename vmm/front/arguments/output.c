#include "vmm/front/arguments/output.h"

#include <stdio.h>
#include <string.h>
#include <sys/param.h>

#include "vmm/base/cleanup.h"

void output_notice(const char *message)
{
    /* Messages quote names and paths, and a guest may have chosen those. */
    scoped_free char *printable = text_printable(message, strlen(message), true);
    fprintf(stderr, "cordon: %s\n", printable);
}

void output_json(const json_t *value)
{
    json_dumpf(value, stdout, JSON_INDENT(2) | JSON_ENSURE_ASCII);
    putchar('\n');
}

void output_table(const struct text_list *cells, size_t columns)
{
    scoped_text_list struct text_list printable = {0};
    scoped_free int *widths = allocate(columns, sizeof *widths);
    for (size_t index = 0; index < cells->count; index++) {
        scoped_free char *cell =
            text_printable(cells->items[index], strlen(cells->items[index]), false);
        widths[index % columns] = MAX(widths[index % columns], (int)strlen(cell));
        text_list_add(&printable, cell);
    }
    for (size_t index = 0; index < printable.count; index++) {
        if ((index + 1) % columns == 0)
            puts(printable.items[index]);
        else
            printf("%-*s  ", widths[index % columns], printable.items[index]);
    }
}
