/* Which sandbox a request is for, and whether it may. No API key is involved, only tokens. */
#pragma once

#include "vmm/front/service/core/http.h"
#include "vmm/host/cordon.h"

enum {
    ACCESS_ENVD_PORT = 49983
};

/* What a request's headers say. Zeroed, it can be cleared. */
struct address {
    char *name; /* NULL if they name no sandbox */
    long port;  /* as given, so perhaps no port at all */
    bool by_host;
};

void address_clear(struct address *address);
#define scoped_address __attribute__((cleanup(address_clear)))

/* From E2b-Sandbox-Id and E2b-Sandbox-Port, or else from a Host of PORT-NAME.DOMAIN. */
struct address access_read_address(const struct http_request *request);

/*
 * For commands and files: the request needs the sandbox's access token or, for /files, a URL that
 * was signed with it. Either also tells the sandbox, if `name` is NULL. Returns a held lease.
 */
struct lease *access_envd(struct leases *leases, const struct http_request *request,
                          const char *name, struct error *error);

/* For the guest's own ports: it needs the traffic token, if the sandbox has one. */
struct lease *access_port(struct leases *leases, const struct http_request *request,
                          const char *name, struct error *error);
