#include "images/oci/registry/progress.h"

#include <stdio.h>
#include <sys/param.h>
#include <unistd.h>

#include "vmm/base/units.h"

#define ERASE_LINE "\r\033[K"

void progress_show(const char *activity, uint64_t done_bytes, uint64_t total_bytes)
{
    static const char full[] = "########################";
    const int width = sizeof full - 1;
    int filled = total_bytes ? (int)(MIN(done_bytes, total_bytes) * width / total_bytes) : width;
    if (isatty(STDERR_FILENO))
        fprintf(stderr, ERASE_LINE "%s [%-*.*s] %s of %s", activity, width, filled, full,
                units_format_size(done_bytes).text, units_format_size(total_bytes).text);
}

void progress_erase(void)
{
    if (isatty(STDERR_FILENO))
        fputs(ERASE_LINE, stderr);
}
