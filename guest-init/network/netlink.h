/* Builds netlink requests, and has the kernel carry them out. */
#pragma once

#include "vmm/base/error.h"
#include "vmm/base/wire.h"

/* One or more messages. Zeroed, it is empty. */
struct netlink {
    struct wire_writer bytes;
    size_t message;         /* where the last one starts */
    unsigned answers_asked; /* how many have NLM_F_ACK */
};

void netlink_clear(struct netlink *netlink);
#define scoped_netlink __attribute__((cleanup(netlink_clear)))

/* Starts a message with its family's fixed header. What is put from now on belongs to it. */
void netlink_begin(struct netlink *netlink, uint16_t type, uint16_t flags, const void *header,
                   size_t size);

void netlink_put(struct netlink *netlink, uint16_t type, const void *value, size_t size);
void netlink_put_text(struct netlink *netlink, uint16_t type, const char *text);
void netlink_put_big_endian(struct netlink *netlink, uint16_t type, uint32_t value);

/* Attributes that are put between these two go inside one of `type`. */
size_t netlink_nest(struct netlink *netlink, uint16_t type);
void netlink_end_nest(struct netlink *netlink, size_t nest);

bool netlink_send(const struct netlink *netlink, int protocol, struct error *error);
