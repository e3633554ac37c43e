/*
 * The latest pin of each project, from which the next one takes all that has not changed. It is a
 * cache: a sandbox has links of its own to the packs.
 */
#pragma once

#include "vmm/host/branch/host_watch.h"
#include "vmm/host/project/pin.h"

#define SHELF_PINS "pins"

/* What a sandbox may see of its project, as a request to pin it. Zeroed, it is empty. */
struct pin_scope {
    struct pin_request request;
    struct path_rules *rules;
    struct tracking *tracking;
    struct text_list hidden_paths;
    char *directory;
    char *key; /* pins with different rules share nothing, so no pack holds a denied file */
};

bool pin_scope_open(struct pin_scope *scope, const struct sandbox *sandbox, struct error *error);
void pin_scope_close(struct pin_scope *scope);
#define scoped_pin_scope scoped(pin_scope_close)

/* Pins the workspace, and links the packs into `packs`. `watch` may be NULL. */
bool pins_take(const struct sandbox *sandbox, struct packs *packs, struct host_watch *watch,
               struct item *root, struct error *error);

/* A new sandbox's first pin, which a thread makes while the machine starts, and records as its
 * base. */
struct first_pin;

struct first_pin *first_pin_start(const struct sandbox *sandbox, struct error *error);
bool first_pin_await(struct first_pin *pin, struct error *error);
/* False only if it has failed already. */
bool first_pin_check(struct first_pin *pin, struct error *error);
/* Gives it up, if it is not finished. */
void first_pin_destroy(struct first_pin *pin);
DEFINE_CLEANUP(first_pin)

/* Puts on the device what a `run` did not wait for, so that it is of use after a restart. */
void pins_flush(const struct runtime *runtime);

/* Deletes those whose project has gone or that are long unused; with `all`, any that no base
 * shares. */
bool pins_collect(const struct runtime *runtime, bool all, size_t *count, struct error *error);
