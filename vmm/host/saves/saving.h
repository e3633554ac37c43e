/* Bringing a sandbox's directory up to date with its machine. */
#pragma once

#include "vmm/base/files.h"
#include "vmm/host/sandbox/sandbox.h"

/*
 * Gives the staged `target` the sandbox's state as of this instant. A running guest is stopped
 * only while its changes are written; a paused one already has them saved. With
 * DURABILITY_POWER the guest first flushes its disks, and the state is on the device when this
 * returns.
 */
bool saving_capture(struct sandbox *sandbox, const struct entry *target, enum durability durability,
                    uint64_t *pause_nanoseconds, struct error *error);

/* Has a running guest flush its disks, as a snapshot does. False unless both are flushed. */
bool saving_flush_disks(struct sandbox *sandbox, struct error *error);

/*
 * As saving_capture, for a checkpoint of a running one. It leaves flushing and compacting to the
 * caller, and sums nothing, so once the host has restarted this save is in doubt (unflushed.h).
 */
bool saving_capture_lightly(struct sandbox *sandbox, const struct entry *target,
                            struct error *error);

/*
 * Stops a sandbox that may never run again. Its disks are flushed, and its memory is saved if there
 * is room, but not waited for.
 */
void saving_put_away(struct sandbox *sandbox);
/*
 * Flushes and saves likewise, if its monitor can be refilled. Returns a stream to that, or -1. The
 * guest runs on if the stream is closed before CONTROL_VACATE.
 */
int saving_hold_for_refill(struct sandbox *sandbox);
/* Starts it again: with its processes, unless those were lost or the host has restarted. */
bool saving_take_out(struct sandbox *sandbox, struct error *error);

/* Refuses to copy or turn back a machine whose writes go straight to the host. */
bool saving_check_shareable(const struct specification *specification, bool share_workspace,
                            const char *action, struct error *error);

/* These two need SANDBOX_CHANGE. */
bool sandbox_pause(struct sandbox *sandbox, struct error *error);

enum resuming_way {
    /* A paused sandbox carries on. A stopped one boots again on its disks as last flushed. */
    RESUMING_ONWARD,
    /* A stopped one goes back, processes and all, to its last pause, fork or snapshot. */
    RESUMING_LAST_SAVED,
    /* A paused one boots too. It keeps its saved memory unless the boot succeeds. */
    RESUMING_COLD,
};

/* The code is ENOEXEC if its memory cannot be restored. */
bool sandbox_resume(struct sandbox *sandbox, enum resuming_way way, struct error *error);
