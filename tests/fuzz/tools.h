/* What the targets for formats and protocols have in common. */
#pragma once

#include "tests/fuzz/notation.h"
#include "vmm/base/cleanup.h"

/* Declares `substitute`, which is called instead of `function` once CMakeLists.txt wraps that. */
#define REPLACE(function, substitute) __typeof__(function)(substitute) __asm__("__wrap_" #function)

/* A file in memory that holds `contents`, at its start. */
int tools_file_of(struct wire_reader contents);

/* A socket that yields `contents` and then ends. `*peer` is its other end. */
int tools_stream_of(struct wire_reader contents, int *peer);

void tools_write_file(const char *path, const char *text);

bool tools_contain(const struct wire_writer *bytes, const char *text);
bool tools_equal(const struct wire_writer *first, const struct wire_writer *second);

/* Fails if a terminal would act on any of it, newlines and tabs aside. */
void tools_require_harmless(const void *text, size_t size);

/*
 * Appends the name, mode and contents of `path` and of all below it, following no symbolic link.
 * Fails on a set-id or sticky bit, as nothing from a guest may have one.
 */
void tools_describe_tree(const char *path, struct wire_writer *description);

/*
 * Makes ./outside, which holds `file` and `directory/file`, for inputs to aim at. What they may
 * change is in ./inside, which the second function empties after it has checked all the rest.
 */
void tools_make_outside(void);
void tools_check_outside(void);
