/* Answering a registry's WWW-Authenticate: with a password, or with a token that it sends us for.
 */
#pragma once

#include "images/oci/registry/fetch.h"
#include "images/oci/registry/login.h"

/*
 * Sets `*authorization`, allocated, to the header's value; or to NULL if there is none to be had.
 * `scope` is what a token is asked for if the challenge does not say.
 */
bool challenge_answer(struct fetch_session *session, const char *challenge,
                      const struct login *login, const char *scope, char **authorization,
                      struct error *error);
