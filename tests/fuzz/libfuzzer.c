/*
 * Runs a target under libFuzzer. If $CORDON_FUZZ_SEEDS names a directory, the seeds are written
 * there first. The target has a current directory of its own, so every path must be absolute.
 */
#include <stdlib.h>

#include "tests/fuzz/frame.h"
#include "vmm/base/cleanup.h"
#include "vmm/base/files.h"

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    (void)argc;
    (void)argv;
    scoped(fuzz_seeds_clear) struct fuzz_seeds seeds = {0};
    fuzz_begin(&seeds);
    const char *directory = getenv("CORDON_FUZZ_SEEDS");
    for (size_t index = 0; directory && index < seeds.count; index++) {
        const struct fuzz_seed *seed = &seeds.items[index];
        scoped_free char *path = text_format("%s/%s", directory, seed->name);
        struct error error;
        fuzz_succeeds(
            files_replace(path, seed->bytes.data, seed->bytes.size, DURABILITY_PROCESS, &error));
    }
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    fuzz_one(data, size);
    return 0;
}
