#include "vmm/base/cleanup.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

void close_fd(int *fd)
{
    int saved = errno;
    if (*fd >= 0)
        close(take_fd(fd));
    errno = saved;
}

void free_pointer(void *address_of_pointer)
{
    free(take_pointer((void **)address_of_pointer));
}

void close_directory(DIR **directory)
{
    int saved = errno;
    if (*directory)
        closedir(take_pointer(directory));
    errno = saved;
}

static void *require_memory(void *memory)
{
    if (!memory) {
        fputs("cordon: out of memory\n", stderr);
        abort();
    }
    return memory;
}

void *allocate(size_t count, size_t size)
{
    return require_memory(calloc(count ? count : 1, size ? size : 1));
}

void *reallocate(void *memory, size_t count, size_t size)
{
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes))
        return require_memory(NULL);
    return require_memory(memory ? realloc(memory, bytes ?: 1) : malloc(bytes ?: 1));
}
