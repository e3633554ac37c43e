/* One walk of a pin, as pin.c and git_pin.c share it. Paths are as the guest will see them. */
#pragma once

#include "vmm/host/project/pin.h"
#include "vmm/shared/paths/host.h"

struct pinner {
    struct packer *packer;
    const struct pin_request *request;
    int root;
    dev_t device;
    int64_t started; /* this walk, on the clock of file times */
    bool unsettled;  /* something changed during it, so another should follow */
    bool busy;       /* and git is at work, so two that agree are not enough */
    uint64_t files, bytes_read;

    /* Hidden directories and, once surveyed, denied files that have another name. */
    struct fs_identity_list excluded;
    enum {
        PINNER_NOT_SURVEYED,
        PINNER_SURVEYED,
        PINNER_SURVEY_FAILED
    } survey;
};

bool pinner_open(struct pinner *pinner, struct packer *packer, const struct pin_request *request,
                 struct error *error);
void pinner_close(struct pinner *pinner);

/* Whether the guest may have this file at this path. */
bool pinner_admits(struct pinner *pinner, const char *path, const struct stat *status);

/* Whether what is about to be read needs ITEM_RACY. */
bool pinner_is_racy(const struct item *item);

/* The attributes of a directory that is open for reading, and its names in order. */
bool pinner_list(struct pinner *pinner, int directory, const char *path, struct item *item,
                 struct text_list *names, struct error *error);

/* A regular file or a symbolic link, as it was just examined. */
struct pinner_leaf {
    int parent;
    const char *name;
    const char *path;
    struct stat status;
    bool is_object; /* as for packer_put_object */
};

/*
 * `previous` may be NULL. Leaves `item` absent if the file has gone. One that we may not read is
 * a failure with the code EACCES.
 */
bool pinner_take_leaf(struct pinner *pinner, const struct pinner_leaf *leaf,
                      const struct item *previous, struct item *item, struct error *error);
