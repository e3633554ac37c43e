/* Asking the guest to flush its disks, while the main thread's loop goes on serving front ends. */
#pragma once

#include "vmm/base/loop.h"
#include "vmm/monitor/monitor.h"

struct flush {
    struct monitor *monitor;
    struct loop *loop;
    struct loop_watch answer;
    int64_t deadline;      /* of the whole, by clock_milliseconds */
    int64_t step_deadline; /* of the request that is out */
    bool at_branch;        /* that is the last one */
    bool over;
    bool branch_is_whole;
};

/* The root disk goes first, if at all, and may take half of the time. */
void flush_begin(struct flush *flush, struct monitor *monitor, struct loop *loop, bool with_root,
                 int milliseconds);

/* Gives up on an answer that is late. Returns how long the loop may wait, unless it is `over`. */
int flush_advance(struct flush *flush);
