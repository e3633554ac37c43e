#pragma once

/* Copies between two sockets, passing each half-close on, until both directions have ended. */
void relay_run(int first, int second);

/* Likewise, but a server cannot keep it going for more than a few seconds after the client's end.
 */
void relay_run_for(int client, int server);
