/* What `docker login` has stored, in Docker's config.json or with a credential helper. */
#pragma once

#include "vmm/host/store/runtime.h"

/* Owns its strings. Zeroed, it is anonymous. */
struct login {
    char *basic;         /* USER:PASSWORD in base64 */
    char *refresh_token; /* which Docker calls an identity token */
};

void login_clear(struct login *login);

/* `host` is HOST[:PORT]. Whatever goes wrong is a notice, as the image may be public. */
struct login login_find(const struct runtime *runtime, const char *host);
