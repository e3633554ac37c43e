#include "vmm/base/platform.h"

#include "vmm/base/text.h"

const char *platform_architecture(void)
{
    return CORDON_PLATFORM;
}

bool platform_check_saved(const char *architecture, struct error *error)
{
    const char *other = text_equal(CORDON_PLATFORM, "amd64") ? "arm64" : "amd64";
    if (architecture && text_equal(architecture, other))
        return failure(error,
                       "it was saved on %s, and cannot run on this " CORDON_PLATFORM " host; "
                       "restore it on an %s host, and move its files with `cordon cp`",
                       other, other);
    return (architecture && text_equal(architecture, CORDON_PLATFORM)) ||
           failure(error, "it does not name an architecture that Cordon runs on");
}
