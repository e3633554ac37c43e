#include "guest-init/machine/huge_pages.h"

#include <fcntl.h>

#include "guest-init/system/system.h"

/* Of the size that the monitor puts on the kernel's command line. */
#define SETTING "/sys/kernel/mm/transparent_hugepage/hugepages-256kB/enabled"

void huge_pages_allow(bool wanted)
{
    static bool are_allowed = true;
    struct error ignored;
    if (wanted != are_allowed)
        system_write(AT_FDCWD, SETTING, wanted ? "always" : "never", &ignored);
    are_allowed = wanted;
}
