/* Has the guest's tools trust the authority with which the proxy ends TLS for a secret's host. */
#pragma once

#define TRUST_AUTHORITY_FILE "authority.pem"
#define TRUST_AUTHORITY_PATH "/run/cordon/" TRUST_AUTHORITY_FILE
/* Leads to the image's own roots, wherever it keeps them, with the authority among them. */
#define TRUST_BUNDLE_PATH "/run/cordon/roots.pem"

/*
 * Does nothing if `certificate` is empty.
 * A failure is ignored: a guest that has filled its disk must still be able to resume.
 */
void trust_install(const char *certificate);
