/*
 * What a sandbox was refused, kept in a file of its directory for front ends to report.
 *
 * The guest drives it, so the file is a fixed number of slots. A repeat takes the slot that it had,
 * and anything new that of the oldest. Either way it gets the next number, by which a reader tells
 * what happened since it last looked.
 */
#pragma once

#include <pthread.h>
#include <stdint.h>

#include "vmm/base/text.h"

#define FILE_DENIALS "denials"
/* In the same format, but apart, so that no flood of refusals pushes one of these out. */
#define FILE_REPOSITORIES "repositories"

enum {
    DENIAL_LIMIT = 64
};

struct denial {
    uint64_t number; /* from 1; 0 in an empty slot */
    char *kind;      /* such as "path" */
    char *subject;   /* what was asked for */
    char *rule;      /* what refused it */
    char *remedy;    /* how a person can grant it; "" if nobody can */
    char *origin;    /* the rule's FILE:LINE, or NULL; not in the file, but added by its reader */
};

struct denial_list {
    struct denial items[DENIAL_LIMIT];
    size_t count;
};

/*
 * Fills an empty list with the records numbered above `after`, oldest first. The file is untrusted:
 * it may be missing or damaged, and its texts may hold any byte.
 */
void denials_read(const char *path, uint64_t after, struct denial_list *list);
void denial_list_clear(struct denial_list *list);
#define scoped_denial_list __attribute__((cleanup(denial_list_clear)))

/* The writing side. The file is opened, and read, at the first record. */
struct denial_file {
    const char *path;
    pthread_mutex_t lock;
    int fd;
    uint64_t last_number;
    struct {
        uint64_t number, checksum;
    } slots[DENIAL_LIMIT];
};

void denials_init(struct denial_file *file, const char *path);

/* Any thread. Long texts are cut short. A record that cannot be written is dropped. */
void denials_record(struct denial_file *file, const char *kind, const char *subject,
                    const char *rule, const char *remedy);
