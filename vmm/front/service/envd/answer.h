/* Parses what an HTTP server in a guest answers. Every byte of it is hostile. */
#pragma once

#include <http_parser.h>

#include "vmm/base/wire.h"

enum {
    ANSWER_HEAD_LIMIT = 32 << 10 /* with any interim answers before it */
};

/* Stays in place while it is open. */
struct answer {
    http_parser parser;
    bool bodiless; /* it is to a HEAD */
    size_t head_size;
    struct wire_writer text; /* the name or value that is being read */
    bool in_value;

    bool has_head; /* the next three are complete */
    unsigned status;
    uint64_t length;          /* UINT64_MAX: not stated */
    struct text_list headers; /* names and values, in turn */
    struct wire_writer body;  /* for the owner to empty. After a 101, all that followed it */
    bool complete;
};

void answer_open(struct answer *answer, bool bodiless);
void answer_close(struct answer *answer);

/* A `size` of 0 is the end of the stream. False if it is not HTTP, or ends too soon. */
bool answer_parse(struct answer *answer, const char *bytes, size_t size);
