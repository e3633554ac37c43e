/*
 * Which files of a shared directory are credentials that a guest is not to have. The file server,
 * the pinner and the review all ask here. One thread at a time; paths are as in rules.h.
 */
#pragma once

#include <sys/stat.h>

#include "vmm/base/wire.h"
#include "vmm/shared/paths/credential_kinds.h"
#include "vmm/shared/paths/rules.h"

enum credential_verdict {
    CREDENTIAL_PLAIN,
    CREDENTIAL_EXPOSED, /* it is one, but is revealed or tracked */
    CREDENTIAL_MASKED,  /* the guest has it without its tokens */
    CREDENTIAL_HIDDEN,
    CREDENTIAL_DOUBTED, /* hidden too, though an index that a guest could write lists it */
};

static inline bool credential_is_hidden(enum credential_verdict verdict)
{
    return verdict >= CREDENTIAL_HIDDEN;
}

/*
 * What git says of a credential: CREDENTIAL_EXPOSED if it is tracked, CREDENTIAL_HIDDEN if it is
 * not, or CREDENTIAL_DOUBTED. `contents` is NULL if they could not be read.
 */
typedef enum credential_verdict credential_tracker(void *context, const char *path,
                                                   const struct wire_writer *contents);

struct classifier_description {
    int root;              /* borrowed */
    const char *host_path; /* of that */
    const struct text_list *reveal;
    credential_tracker *tracker;
    void *context;
};

/* Reads nothing yet. Fails on a malformed pattern. */
struct classifier *classifier_open(const struct classifier_description *description,
                                   struct error *error);
void classifier_destroy(struct classifier *classifier);
DEFINE_CLEANUP(classifier)

/* Whether the user has granted it. */
bool classifier_reveal(const struct classifier *classifier, const char *path);

/* What a regular file at `path` may be. It is cheap, and for most names CREDENTIAL_NONE. */
enum credential_kind classifier_kind(struct classifier *classifier, const char *path);

/* The file that counts as a credential because of the symbolic link at `path`, or NULL. Borrowed.
 */
const char *classifier_link_target(struct classifier *classifier, const char *path);

/*
 * Whether a file there is hidden for being a hard link to a credential. Package managers and git
 * make thousands of links, of which none is worth the search.
 */
bool classifier_heed_links(const char *path);

/* False if the file is surely plain, so that it need not be opened. */
bool classifier_concern(struct classifier *classifier, const char *path, const struct stat *status);

/*
 * `fd` is the file open for reading, or negative if that failed. If it reads the file, it leaves in
 * the empty `contents` the bytes that it judged, masked where need be: serving those rather than
 * reading again lets no later edit slip through. Otherwise `contents->data` stays NULL.
 */
enum credential_verdict classifier_judge(struct classifier *classifier, const char *path, int fd,
                                         const struct stat *status, struct wire_writer *contents);

/* Both steps, for whatever is at `path`. */
enum credential_verdict classifier_judge_path(struct classifier *classifier, const char *path);

struct credential_search {
    /* Given each file that is not plain, the nearest to the root first. */
    void (*found)(void *context, const char *path, enum credential_verdict verdict);
    /* Asked before each directory, with the number of entries so far. */
    bool (*goes_on)(void *context, size_t entries);
    void *context;
    const struct path_rules *rules; /* what they deny is passed over; may be NULL */
};

/* Enters neither dependencies nor git's objects. Returns whether it saw all the rest. */
bool classifier_search(struct classifier *classifier, const struct credential_search *search);
