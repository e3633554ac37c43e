/* The half of the proxy target that is about the first bytes of a connection. */
#pragma once

#include "vmm/base/wire.h"

/*
 * Takes a port, and what a client sends to it. The verdict must not depend on how the bytes arrive,
 * and OpenSSL must find no name there but the one that was judged. False if there is no name.
 */
bool hello_try(struct wire_reader input);
