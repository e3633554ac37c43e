/* Why a program that is there could not be executed for want of a file. */
#pragma once

#include "vmm/base/error.h"

/* False, leaving `error` alone, if `program` is simply missing. It is looked up as execvp would. */
bool absence_explain(const char *program, struct error *error);
