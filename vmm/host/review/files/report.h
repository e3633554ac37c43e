/* The selected changes of a comparison, for people and for programs. */
#pragma once

#include <jansson.h>
#include <stdio.h>

#include "vmm/host/interface/review.h"
#include "vmm/host/review/files/comparison.h"

/* As review_describe, but for the commits. */
json_t *report_describe(const struct comparison *comparison, bool with_patches,
                        struct error *error);
/* Only the path and status of one change. */
json_t *report_name(const struct change *change);
