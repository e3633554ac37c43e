/* `try`. It is in this program because it reads branches. */
#pragma once

#include "vmm/front/arguments/invocation.h"

command_function command_try;
