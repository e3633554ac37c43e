/* How E2B's protocol writes texts. */
#pragma once

#include "vmm/base/document.h"
#include "vmm/host/guest/files.h"

/* JSON has only UTF-8, so a text that is anything else has its odd bytes written as \xNN. */
json_t *encoding_text(const char *text);

/* K=V as an object. */
json_t *encoding_pairs(const struct text_list *pairs);
