/*
 * The open connections, and the rules that keep a slow client from costing the others anything.
 *
 * A connection is either with its handler, which may take any time, or waits for its client, which
 * gets the idle time for each step: a whole request head, a piece of a body, a piece of a reply.
 * At the limit, a newcomer displaces whichever has waited longest without a handler.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct http_clients;
struct http_client;

struct http_clients *http_clients_create(void);
void http_clients_destroy(struct http_clients *clients);

void http_clients_set_limits(struct http_clients *clients, size_t limit,
                             uint64_t idle_milliseconds);

/* `socket` is borrowed until the client is removed. */
struct http_client *http_clients_add(struct http_clients *clients, int socket);
void http_clients_remove(struct http_clients *clients, struct http_client *client);

/* Cuts those whose time has run out, and tells tunnels of clients that have gone. */
void http_clients_tend(struct http_clients *clients);
void http_clients_cut_all(struct http_clients *clients);

size_t http_clients_count(struct http_clients *clients);

enum http_turn {
    HTTP_TURN_STRANGER, /* waits for its client, and no handler waits for it */
    HTTP_TURN_CLIENT,   /* waits for its client, on behalf of a handler */
    HTTP_TURN_REPLY,    /* has only a finished reply left to send */
    HTTP_TURN_HANDLER,
};

/* Starts the time afresh. */
void http_client_set_turn(struct http_client *client, enum http_turn turn);

/*
 * The socket that a relay has in place of the client's, or -1 once that is done. Under TLS it is
 * another, and libmicrohttpd does not pass the client's going on to it; so that is done here.
 */
void http_client_set_tunnel(struct http_client *client, int tunnel);

/*
 * Counts it as one of `party`'s, until it may next be displaced. False if that would give the party
 * more than one in `divisor` of all the connections that there may be.
 */
bool http_client_join(struct http_client *client, const char *party, unsigned divisor);

/* Whether it found every place taken by a request under way, and so is only to be refused. */
bool http_client_is_surplus(const struct http_client *client);
