/*
 * Which projects' files may loosen the policy. `store` is a directory that keeps, for each, a copy
 * of what was trusted: its path, its bytes, and where the paths in it led.
 */
#pragma once

#include "vmm/host/policy/file.h"

bool trust_holds(const char *store, const struct policy_file *file);
bool trust_grant(const char *store, const struct policy_file *file, struct error *error);

/* `path` is canonical, and the file need not exist or have been trusted. */
bool trust_revoke(const char *store, const char *path, struct error *error);
