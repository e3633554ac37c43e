/* cordon-watch. Its one argument, the sandbox's name, is only there for `ps` to show. */
#include <unistd.h>

#include "vmm/host/watch/keeper.h"

int main(void)
{
    return watch_keeper_run(STDIN_FILENO);
}
