/* One entry point per command. `arguments[0]` is its name; the result is the exit status. */
#pragma once

int command_doctor(int count, char **arguments);
int command_emulate(int count, char **arguments);
