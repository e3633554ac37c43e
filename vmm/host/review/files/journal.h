/* The record of an apply in progress, from which any later process can finish or undo it. */
#pragma once

#include "vmm/host/review/files/version.h"

/* Enough to tell that a file is still the same one, which renaming it does not disturb. */
struct stamp {
    uint32_t mode; /* 0: absent */
    uint64_t inode;
    uint64_t size;
    uint64_t modified;
};

struct stamp stamp_of(const struct version *version);
bool stamp_equal(struct stamp first, struct stamp second);

struct step {
    char *path;
    struct stamp before;
    bool creates;
    size_t descendants; /* the steps that follow it, and are carried out by its renames */
};

enum apply_phase {
    PHASE_STAGING,  /* nothing of the user's has been touched */
    PHASE_RENAMING, /* everything is staged */
    PHASE_UNDOING,
    PHASE_APPLIED, /* in this phase and the next, only temporary names are left */
    PHASE_UNDONE,
};

struct apply_journal {
    char *workspace;
    char *owner;    /* whatever the caller needs to know when it is recovered */
    uint64_t token; /* makes the temporary names unique */
    struct step *steps;
    size_t count;
    enum apply_phase phase;
    char *path;
};

/* Each of these has reached the device when it returns. */
bool apply_journal_create(const struct apply_journal *journal, struct error *error);
bool apply_journal_advance(struct apply_journal *journal, enum apply_phase phase,
                           struct error *error);

/* Fills a journal that has only its path. */
bool apply_journal_load(struct apply_journal *journal, struct error *error);
void apply_journal_clear(struct apply_journal *journal);
