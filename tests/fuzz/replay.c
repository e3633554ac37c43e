/* Runs a target without libFuzzer: on the files named, or else on its seeds. */
#include <stdio.h>
#include <string.h>

#include "tests/fuzz/frame.h"
#include "vmm/base/cleanup.h"
#include "vmm/base/files.h"

enum {
    INPUT_LIMIT = 64 << 20
};

static void replay(const struct fuzz_seed *seed)
{
    /* A copy of just that size, so that ASan sees a read past its end. */
    size_t size = seed->bytes.size;
    scoped_free uint8_t *copy = allocate(size ? size : 1, 1);
    if (size > 0)
        memcpy(copy, seed->bytes.data, size);
    fprintf(stderr, "%s\n", seed->name);
    fuzz_one(copy, size);
}

int main(int argc, char **argv)
{
    scoped(fuzz_seeds_clear) struct fuzz_seeds files = {0}, seeds = {0};
    for (int index = 1; index < argc; index++) {
        scoped_writer struct wire_writer contents = {0};
        struct error error;
        if (!files_read(argv[index], INPUT_LIMIT, &contents, &error)) {
            fprintf(stderr, "%s\n", error.message);
            return 2;
        }
        fuzz_add_written(&files, argv[index], &contents);
    }
    fuzz_begin(&seeds);
    const struct fuzz_seeds *inputs = argc > 1 ? &files : &seeds;
    for (size_t index = 0; index < inputs->count; index++)
        replay(&inputs->items[index]);
    return 0;
}
