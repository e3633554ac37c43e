#include "vmm/base/platform.h"

const char *platform_architecture(void)
{
    return CORDON_PLATFORM;
}
