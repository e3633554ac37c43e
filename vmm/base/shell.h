#pragma once

/* `text` as one word of a command that a person can paste into a shell. Allocated. */
char *shell_quote(const char *text);
