/* `doctor --self-test`: the main operations on real guests, timed, in a form fit for pasting. */
#pragma once

#include "vmm/front/cli/trial.h"

/* Of the sandboxes that the steps make. */
#define SELF_TEST_SANDBOXES "first", "second"

/*
 * Runs the steps until one fails. Appends an object for each, with name, what, ok, ms and error,
 * and lends it to `ended`, which may be NULL.
 */
bool self_test_run(struct trial *trial, json_t *steps, void (*ended)(const json_t *step));
