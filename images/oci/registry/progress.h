/* A bar on stderr, if that is a terminal. Otherwise these do nothing. */
#pragma once

#include <stdint.h>

void progress_show(const char *activity, uint64_t done_bytes, uint64_t total_bytes);

/* Comes before any other output. */
void progress_erase(void);
