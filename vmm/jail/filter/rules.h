/* Lists of allowed system calls. A profile is made of several. */
#pragma once

#include <seccomp.h>
#include <stdint.h>

/* A call is allowed if it meets all the conditions of any one of its rules. */
struct rule {
    int call;
    int error; /* if not 0, the call is not made, and fails with this instead of killing */
    struct scmp_arg_cmp conditions[2];
};

#define CALL(name, ...)                                                                            \
    {                                                                                              \
        .call = SCMP_SYS(name), .conditions = { __VA_ARGS__ }                                      \
    }
#define BITS(argument, mask, value)                                                                \
    {                                                                                              \
        argument, SCMP_CMP_MASKED_EQ, mask, value                                                  \
    }
/* The kernel ignores the upper half of an int. */
#define IS(argument, value) BITS(argument, UINT32_MAX, value)
#define IOCTL(request) CALL(ioctl, IS(1, request))

#define FAILS(name, code)                                                                          \
    {                                                                                              \
        .call = SCMP_SYS(name), .error = (code)                                                    \
    }
#define END_OF_RULES                                                                               \
    {                                                                                              \
        .call = __NR_SCMP_UNDEF                                                                    \
    }

enum {
    SOCKET_TYPE_BITS = 0xf
};

extern const struct rule common_rules[], thread_rules[], monitor_rules[], change_rules[],
    proxy_rules[], reader_rules[], program_rules[];
