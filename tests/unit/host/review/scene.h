/* A workspace in ./work, its base in ./packs, a hand-built account of changes, and their merge. */
#pragma once

#include "tests/unit/unit.h"
#include "vmm/host/branch/overlay.h"
#include "vmm/host/review/files/merge.h"
#include "vmm/host/review/files/selection.h"
#include "vmm/shared/packs/roots.h"
#include "vmm/shared/protocol/changes.h"

/* Zeroed, it is empty. */
struct scene {
    struct wire_writer stream;
    struct path_rule_lists rules;
    struct text_list private_paths;
    struct selection selection;
    struct timespec modified; /* of the entries that are put from now on */
    uint64_t stamp;           /* likewise; with 0 they have none, as in release 0.1.0 */
    bool settled;
    bool after_crash;
    uint64_t limit; /* bytes of an account; 0: none */

    struct destination *destination;
    struct packs *packs;
    struct packer *packer;
    struct roots roots;
    struct overlay_state state;
    struct comparison comparison;
    struct merge merge;
};

void scene_clear(struct scene *scene);
#define scoped_scene scoped(scene_clear)

/* For cmocka's group set-up. */
int scene_prepare_process(void **state);

/* Runs `sh -ec`, which must succeed. */
printf_like(1) void shell(const char *format, ...);

/*
 * Makes ./work, runs the script there, and pins it as the base. What git ignores there is read
 * through, and recorded as served to the guest.
 */
void scene_serve(const char *script);

void put_entry(struct scene *scene, enum changes_message type, const char *name, mode_t mode,
               uint64_t size, const char *target);
void put_block(struct scene *scene, uint64_t offset, const void *bytes, size_t size);
void put_file(struct scene *scene, const char *name, mode_t mode, const char *text);
void put_link(struct scene *scene, const char *name, const char *target);
void put_removed(struct scene *scene, const char *name);
void put_directory(struct scene *scene, const char *name);
void put_whole(struct scene *scene, const char *name);
void put_doubt(struct scene *scene, enum changes_doubt doubt);
void put_close(struct scene *scene);
void put_end(struct scene *scene);

/* Sets the stream to say that the first directory in ./upper is all that the guest has there. */
void scene_send_whole(struct scene *scene);

/* Opens the packs and the base, if need be. */
void scene_open(struct scene *scene);
struct item scene_pin(struct scene *scene, const char *directory);
void scene_open_destination(struct scene *scene);

/* Makes `roots.guest` of the stream. */
bool scene_load(struct scene *scene, struct error *error);

/* Loads, compares, selects and merges, anew. */
void scene_compare(struct scene *scene);

/* The selected changes, as in "+new -old ~changed! ", where "!" marks a conflict. */
void assert_selected(struct scene *scene, const char *expected);

/* Compares, checks, applies and advances the base, with the journal in ./applying. */
bool scene_apply(struct scene *scene, bool force, struct error *error);
void assert_refused(struct scene *scene, bool force, const char *reason);
