/* An image's name, in Docker's grammar: [REGISTRY/]REPOSITORY[:TAG][@DIGEST]. */
#pragma once

#include "vmm/base/error.h"

#define IMAGE_DEFAULT_REGISTRY "docker.io"

/* Owns its strings. */
struct image_name {
    char *registry;      /* HOST or HOST:PORT */
    char *repository;    /* as the registry knows it: library/python */
    char *version;       /* the digest if there is one, otherwise the tag */
    bool registry_named; /* and not left to the default */
    bool pinned;         /* by a digest */
    char *text;          /* the same for every spelling of the name, and short: python:latest */
};

/* `name` starts zeroed. */
bool image_name_parse(const char *text, struct image_name *name, struct error *error);
void image_name_clear(struct image_name *name);
#define scoped_image_name __attribute__((cleanup(image_name_clear)))

bool image_name_check(const char *text, struct error *error);

/* Whether `text` is sha256: or sha512: and the right number of digits, and so safe in a path. */
bool image_is_digest(const char *text);
