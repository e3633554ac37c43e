/* Reads multipart/form-data as a stream, holding little of it at a time. Faults have EINVAL. */
#pragma once

#include <sys/types.h>

#include "vmm/base/error.h"
#include "vmm/base/wire.h"

/* As body_read. */
typedef ssize_t multipart_source(void *context, void *buffer, size_t size, struct error *error);

/* Zeroed, it can be closed. */
struct multipart {
    multipart_source *source;
    void *context;
    char *delimiter;
    struct wire_writer buffer;
    size_t taken; /* of the buffer */

    /* The present part's, or NULL. */
    char *name;
    char *filename;
};

/* `type` is the Content-Type, which holds the boundary. */
bool multipart_open(struct multipart *multipart, const char *type, multipart_source *source,
                    void *context, struct error *error);
void multipart_close(struct multipart *multipart);
#define scoped_multipart __attribute__((cleanup(multipart_close)))

/* Skips to the next part, if one is `found`. */
bool multipart_next(struct multipart *multipart, bool *found, struct error *error);

/* Lends the next piece of the part, which is empty at its end. */
bool multipart_read(struct multipart *multipart, struct wire_reader *piece, struct error *error);
