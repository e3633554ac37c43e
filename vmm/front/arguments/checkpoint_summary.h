/* A checkpoint in one line, for a person or a model. */
#pragma once

#include <jansson.h>

/*
 * Adds short and printable texts to an element of cordon_history's: "marked" is its name, "ending"
 * its status, "line" its command and "names" its files.
 */
void checkpoint_summarize(json_t *checkpoint);
