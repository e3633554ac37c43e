/*
 * Running the host's git to its end, in the user's repository or in a scratch one of ours. Hooks
 * and transports are off. Its memory, processor time and output are limited before it is given any
 * input, and a failure for one of those has the code EFBIG.
 */
#pragma once

#include "vmm/shared/packs/packs.h"

struct git_site {
    const char *workspace;
    const char *work_tree; /* below it, with a `.git` of its own */
    const char *scratch;   /* or else this git directory */
};

#define GIT_ARGUMENTS(...) ((const char *const[]){__VA_ARGS__, NULL})

/* The most that one command may write to a file. */
#define GIT_TOTAL_SIZE_LIMIT (UINT64_C(16) << 30)

/* `input` and `output` may be NULL. The output is followed by a NUL that its size leaves out. */
bool git_ask(const struct git_site *place, const char *const *arguments,
             const struct wire_writer *input, struct wire_writer *output, struct error *error);
/* The first line of the output, or NULL. Allocated. */
char *git_ask_line(const struct git_site *place, const char *const *arguments, struct error *error);
/* For packs. `input` may be NULL, and `output` is a file or -1. */
bool git_stream(const struct git_site *place, const char *const *arguments, struct blocks *input,
                int output, struct error *error);

/* Whether `commit` is `tip` or one of its ancestors. False too if either is NULL or unknown. */
bool git_contains(const struct git_site *place, const char *tip, const char *commit);

void git_put_line(struct wire_writer *input, const char *prefix, const char *text);
/* Cuts the next line off an output, or returns NULL at its end. */
char *git_next_line(char **rest);

/* Makes a new file at `path` of what `file` holds. */
bool git_lay_file(struct packs *packs, const struct item *file, const char *path,
                  struct error *error);
