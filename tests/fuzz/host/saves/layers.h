/* The half of the snapshot target that is about chains of layers. */
#pragma once

#include "vmm/base/wire.h"

/*
 * Makes layers in ./inside from `input`, and recovers, opens, maps and compacts them. Then it uses
 * them as a disk. Every block must read as a plain model says. False if they were refused.
 */
bool layers_try(struct wire_reader input);
