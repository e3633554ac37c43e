/* cordon-authority: creates a state directory's certificate authority. Only `cordon` runs it. */
#include <stdio.h>

#include "vmm/host/proxy/authority/authority.h"

int main(int count, char **arguments)
{
    if (count != 2) {
        fputs("usage: cordon-authority STATE-DIRECTORY\n", stderr);
        return 2;
    }
    struct error error;
    scoped(authority_cleanup) struct authority *authority = authority_open(arguments[1], &error);
    if (!authority)
        fputs(error.message, stderr);
    return !authority;
}
