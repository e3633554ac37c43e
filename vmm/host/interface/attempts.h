/* `try`: one command in many forks at once, each of them checked, and the best one named. */
#pragma once

#include "vmm/host/interface/commands.h"
#include "vmm/host/interface/sessions.h"

/* All borrowed. */
struct try_request {
    struct sandbox_request forks; /* as for cordon_fork, but its `created` is not used */
    /* Its user, directory, variables and time-out are those of the check too. */
    struct guest_command command;
    struct text_list check; /* arguments; run only after a command that succeeds. May be empty */
    size_t check_wrapping;  /* as a guest_command's */

    /* Optional. Once it is readable, all that runs is killed, and the report is made as it is. */
    const int *interruption;
    /* Optional. Called once all the forks are there, before any command starts. */
    void (*forked)(const struct text_list *names);
    /* Optional. Lent each attempt's part of the report as it ends, in any thread. */
    void (*ended)(json_t *attempt);
};

/*
 * Returns what `try --json` prints: docs/trying.md lists the members. It fails only if no fork
 * started. The forks stay, and cordon_read_log has their output. `name` may be NAME@K.
 */
json_t *cordon_try(struct runtime *runtime, const char *name, const struct try_request *request,
                   struct error *error);

/* Likewise, with forks that belong to the session and count toward its limit. */
json_t *session_try(struct session *session, const char *name, const struct try_request *request,
                    struct error *error);

/* Such as "passed" or "check failed (2)", for one of the report's attempts. Allocated. */
char *try_describe_status(json_t *attempt);
