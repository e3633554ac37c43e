/* From the text of a policy file to its rules. docs/policy.schema.json describes the same keys. */
#pragma once

#include "vmm/host/policy/file.h"

/* Fills `file->policy` from `file->bytes`. An error begins with the file and the line. */
bool reader_parse(struct policy_file *file, enum policy_layer layer, struct error *error);
