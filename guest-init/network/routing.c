#include "guest-init/network/routing.h"

#include <arpa/inet.h>
#include <net/if.h>

#include <linux/netfilter.h>
#include <linux/netfilter/nf_tables.h>
#include <linux/netfilter/nfnetlink.h>
#include <linux/rtnetlink.h>

#include "guest-init/network/netlink.h"

#define TABLE "cordon"

enum {
    LOOPBACK_INDEX = 1,
    /* Fixed, so that the rules hold for each interface that is made. Others count up from 2. */
    INTERFACE_INDEX = 1000000,
    /* After the customary -100, so that the guest's own translations come first. */
    CHAIN_PRIORITY = -90,
    CREATE = NLM_F_CREATE | NLM_F_ACK,
};

struct own_address {
    uint8_t bytes[sizeof(struct in6_addr)];
    size_t size;
};

static struct own_address own_address(int family)
{
    struct own_address address = {.size = family == AF_INET ? 4 : 16};
    inet_pton(family, family == AF_INET ? ROUTING_ADDRESS_IPV4 : ROUTING_ADDRESS_IPV6,
              address.bytes);
    return address;
}

static void put_own_address(struct netlink *request, int family, uint32_t interface)
{
    const struct own_address own = own_address(family);
    const struct ifaddrmsg address = {
        .ifa_family = family,
        .ifa_prefixlen = 8 * own.size,
        .ifa_flags = IFA_F_NODAD,
        .ifa_index = interface,
    };
    netlink_begin(request, RTM_NEWADDR, CREATE, &address, sizeof address);
    netlink_put(request, IFA_LOCAL, own.bytes, own.size);
}

static bool add_default_route(int family, struct error *error)
{
    const struct rtmsg route = {
        .rtm_family = family,
        .rtm_table = RT_TABLE_MAIN,
        .rtm_protocol = RTPROT_BOOT,
        .rtm_type = RTN_UNICAST,
    };
    scoped_netlink struct netlink request = {0};
    put_own_address(&request, family, INTERFACE_INDEX);
    netlink_begin(&request, RTM_NEWROUTE, CREATE, &route, sizeof route);
    netlink_put(&request, RTA_OIF, &(uint32_t){INTERFACE_INDEX}, sizeof(uint32_t));
    return netlink_send(&request, NETLINK_ROUTE, error);
}

bool routing_add_interface(struct error *error)
{
    const struct ifinfomsg link = {
        .ifi_index = INTERFACE_INDEX, .ifi_flags = IFF_UP, .ifi_change = IFF_UP};
    scoped_netlink struct netlink request = {0};
    netlink_begin(&request, RTM_NEWLINK, CREATE, &link, sizeof link);
    netlink_put_text(&request, IFLA_IFNAME, "cordon0");
    size_t information = netlink_nest(&request, IFLA_LINKINFO);
    netlink_put_text(&request, IFLA_INFO_KIND, "dummy");
    netlink_end_nest(&request, information);
    if (!netlink_send(&request, NETLINK_ROUTE, error) || !add_default_route(AF_INET, error))
        return failure_within(error, "cannot give the guest a default route");
    /* The guest may have turned IPv6 off, and names work without it. */
    add_default_route(AF_INET6, error);
    return true;
}

void routing_remove_interface(void)
{
    const struct ifinfomsg link = {.ifi_index = INTERFACE_INDEX};
    scoped_netlink struct netlink request = {0};
    struct error already_gone;
    /* Programs that are still connected can only hear of the end from these addresses. */
    put_own_address(&request, AF_INET, LOOPBACK_INDEX);
    put_own_address(&request, AF_INET6, LOOPBACK_INDEX);
    netlink_begin(&request, RTM_DELLINK, 0, &link, sizeof link);
    netlink_send(&request, NETLINK_ROUTE, &already_gone);
}

static void begin_object(struct netlink *batch, enum nf_tables_msg_types type)
{
    const struct nfgenmsg header = {.nfgen_family = NFPROTO_INET};
    netlink_begin(batch, NFNL_SUBSYS_NFTABLES << 8 | type, CREATE | NLM_F_APPEND, &header,
                  sizeof header);
}

struct expression {
    size_t element, data;
};

static struct expression begin_expression(struct netlink *batch, const char *name)
{
    size_t element = netlink_nest(batch, NFTA_LIST_ELEM);
    netlink_put_text(batch, NFTA_EXPR_NAME, name);
    return (struct expression){element, netlink_nest(batch, NFTA_EXPR_DATA)};
}

static void end_expression(struct netlink *batch, struct expression expression)
{
    netlink_end_nest(batch, expression.data);
    netlink_end_nest(batch, expression.element);
}

static void put_value(struct netlink *batch, uint16_t type, const void *value, size_t size)
{
    size_t nest = netlink_nest(batch, type);
    netlink_put(batch, NFTA_DATA_VALUE, value, size);
    netlink_end_nest(batch, nest);
}

/* The rule goes on only if what was just loaded is `value`. */
static void require(struct netlink *batch, const void *value, size_t size)
{
    struct expression comparison = begin_expression(batch, "cmp");
    netlink_put_big_endian(batch, NFTA_CMP_SREG, NFT_REG_1);
    netlink_put_big_endian(batch, NFTA_CMP_OP, NFT_CMP_EQ);
    put_value(batch, NFTA_CMP_DATA, value, size);
    end_expression(batch, comparison);
}

static void load_meta(struct netlink *batch, enum nft_meta_keys key)
{
    struct expression meta = begin_expression(batch, "meta");
    netlink_put_big_endian(batch, NFTA_META_KEY, key);
    netlink_put_big_endian(batch, NFTA_META_DREG, NFT_REG_1);
    end_expression(batch, meta);
}

static void load_routed_interface(struct netlink *batch)
{
    struct expression lookup = begin_expression(batch, "fib");
    netlink_put_big_endian(batch, NFTA_FIB_FLAGS, NFTA_FIB_F_DADDR);
    netlink_put_big_endian(batch, NFTA_FIB_RESULT, NFT_FIB_RESULT_OIF);
    netlink_put_big_endian(batch, NFTA_FIB_DREG, NFT_REG_1);
    end_expression(batch, lookup);
}

static void load_destination_port(struct netlink *batch)
{
    struct expression payload = begin_expression(batch, "payload");
    netlink_put_big_endian(batch, NFTA_PAYLOAD_BASE, NFT_PAYLOAD_TRANSPORT_HEADER);
    netlink_put_big_endian(batch, NFTA_PAYLOAD_OFFSET, sizeof(in_port_t));
    netlink_put_big_endian(batch, NFTA_PAYLOAD_LEN, sizeof(in_port_t));
    netlink_put_big_endian(batch, NFTA_PAYLOAD_DREG, NFT_REG_1);
    end_expression(batch, payload);
}

static void load_constant(struct netlink *batch, enum nft_registers target, const void *value,
                          size_t size)
{
    struct expression immediate = begin_expression(batch, "immediate");
    netlink_put_big_endian(batch, NFTA_IMMEDIATE_DREG, target);
    put_value(batch, NFTA_IMMEDIATE_DATA, value, size);
    end_expression(batch, immediate);
}

static const char *chain_name(enum nf_inet_hooks hook)
{
    return hook == NF_INET_LOCAL_OUT ? "output" : "prerouting";
}

/* Starts a rule for packets that would leave by the interface. Returns the nest to end. */
static size_t begin_rule(struct netlink *batch, enum nf_inet_hooks hook)
{
    begin_object(batch, NFT_MSG_NEWRULE);
    netlink_put_text(batch, NFTA_RULE_TABLE, TABLE);
    netlink_put_text(batch, NFTA_RULE_CHAIN, chain_name(hook));
    size_t rule = netlink_nest(batch, NFTA_RULE_EXPRESSIONS);
    if (hook == NF_INET_LOCAL_OUT)
        load_meta(batch, NFT_META_OIF);
    else
        load_routed_interface(batch);
    require(batch, &(uint32_t){INTERFACE_INDEX}, sizeof(uint32_t));
    return rule;
}

/* Of UDP, only what is sent to that same port. */
static void put_redirection(struct netlink *batch, enum nf_inet_hooks hook, int family,
                            uint8_t protocol, in_port_t port)
{
    const struct own_address own = own_address(family);
    size_t rule = begin_rule(batch, hook);
    load_meta(batch, NFT_META_L4PROTO);
    require(batch, &protocol, sizeof protocol);
    if (protocol == IPPROTO_UDP) {
        load_destination_port(batch);
        require(batch, &port, sizeof port);
    }
    load_constant(batch, NFT_REG_1, own.bytes, own.size);
    load_constant(batch, NFT_REG_2, &port, sizeof port);
    struct expression translation = begin_expression(batch, "nat");
    netlink_put_big_endian(batch, NFTA_NAT_TYPE, NFT_NAT_DNAT);
    netlink_put_big_endian(batch, NFTA_NAT_FAMILY, family == AF_INET ? NFPROTO_IPV4 : NFPROTO_IPV6);
    netlink_put_big_endian(batch, NFTA_NAT_REG_ADDR_MIN, NFT_REG_1);
    netlink_put_big_endian(batch, NFTA_NAT_REG_PROTO_MIN, NFT_REG_2);
    end_expression(batch, translation);
    netlink_end_nest(batch, rule);
}

/* Rather than silence, so that a client that tries QUIC falls back to TCP at once. */
static void put_refusal(struct netlink *batch, enum nf_inet_hooks hook)
{
    size_t rule = begin_rule(batch, hook);
    struct expression refusal = begin_expression(batch, "reject");
    netlink_put_big_endian(batch, NFTA_REJECT_TYPE, NFT_REJECT_ICMPX_UNREACH);
    netlink_put(batch, NFTA_REJECT_ICMP_CODE, &(uint8_t){NFT_REJECT_ICMPX_ADMIN_PROHIBITED}, 1);
    end_expression(batch, refusal);
    netlink_end_nest(batch, rule);
}

static void put_chain(struct netlink *batch, enum nf_inet_hooks hook, in_port_t ipv4_port,
                      in_port_t ipv6_port)
{
    begin_object(batch, NFT_MSG_NEWCHAIN);
    netlink_put_text(batch, NFTA_CHAIN_TABLE, TABLE);
    netlink_put_text(batch, NFTA_CHAIN_NAME, chain_name(hook));
    netlink_put_text(batch, NFTA_CHAIN_TYPE, "nat");
    size_t nest = netlink_nest(batch, NFTA_CHAIN_HOOK);
    netlink_put_big_endian(batch, NFTA_HOOK_HOOKNUM, hook);
    netlink_put_big_endian(batch, NFTA_HOOK_PRIORITY, (uint32_t)CHAIN_PRIORITY);
    netlink_end_nest(batch, nest);
    put_redirection(batch, hook, AF_INET, IPPROTO_TCP, ipv4_port);
    put_redirection(batch, hook, AF_INET6, IPPROTO_TCP, ipv6_port);
    put_redirection(batch, hook, AF_INET, IPPROTO_UDP, htons(ROUTING_DNS_PORT));
    put_refusal(batch, hook);
}

bool routing_redirect(in_port_t ipv4_port, in_port_t ipv6_port, struct error *error)
{
    const struct nfgenmsg subsystem = {.res_id = htons(NFNL_SUBSYS_NFTABLES)};
    scoped_netlink struct netlink batch = {0};
    netlink_begin(&batch, NFNL_MSG_BATCH_BEGIN, 0, &subsystem, sizeof subsystem);
    begin_object(&batch, NFT_MSG_NEWTABLE);
    netlink_put_text(&batch, NFTA_TABLE_NAME, TABLE);
    put_chain(&batch, NF_INET_LOCAL_OUT, ipv4_port, ipv6_port);
    put_chain(&batch, NF_INET_PRE_ROUTING, ipv4_port, ipv6_port);
    netlink_begin(&batch, NFNL_MSG_BATCH_END, 0, &subsystem, sizeof subsystem);
    return netlink_send(&batch, NETLINK_NETFILTER, error) ||
           failure_within(error, "cannot redirect the guest's connections");
}
