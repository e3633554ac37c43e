#include "vmm/monitor/flush.h"

#include <sys/param.h>
#include <unistd.h>

#include "vmm/base/clock.h"
#include "vmm/shared/protocol/protocol.h"

static void answer_ready(void *context, uint32_t events);

static void ask(struct flush *flush, enum init_message request, int64_t deadline)
{
    const uint32_t version = INIT_VERSION;
    int stream = monitor_ask_guest(flush->monitor, request, &version, sizeof version);
    flush->answer = (struct loop_watch){stream, answer_ready, flush, 0};
    flush->at_branch = request == INIT_BRANCH_SETTLE;
    flush->step_deadline = stream < 0 ? 0 : deadline;
    if (stream >= 0)
        loop_watch(flush->loop, &flush->answer, EPOLLIN);
}

/* A guest with no branch refuses the second request, and an old one the first. */
static void end_step(struct flush *flush)
{
    loop_close_watch(flush->loop, &flush->answer);
    flush->over = flush->at_branch;
    if (!flush->over)
        ask(flush, INIT_BRANCH_SETTLE, flush->deadline);
}

/* Only the type of the answer is read. A guest that lies here spoils only its own changes. */
static void answer_ready(void *context, uint32_t events)
{
    (void)events;
    struct flush *flush = context;
    uint32_t type = 0;
    flush->branch_is_whole = read(flush->answer.fd, &type, sizeof type) == sizeof type &&
                             flush->at_branch && (type == INIT_DONE || type == INIT_CHANGED);
    end_step(flush);
}

void flush_begin(struct flush *flush, struct monitor *monitor, struct loop *loop, bool with_root,
                 int milliseconds)
{
    int64_t now = clock_milliseconds();
    *flush = (struct flush){.monitor = monitor, .loop = loop, .deadline = now + milliseconds};
    if (with_root)
        ask(flush, INIT_FLUSH_ROOT, now + milliseconds / 2);
    else
        ask(flush, INIT_BRANCH_SETTLE, flush->deadline);
}

int flush_advance(struct flush *flush)
{
    int64_t now = clock_milliseconds();
    while (!flush->over && now >= flush->step_deadline)
        end_step(flush);
    return (int)MAX(flush->step_deadline - now, 0);
}
