/*
 * How a front end drives cordon-vmm: paths and byte streams only, so that the two may be on
 * different sides of the emulated host. Messages are frames (vmm/base/frame.h).
 *
 * The monitor reads CONTROL_LAUNCH on its stdin and answers on its stdout. It exits when that
 * stream ends, unless it has been sent CONTROL_DETACH. Every other request may also be made on
 * the control socket. Each gets CONTROL_DONE, or CONTROL_FAILED with a message.
 *
 * At its deadline, and on SIGTERM, SIGHUP or SIGINT, a monitor stops by itself. It has the guest
 * flush its disks, and if it was detached it then saves the machine and leaves FILE_PAUSED, with
 * FILE_STOP_REASON beside it and the last generation still in DIRECTORY_LIVE. The monitor of a
 * `run` also has the branch flushed if its stream ends without CONTROL_QUIT.
 */
#pragma once

#include "vmm/base/error.h"
#include "vmm/base/platform.h"
#include "vmm/base/wire.h"
#include "vmm/shared/paths/share.h"

/* In a sandbox's directory, which the jailed monitor can only read, besides its generations. */
#define FILE_KERNEL "kernel"
#define FILE_IMAGE "image"
#define FILE_WORKING_SET "working-set" /* optional; see vmm/monitor/machine/working_set.h */
#define FILE_CONTROL_SOCKET "control.sock"
#define FILE_VSOCK_SOCKET "vsock.sock"
/* Its warden locks this for as long as it lives, and writes its own identifier there. */
#define FILE_MONITOR_LOCK "monitor.lock"
#define FILE_JAIL "jail"       /* the report of its jail */
#define FILE_VERDICT "verdict" /* why it ended, as seen from outside the jail */

/* What it writes, with its new generations. Front ends distrust it all: see sandbox/live.h. */
#define DIRECTORY_LIVE "live"
/*
 * Locked until the monitor and its warden are both gone. While the guest waits for room on the
 * host's disk, its size is the errno. It is all holes, so that takes no room.
 */
#define FILE_RUNNING "live/running"
#define FILE_LOG "live/log"
#define FILE_OLDER_LOG "live/log.1"
#define FILE_STOP_REASON "live/stopped" /* why the guest ended, if it was not asked to */
#define FILE_PAUSED "live/paused"       /* the newest saved machine is its whole present state */
#define FILE_RESUMING "live/resuming"   /* as good as FILE_PAUSED; CONTROL_DETACH removes it */
/* There from the start of a guest with a branch, until it is stopped with that flushed. */
#define FILE_UNSETTLED "live/unsettled"

enum {
    /* After a signal, a monitor that is still saving is killed. The flushed disks remain. */
    CONTROL_STOP_SECONDS = 60
};

/* A monitor outlives upgrades of the front end, so these numbers never change. */
enum control_message {
    CONTROL_DONE = 1,
    CONTROL_FAILED = 2,
    CONTROL_LAUNCH = 3,
    CONTROL_DETACH = 4,
    /* This and CONTROL_PAUSE may hold a u8: whether the guest has just flushed its branch. */
    CONTROL_QUIT = 5,
    /* Ends a generation. The reply has its number (u32) and the guest's pause in ns (u64). */
    CONTROL_SAVE = 6,
    /* Likewise, but the guest stays stopped until CONTROL_PAUSE, or until the caller leaves. */
    CONTROL_SAVE_AND_HOLD = 7,
    /* After CONTROL_SAVE_AND_HOLD: creates FILE_PAUSED and exits. */
    CONTROL_PAUSE = 8,
    /* The disks' layers were moved or compacted. The reply has the guest's pause (u64). */
    CONTROL_RELOAD_DISKS = 9,
    /* The reply lists the pages dirtied since the last save (vmm/monitor/machine/working_set.h). */
    CONTROL_LIST_DIRTY_PAGES = 10,
    /* u64 deadline, in place of the launch's. Refused once it has begun to stop. */
    CONTROL_SET_DEADLINE = 11,
    /*
     * After CONTROL_SAVE_AND_HOLD, with that generation moved out of DIRECTORY_LIVE: closes the
     * sandbox's files. The guest never runs again, and the stream is now as a launch's.
     */
    CONTROL_VACATE = 12,
    /* After that: restores the machine that is now in the directory, or else exits. */
    CONTROL_REFILL = 13,
    /* The reply has a u8: whether it can be refilled. An older monitor answers by refusing. */
    CONTROL_PING = 15,
    /* Instead of a launch: builds a jail, replies with its report (vmm/shared/control/report.h),
     * exits. */
    CONTROL_SURVEY = 16,
    /* Instead of a launch: checks KVM thoroughly, replies, exits. */
    CONTROL_TRY_KVM = 17,
    /* Makes the next save larger, and quicker to restore (vmm/monitor/saving/gathering.h). */
    CONTROL_GATHER = 24,
};

/* Which of a restored guest's pages are copied before it runs, instead of when it writes to them.
 */
enum launch_copies {
    LAUNCH_COPIES_NOTHING,
    LAUNCH_COPIES_WORKING_SET, /* those that FILE_WORKING_SET lists as written */
    LAUNCH_COPIES_EVERYTHING,  /* so that those which are only read count as dirty too */
};

struct launch {
    const char *directory;
    /* To boot FILE_KERNEL with. If empty, the newest saved machine is restored instead. */
    const char *initramfs;
    uint64_t memory_size;
    uint32_t vcpu_count;
    enum cpu_baseline cpu_baseline;
    bool durable;                /* whether the guest's flushes reach the host's device */
    int64_t deadline;            /* when to stop the guest, in seconds since the epoch; 0: never */
    uint32_t required_layers;    /* of the jail */
    uint32_t flush_milliseconds; /* that a guest gets to flush its disks before it is stopped */
    /* Apart, because a server that has only a branch's base can spare the guest every open. */
    struct fs_server_config live_files;
    struct fs_server_config base_files;
    enum launch_copies copies;
    struct wire_reader copied_pages; /* more to copy: a reply to CONTROL_LIST_DIRTY_PAGES */
    bool is_rarely_saved;            /* its memory is then faster, and its first save larger */
};

void control_encode_launch(const struct launch *launch, struct wire_writer *payload);

/* `launch` borrows from the payload, and from allocations that last as long as the process. */
bool control_decode_launch(struct wire_reader *payload, struct launch *launch, struct error *error);

/* Sends a request and waits for its answer. `reply` may be NULL. */
bool control_call(int stream, enum control_message request, const struct wire_writer *payload,
                  struct wire_writer *reply, struct error *error);
