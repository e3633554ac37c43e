/*
 * What Linux says about this machine. The checks find nothing that stops a sandbox. Each returns an
 * allocated description if all is well, and otherwise NULL, with the advice in `error`.
 */
#pragma once

#include "vmm/base/error.h"

char *host_check_kvm_creation(struct error *error);
char *host_check_smt(struct error *error);
char *host_check_vulnerabilities(struct error *error);
