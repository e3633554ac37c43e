/* How E2B's protocol writes bytes and texts. */
#pragma once

#include "vmm/guest/files.h"
#include "vmm/sandbox/document.h"

/* Allocated. */
char *encoding_to_base64(const void *bytes, size_t size);

/* Takes either alphabet, with or without padding. Appends to `bytes`. */
bool encoding_from_base64(const char *text, struct wire_writer *bytes);

/* JSON has only UTF-8, so a text that is anything else has its odd bytes written as \xNN. */
json_t *encoding_text(const char *text);

/* K=V as an object. */
json_t *encoding_pairs(const struct text_list *pairs);
