/* The monitor process of one sandbox, and the guest in it.  */
#pragma once

#include "vmm/host/sandbox/sandbox.h"
#include "vmm/shared/control/control.h"

/* Where the monitor refused or the guest died, the code of an error is EBADMSG. */

/* Lets the monitor outlive this process. */
bool instance_detach(struct sandbox *sandbox, struct error *error);

int instance_connect_control(struct sandbox *sandbox, struct error *error);
int instance_connect_guest(struct sandbox *sandbox, struct error *error);
int instance_connect_port(struct sandbox *sandbox, uint32_t port, struct error *error); /* vsock */

/* Whether a monitor may still be writing in the directory. */
bool instance_is_alive(const struct entry *entry);

/* True if there is no monitor in the directory within the time. */
bool instance_await_exit(const struct entry *entry, int milliseconds);

/* How long a guest gets to flush its disks before it is stopped all the same. */
int instance_flush_milliseconds(const struct sandbox *sandbox);

/*
 * Ends the monitor, if there is one, by force if need be, and waits until it is gone. Nothing is
 * flushed: to keep the branch, call branch_query with `settle` first.
 */
void instance_stop(struct sandbox *sandbox);

/* Likewise for the monitor on the lifeline, if any, and without waiting. */
void instance_dismiss(struct sandbox *sandbox);

/* The monitor of an expired sandbox may still be saving it. Waits for that. */
void instance_await_expiry(const struct sandbox *sandbox);

/* Of a paused sandbox: its monitor did that by itself, for instance_stop_reason. */
bool instance_paused_itself(const struct sandbox *sandbox);

/* Of a sandbox that is not running: its guest did not get to flush its branch before it stopped. */
bool instance_has_crashed(const struct sandbox *sandbox);

/* Why a stopped sandbox stopped. Allocated and printable. */
char *instance_stop_reason(const struct sandbox *sandbox);

/* After a stream broke: if the guest has died, replaces `error` with why, and the log's tail. */
void instance_explain(const struct sandbox *sandbox, struct error *error);

/* A stream for one request to guest-init. Explains why not, if it is not running. */
int sandbox_connect(struct sandbox *sandbox, struct error *error);

/* The identifier of its monitor's warden, on the machine where that runs; 0 if there is none. */
pid_t instance_warden(const struct sandbox *sandbox);
