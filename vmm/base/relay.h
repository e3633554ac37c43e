#pragma once

/* Copies between two sockets, passing each half-close on, until both directions have ended. */
void relay_run(int first, int second);
