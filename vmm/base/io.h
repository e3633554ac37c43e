/* Whole reads and writes. Each retries after signals, and waits on a non-blocking descriptor. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "vmm/base/error.h"

/* An early end of input is an error whose code is EPIPE. */
bool io_read(int fd, void *buffer, size_t size, struct error *error);
bool io_read_at(int fd, void *buffer, size_t size, uint64_t offset, struct error *error);

/* Programs ignore SIGPIPE, so a closed peer is an ordinary error. */
bool io_write(int fd, const void *buffer, size_t size, struct error *error);
bool io_write_at(int fd, const void *buffer, size_t size, uint64_t offset, struct error *error);

/* False if `events` (as for poll) do not occur in time. A negative time waits for ever. */
bool io_wait(int fd, short events, int milliseconds);

void io_set_nonblocking(int fd, bool nonblocking);

/* Fills `buffer` from the kernel's generator, or aborts. */
void io_random(void *buffer, size_t size);

bool io_is_null_device(int fd);
bool io_is_same_file(int first, int second);
