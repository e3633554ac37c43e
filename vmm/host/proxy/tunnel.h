/* A connection through an upstream proxy, which libcurl negotiates. */
#pragma once

#include "vmm/shared/network/pattern.h"

/*
 * Returns a local socket that a thread joins to the tunnel until either ends, since the way to
 * the proxy may itself be TLS. `roots` is a file of further roots to trust for that, or NULL.
 * No error repeats `proxy`, which may hold a password.
 */
int tunnel_open(const char *proxy, const char *roots, const struct pattern *destination,
                struct error *error);
