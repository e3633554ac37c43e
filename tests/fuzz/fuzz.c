#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/fuzz/frame.h"
#include "vmm/base/cleanup.h"
#include "vmm/base/files.h"

void fuzz_fail(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fputc('\n', stderr);
    abort();
}

void fuzz_add_seed(struct fuzz_seeds *seeds, const char *name, const void *data, size_t size)
{
    for (size_t index = 0; index < seeds->count; index++)
        fuzz_require(strcmp(seeds->items[index].name, name) != 0);
    struct fuzz_seed *seed = array_append(seeds->items, seeds->count);
    *seed = (struct fuzz_seed){.name = text_copy(name)};
    wire_put_raw(&seed->bytes, data, size);
}

void fuzz_add_written(struct fuzz_seeds *seeds, const char *name, struct wire_writer *seed)
{
    fuzz_add_seed(seeds, name, seed->data, seed->size);
    wire_writer_clear(seed);
}

void fuzz_seeds_clear(struct fuzz_seeds *seeds)
{
    for (size_t index = 0; index < seeds->count; index++) {
        free(seeds->items[index].name);
        wire_writer_clear(&seeds->items[index].bytes);
    }
    free(seeds->items);
    *seeds = (struct fuzz_seeds){0};
}

static void remove_directory(int status, void *context)
{
    (void)status;
    scoped_free char *path = context;
    struct error error;
    if (!files_remove_tree(path, &error))
        fprintf(stderr, "%s\n", error.message);
}

void fuzz_begin(struct fuzz_seeds *seeds)
{
    const char *parent = getenv("TMPDIR");
    char *path = text_format("%s/cordon-fuzz-XXXXXX", parent ? parent : "/tmp");
    fuzz_require(path[0] == '/' && mkdtemp(path) && chdir(path) == 0);
    on_exit(remove_directory, path);
    signal(SIGPIPE, SIG_IGN); /* as in Cordon's programs */
    fuzz_seed(seeds);
    fuzz_require(seeds->count > 0);
}
