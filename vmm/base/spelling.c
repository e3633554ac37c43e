#include "vmm/base/spelling.h"

#include <ctype.h>
#include <stdint.h>
#include <string.h>
#include <sys/param.h>

enum {
    COMPARED_LENGTH = 64
};

static size_t distance(const char *word, const char *candidate)
{
    size_t length = strnlen(word, COMPARED_LENGTH);
    size_t row[COMPARED_LENGTH + 1];
    for (size_t column = 0; column <= length; column++)
        row[column] = column;
    for (; *candidate; candidate++) {
        size_t diagonal = row[0]++;
        for (size_t column = 1; column <= length; column++) {
            /* Replacing costs as much as dropping and adding, which favours abbreviations. */
            size_t replaced =
                diagonal + (tolower((unsigned char)word[column - 1]) == *candidate ? 0 : 2);
            diagonal = row[column];
            row[column] = MIN(replaced, MIN(row[column], row[column - 1]) + 1);
        }
    }
    return row[length];
}

static bool is_abbreviation(const char *word, const char *candidate)
{
    return strlen(word) >= 3 && strncasecmp(word, candidate, strlen(word)) == 0;
}

const char *spelling_likely(const char *word, const struct text_list *candidates)
{
    const char *nearest = spelling_nearest(word, candidates);
    return distance(word, nearest) <= 2 || is_abbreviation(word, nearest) ? nearest : NULL;
}

const char *spelling_nearest(const char *word, const struct text_list *candidates)
{
    const char *nearest = NULL;
    size_t least = SIZE_MAX;
    for (size_t index = 0; index < candidates->count; index++) {
        const char *candidate = candidates->items[index];
        const char *dot = strchr(candidate, '.');
        size_t edits = MIN(distance(word, candidate), dot ? distance(word, dot + 1) : SIZE_MAX);
        /* A word that merely stops early, as "env" does, is as good as one slip. */
        if (edits > 1 && is_abbreviation(word, candidate))
            edits = 1;
        if (edits < least) {
            least = edits;
            nearest = candidate;
        }
    }
    return nearest;
}
