/* The credentials in a sandbox's shares (vmm/shared/paths/classifier.h), and telling the user of
 * them. */
#pragma once

#include "vmm/host/project/tracking.h"
#include "vmm/host/sandbox/sandbox.h"

/* For the workspace or a mount, by its path on the host. */
struct tracking *hidden_files_open(const struct sandbox *sandbox, const char *directory,
                                   struct error *error);

/* As tracking_distrust, before a sandbox's commits or its .git reach its workspace. */
bool hidden_files_distrust(const struct sandbox *sandbox, struct error *error);

/* Zeroed, it is empty. Paths in the workspace start there; those in a mount are the guest's. */
struct hidden_files {
    struct text_list hidden;
    struct text_list masked;  /* git's configuration, where it holds tokens */
    struct text_list exposed; /* tracked, revealed or only suspected */
    bool is_partial;
};

/* Searches every share, within generous bounds. */
void hidden_files_find(const struct sandbox *sandbox, struct hidden_files *files);
void hidden_files_clear(struct hidden_files *files);
#define scoped_hidden_files scoped(hidden_files_clear)

/* That search, in a thread, while sandboxes start from `model`. */
struct hidden_search *hidden_search_start(const struct sandbox *model);
/*
 * Ends it, sooner for a `run`, and the first time says what it found. `sandbox`, unless NULL,
 * remembers those names for hidden_files_report_new.
 */
void hidden_search_report(struct hidden_search *search, const struct sandbox *sandbox);
void hidden_search_destroy(struct hidden_search *search);
DEFINE_CLEANUP(hidden_search)

/* Names those of the workspace's hidden `paths` that the user has not yet heard of. */
void hidden_files_report_new(const struct sandbox *sandbox, const struct text_list *paths);

/*
 * Takes the host's credentials out of the trees of a branch whose monitor is yet to start, if they
 * were revealed once or were pinned before any were hidden. Sets `denies_more` if there were any.
 * The packs still hold them afterwards.
 */
bool hidden_files_screen_base(struct sandbox *sandbox, struct error *error);
