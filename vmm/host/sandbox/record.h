/* A sandbox's sandbox.json. */
#pragma once

#include "vmm/base/files.h"
#include "vmm/host/sandbox/sandbox.h"

#define FILE_RECORD "sandbox.json"

bool record_write(const struct sandbox *sandbox, enum durability durability, struct error *error);

/* Replaces the record in `sandbox` with the one in its directory. */
bool record_read(struct sandbox *sandbox, struct error *error);

void record_clear(struct sandbox *sandbox);

/* Gives a closed `model` the parts of a request that no policy decides. */
void record_begin(struct sandbox *model, struct runtime *runtime,
                  const struct sandbox_request *request);

/* Into a sandbox that has no record yet, which gets the same runtime too. */
void record_copy(struct sandbox *copy, const struct sandbox *original);
