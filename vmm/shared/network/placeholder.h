/* What a guest's variable holds in place of a secret. */
#pragma once

/*
 * Allocated. It depends on the name alone, so it holds through every pause, fork, restore and
 * rotation, and tells nothing of the value. It grants nothing either: only a rule does.
 */
char *secrets_placeholder(const char *variable);
