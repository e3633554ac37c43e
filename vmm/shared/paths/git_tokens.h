/* Tokens in git's configuration, and in the logs into which git copies URLs. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/*
 * Takes out the user and password of URLs and, with `has_settings`, each setting that gives a
 * token. Lines are padded with spaces, which git ignores, so that the file's size and offsets stay
 * true. Returns whether there was any.
 */
bool git_tokens_mask(char *text, size_t size, bool has_settings);
