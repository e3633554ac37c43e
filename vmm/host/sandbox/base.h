/* A sandbox's or snapshot's pinned trees (vmm/shared/packs/roots.h), whose packs are in its
 * directory. */
#pragma once

#include "vmm/host/sandbox/sandbox.h"
#include "vmm/shared/packs/packer.h"
#include "vmm/shared/packs/roots.h"

/* FILE_BASE as it was when the machine was last saved, which `resume --last-saved` goes back to. */
#define FILE_SAVED_BASE "base.saved"

struct base {
    struct packs *packs;
    struct packer *packer;
    struct roots roots;
    int readers; /* locked, shared, so that no pack goes while it may yet be read */
};

#define BASE_CLOSED ((struct base){.readers = -1})

/* For a directory that is yet to have a base, whose roots are left empty. */
bool base_attach(struct base *base, const struct entry *entry, struct error *error);
/* Waits for a `run` that is still pinning. What is opened stays readable once it is unlocked. */
bool base_open(struct base *base, const struct sandbox *sandbox, struct error *error);
/* Likewise for another directory of the sandbox's, such as a checkpoint's. */
bool base_open_in(struct base *base, const struct sandbox *sandbox, const struct entry *entry,
                  struct error *error);
void base_close(struct base *base);
#define scoped_base scoped(base_close)

/* Whether any process has the base in that directory open. */
bool base_has_readers(const struct entry *entry);

/* Only the roots, as they are recorded. It takes no lock. */
bool base_read_roots(const struct sandbox *sandbox, struct roots *roots, struct error *error);

/* These two need SANDBOX_CHANGE. */
bool base_write(struct base *base, enum durability durability, struct error *error);
/* Deletes the packs that no root needs, unless another process has the base open. */
void base_prune(struct base *base);

/*
 * For a new sandbox that has inherited its base and denies more than its source did: copies the
 * rest to packs of its own, as its monitor can read all that they hold.
 */
bool base_withhold_denied(const struct sandbox *sandbox, struct error *error);

/* Notes that the machine has been saved with the base as it is, and goes back to that. */
bool base_mark_saved(const struct entry *entry, struct error *error);
bool base_return_to_saved(const struct entry *entry, struct error *error);
/* Gives a copy of the machine that was last saved in `entry` the base that it was saved with. */
bool base_give_saved(const struct entry *entry, const struct entry *copy, struct error *error);
