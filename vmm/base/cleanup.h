/* Scope-bound cleanup, explicit transfer of ownership, and allocation. */
#pragma once

#include <dirent.h>
#include <stddef.h>

#define scoped(function) __attribute__((cleanup(function)))
#define scoped_fd scoped(close_fd)
#define scoped_free scoped(free_pointer)
#define scoped_directory scoped(close_directory)

/* Each releases what the variable holds, if anything, empties it, and preserves errno. */
void close_fd(int *fd);
void free_pointer(void *address_of_pointer);
void close_directory(DIR **directory);

/* Defines NAME_cleanup, for scoped(NAME_cleanup), from NAME_destroy(struct NAME *). */
#define DEFINE_CLEANUP(name)                                                                       \
    static inline void name##_cleanup(struct name **object)                                        \
    {                                                                                              \
        if (*object)                                                                               \
            name##_destroy(*object);                                                               \
    }

static inline int take_fd(int *fd)
{
    int taken = *fd;
    *fd = -1;
    return taken;
}

#define take_pointer(address)                                                                      \
    ({                                                                                             \
        __typeof__(*(address)) taken_pointer = *(address);                                         \
        *(address) = NULL;                                                                         \
        taken_pointer;                                                                             \
    })

/*
 * These abort when memory runs out, so the caller must bound any size that a guest or a file
 * supplies. `allocate` zeroes; `reallocate` does not.
 */
__attribute__((malloc, returns_nonnull)) void *allocate(size_t count, size_t size);
__attribute__((returns_nonnull)) void *reallocate(void *memory, size_t count, size_t size);

/* Makes room for one more element in `array`, and yields a pointer to it. */
#define array_append(array, count)                                                                 \
    ({                                                                                             \
        if (((count) & ((count)-1)) == 0)                                                          \
            (array) = reallocate(array, (count) ? 2 * (count) : 1, sizeof *(array));               \
        &(array)[(count)++];                                                                       \
    })

#define ARRAY_LENGTH(array) (sizeof(array) / sizeof((array)[0]))
