#include "vmm/workspace/git_pin.h"

bool git_pin(struct pinner *pinner, int work_tree, const char *path, const struct item *previous,
             struct item *item, bool *taken, struct error *error)
{
    (void)pinner, (void)work_tree, (void)path, (void)previous, (void)item, (void)error;
    *taken = false;
    return true;
}
