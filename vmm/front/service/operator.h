/*
 * How `cordon pool` reaches the running service: one question and one answer on a socket in the
 * state directory. Whoever can open that could make a key anyway, so it asks for none.
 */
#pragma once

#include "vmm/host/cordon.h"

enum operator_question {
    OPERATOR_LIST_POOLS = 1,
    OPERATOR_REFRESH_POOL, /* the one that is named, or with "" each */
};

int operator_listen(const struct runtime *runtime, struct error *error);

/* Accepts one connection, and answers it. */
void operator_answer(struct service *service, int listener);

/* Returns the pools as service_describe_pools has them afterwards. */
json_t *operator_ask(const struct runtime *runtime, enum operator_question question,
                     const char *name, struct error *error);
