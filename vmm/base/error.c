#include "vmm/base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define FORMAT_AT(error, offset, format)                                                           \
    do {                                                                                           \
        va_list arguments;                                                                         \
        va_start(arguments, format);                                                               \
        vsnprintf((error)->message + (offset), sizeof(error)->message - (offset), format,          \
                  arguments);                                                                      \
        va_end(arguments);                                                                         \
    } while (0)

void error_set(struct error *error, const char *format, ...)
{
    error->code = 0;
    FORMAT_AT(error, 0, format);
}

void error_set_errno(struct error *error, const char *format, ...)
{
    error->code = errno;
    FORMAT_AT(error, 0, format);
    error_append(error, ": %s", strerror(error->code));
}

void error_prefix(struct error *error, const char *format, ...)
{
    struct error cause = *error;
    FORMAT_AT(error, 0, format);
    error_append(error, ": %s", cause.message);
}

void error_append(struct error *error, const char *format, ...)
{
    size_t length = strlen(error->message);
    FORMAT_AT(error, length, format);
}

static bool ends_with_cause(const struct error *error, int code)
{
    /* By its words, since the message of another process comes without a code. */
    const char *cause = strrchr(error->message, ':');
    return cause && cause[1] == ' ' && strcmp(cause + 2, strerror(code)) == 0;
}

void error_advise(struct error *error)
{
    if (ends_with_cause(error, ENOSPC) || ends_with_cause(error, EDQUOT))
        error_append(error, "; make room and try again");
}
