/*
 * A function on a stack of its own, which can stop in the middle and be resumed by the thread that
 * made it. libmicrohttpd calls us with each piece of a body and for each piece of a reply; this is
 * what lets a handler be written the other way round, as plain code that reads and writes.
 */
#pragma once

#include "vmm/base/error.h"

struct coroutine;

/* It does not run until it is resumed. */
struct coroutine *coroutine_create(void (*function)(void *context), void *context,
                                   struct error *error);

/* Runs it until it yields or returns. Does nothing once it has returned. */
void coroutine_resume(struct coroutine *coroutine);

/* From inside its function. */
void coroutine_yield(struct coroutine *coroutine);

bool coroutine_has_returned(const struct coroutine *coroutine);

/* It must have returned, or what it holds is lost. */
void coroutine_destroy(struct coroutine *coroutine);
