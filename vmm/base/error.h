/*
 * The one error convention. A function that can fail takes `struct error *` last and returns
 * false, NULL or a descriptor of -1 after filling it. A message is one line for a person: what
 * failed, why, and after a semicolon what to do about it.
 */
#pragma once

#include <errno.h>
#include <stdbool.h>

struct error {
    int code; /* errno where the system refused, otherwise 0 */
    char message[2048];
};

#define printf_like(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

printf_like(2) void error_set(struct error *error, const char *format, ...);

/* Records errno, and appends its description. */
printf_like(2) void error_set_errno(struct error *error, const char *format, ...);

/* Puts context and a colon before the existing message. */
printf_like(2) void error_prefix(struct error *error, const char *format, ...);

/* Adds text, such as a remedy, after the existing message. */
printf_like(2) void error_append(struct error *error, const char *format, ...);

/* Adds the remedy to a message that ends with a full disk, which any write can run into. */
void error_advise(struct error *error);

/* For `return failure(...)` in functions that return bool. */
#define failure(error, ...) (error_set(error, __VA_ARGS__), false)
#define failure_errno(error, ...) (error_set_errno(error, __VA_ARGS__), false)
#define failure_within(error, ...) (error_prefix(error, __VA_ARGS__), false)

/* Like `failure`, with a code for the caller to act on. */
#define refusal(error, reason, ...) (error_set(error, __VA_ARGS__), (error)->code = (reason), false)
