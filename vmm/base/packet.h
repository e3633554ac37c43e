/* Messages on a SOCK_SEQPACKET pair: a type, a payload and at most one descriptor. */
#pragma once

#include "vmm/base/wire.h"

enum {
    PACKET_LIMIT = 128 << 10
};

struct packet {
    uint8_t type;
    struct wire_reader payload; /* borrows from `buffer` */
    int descriptor;             /* -1 if none came */
    struct wire_writer buffer;
};

void packet_clear(struct packet *packet);
#define scoped_packet(name)                                                                        \
    __attribute__((cleanup(packet_clear))) struct packet name = {.descriptor = -1}

/* `payload` may be NULL, and `descriptor` -1. Only a descriptor makes it call sendmsg. */
bool packet_send(int link, uint8_t type, const struct wire_writer *payload, int descriptor);

/* Waits, and replaces `packet`. False at the end, and for one that is over the limit. */
bool packet_receive(int link, struct packet *packet);
