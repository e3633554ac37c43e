#pragma once

#include "vmm/base/error.h"

/*
 * As rename, for absolute paths. Between filesystems it copies, keeping modes, times and, where it
 * may, owners; the source goes only once the copy is whole and in place.
 */
bool move_anywhere(const char *source, const char *destination, struct error *error);
