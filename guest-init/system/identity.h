/* What makes a restored guest a machine of its own: its clock, randomness and names. */
#pragma once

#include <stdint.h>

#include "vmm/base/error.h"
#include "vmm/base/text.h"
#include "vmm/shared/protocol/protocol.h"

/*
 * The three files are in memory and bound over /etc, as in a container, so that renaming a clone
 * writes nothing to its disk and works when that disk is full.
 */
struct identity {
    int random;
    int hostname;
    int hosts;
    int machine_id;
};

bool identity_open(struct identity *identity, struct error *error);

bool identity_reseed(const struct identity *identity, const uint8_t entropy[INIT_ENTROPY_SIZE],
                     struct error *error);
bool identity_set_hostname(const struct identity *identity, const char *hostname,
                           struct error *error);
bool identity_set_machine_id(const struct identity *identity,
                             const uint8_t machine_id[INIT_MACHINE_ID_SIZE], struct error *error);

/* `files` holds names and contents in turn. They go in /run/cordon, for anyone to read. */
bool identity_write_files(const struct text_list *files, struct error *error);

void identity_set_clock(uint64_t nanoseconds);
/* Sets it only if it is 10 ms behind, or half a second ahead. */
void identity_correct_clock(uint64_t nanoseconds);

/* After identity_open: covers /etc/NAME with a file in memory. */
bool identity_provide_file(const char *name, const char *contents, struct error *error);
