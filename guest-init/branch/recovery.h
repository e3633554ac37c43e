/*
 * When a branch is first mounted after a boot, whatever its last flush (flush.h) does not vouch for
 * is marked, so that it stays in doubt through later flushes until it is written again.
 */
#pragma once

/* The overlay must not be mounted. */
void recovery_run(int upper, int work);
