/* cmocka with its prerequisites, and a scratch directory for tests that need files. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "vmm/base/error.h"

/* NOLINTNEXTLINE(bugprone-macro-parentheses): a declaration, not an expression */
#define unused_state void **state __attribute__((unused))

/* Fails the test with the message in `error`, a struct error in scope, unless `call` succeeds. */
#define assert_succeeds(call)                                                                      \
    do {                                                                                           \
        if (!(call))                                                                               \
            fail_msg("%s: %s", #call, error.message);                                              \
    } while (0)

/* Set-up and tear-down that run a test with an empty, temporary current directory. */
int scratch_enter(void **state);
int scratch_leave(void **state);
#define scratch_test(test) cmocka_unit_test_setup_teardown(test, scratch_enter, scratch_leave)

/* Runs a script that must succeed, with the scratch directory as the home of a user of git. */
void scratch_shell(const char *script);
