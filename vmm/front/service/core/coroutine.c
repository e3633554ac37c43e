#include "vmm/front/service/core/coroutine.h"

#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <ucontext.h>

#include "vmm/base/cleanup.h"

enum {
    STACK_SIZE = 1 << 20,
    GUARD_SIZE = 64 << 10, /* a whole page of any size */
};

struct coroutine {
    ucontext_t inside, outside;
    char *mapping;
    void (*function)(void *context);
    void *context;
    bool returned;
};

/* makecontext passes only integers. */
static void enter(unsigned high, unsigned low)
{
    struct coroutine *coroutine = (struct coroutine *)((uintptr_t)high << 32 | low);
    coroutine->function(coroutine->context);
    coroutine->returned = true;
}

static void prepare(struct coroutine *coroutine)
{
    getcontext(&coroutine->inside);
    coroutine->inside.uc_stack =
        (stack_t){.ss_sp = coroutine->mapping + GUARD_SIZE, .ss_size = STACK_SIZE};
    coroutine->inside.uc_link = &coroutine->outside;
    makecontext(&coroutine->inside, (void (*)(void))enter, 2,
                (unsigned)((uintptr_t)coroutine >> 32), (unsigned)(uintptr_t)coroutine);
}

struct coroutine *coroutine_create(void (*function)(void *context), void *context,
                                   struct error *error)
{
    char *mapping = mmap(NULL, GUARD_SIZE + STACK_SIZE, PROT_NONE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
    if (mapping == MAP_FAILED ||
        mprotect(mapping + GUARD_SIZE, STACK_SIZE, PROT_READ | PROT_WRITE) < 0) {
        error_set_errno(error, "cannot make a stack");
        if (mapping != MAP_FAILED)
            munmap(mapping, GUARD_SIZE + STACK_SIZE);
        return NULL;
    }
    struct coroutine *coroutine = allocate(1, sizeof *coroutine);
    coroutine->mapping = mapping;
    coroutine->function = function;
    coroutine->context = context;
    prepare(coroutine);
    return coroutine;
}

void coroutine_resume(struct coroutine *coroutine)
{
    if (!coroutine->returned)
        swapcontext(&coroutine->outside, &coroutine->inside);
}

void coroutine_yield(struct coroutine *coroutine)
{
    swapcontext(&coroutine->inside, &coroutine->outside);
}

bool coroutine_has_returned(const struct coroutine *coroutine)
{
    return coroutine->returned;
}

void coroutine_destroy(struct coroutine *coroutine)
{
    munmap(coroutine->mapping, GUARD_SIZE + STACK_SIZE);
    free(coroutine);
}
