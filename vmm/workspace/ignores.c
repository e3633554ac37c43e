#include "vmm/workspace/ignores.h"

#include <stdlib.h>

struct ignores {
    int unused;
};

struct ignores *ignores_open(const char *directory)
{
    (void)directory;
    return allocate(1, sizeof(struct ignores));
}

void ignores_destroy(struct ignores *ignores)
{
    free(ignores);
}

bool ignores_match(struct ignores *ignores, const char *path, bool is_directory)
{
    (void)ignores, (void)path, (void)is_directory;
    return false;
}
