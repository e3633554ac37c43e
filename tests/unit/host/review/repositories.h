/* Real repositories in `host` and `guest` below the current directory, and their trees. */
#pragma once

#include "tests/unit/unit.h"
#include "vmm/host/review/git/git_import.h"
#include "vmm/host/review/git/git_sync.h"

struct repositories {
    struct packs *packs;
    struct packer *packer;
    struct path_rules *rules;
    char *workspace, *scratch;
    struct item base, guest;
};

/* A group's set-up. */
int repositories_prepare_process(void **state);

/* Runs a script in a directory, and fails the test if it fails. `save NAME` commits a change. */
printf_like(2) void run_in(const char *directory, const char *format, ...);

/* Runs `script` in an empty `host`, pins that as the base, and makes `guest` of the base. */
void repositories_start(struct repositories *repositories, const char *script);
void repositories_clear(struct repositories *repositories);
#define scoped_repositories scoped(repositories_clear)

/* Brings `guest` up to date with that directory. */
void repositories_export(struct repositories *repositories);

struct sync_outcome {
    bool has_own_work;
    size_t steps;
    uint64_t object_bytes;
};

/* Carries out the plan in `guest`, one step after another, and advances the base. */
struct sync_outcome repositories_sync(struct repositories *repositories, bool is_explicit);

/* Fills in all of `import` but `branch` and `force`, and runs it. */
bool repositories_import(struct repositories *repositories, struct git_import *import,
                         struct error *error);

/* The text of a file, or NULL. Allocated. */
char *read_in_tree(struct packs *packs, const struct item *tree, const char *path);
