/*
 * Carries the guest's outgoing connections to the host's proxy. Only the host can open a stream,
 * so the proxy parks a few here. A redirected connection waits in its listener's queue until one
 * is free, and a child then relays between the two. Nothing here enforces a rule.
 *
 * The last parked stream is never used. So however busy the proxy is, having none means that it
 * has gone, and unless another comes soon, connections are closed instead of left to wait.
 */
#pragma once

#include "guest-init/network/names.h"
#include "vmm/base/loop.h"

struct outgoing;

struct outgoing_socket {
    struct outgoing *outgoing;
    struct loop_watch watch;
};

struct outgoing {
    struct loop *loop;
    bool open;
    bool redirecting;
    bool abandoned;            /* open, but no proxy has come in time */
    struct loop_watch absence; /* a timer, which runs while no stream is parked */
    struct names names;
    struct outgoing_socket resolvers[2]; /* on loopback, and on the interface for containers */
    struct outgoing_socket listeners[2]; /* IPv4 and IPv6 */
    struct outgoing_socket parked[2 * INIT_PARKED_STREAMS]; /* some may be a former proxy's */
};

/* At boot. The network starts closed. */
bool outgoing_prepare(struct outgoing *outgoing, struct loop *loop, struct error *error);

/* Opening, even of an open network, promises a proxy. */
bool outgoing_set_open(struct outgoing *outgoing, bool open, struct error *error);

/* Keeps a duplicate of `stream`. */
bool outgoing_park(struct outgoing *outgoing, int stream, struct error *error);
