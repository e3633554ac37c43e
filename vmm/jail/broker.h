/*
 * Connections that the warden makes for the jailed process. A request is one packet with a path,
 * and its answer is an empty one, with a descriptor if the path is listed and something listens
 * there.
 */
#pragma once

/* Until the other end of `channel` is closed. `sockets` ends with a NULL, or is NULL. */
void jail_broker_serve(int channel, const char *const *sockets);

/* A non-blocking stream, or -1. */
int jail_broker_request(int channel, const char *path);
