/*
 * Since no shared name is cached, this kernel forgets a file, and all its cached pages, as soon as
 * nobody uses it. Each start would then read the monitor and the template again, and QEMU would
 * translate their code again. So the agent holds on to the files that starts need. Their pages can
 * still be reclaimed.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum {
    RETAINER_LIMIT = 32, /* paths; the one that was named longest ago gives way */
    RETAINER_FILE_LIMIT = 32,
};

struct retained {
    char *path; /* NULL in a free slot */
    int files[RETAINER_FILE_LIMIT];
    size_t file_count;
    int64_t opened_at;
};

/* Zeroed, it is empty. */
struct retainer {
    struct retained slots[RETAINER_LIMIT];
};

/* Holds that file, or the files in that directory. It is only a cache, so nothing fails. */
void retainer_hold(struct retainer *retainer, const char *path);

/* Lets go of what has not been named for some minutes, and may since have been deleted. */
void retainer_expire(struct retainer *retainer);
