#include "egress/dial.h"

#include <ifaddrs.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <string.h>

#include "base/limit.h"
#include "egress/ask.h"
#include "egress/message.h"

enum {
        NEXT_ADDRESS_S = 3
};

struct addresses {
        struct in6_addr list[LIMIT_HOST_ADDRESSES];
        size_t count;
        uint32_t allowed; /* a mask */
        int failure;      /* of getaddrinfo */
};

static void resolve(const struct endpoint *endpoint, struct addresses *addresses)
{
        struct addrinfo *found = NULL;

        *addresses = (struct addresses){ .list = { endpoint->address }, .count = endpoint->is_address, .allowed = ~0U };
        if (endpoint->is_address)
                return;
        addresses->failure =
                getaddrinfo(endpoint->host, NULL, &(struct addrinfo){ .ai_socktype = SOCK_STREAM }, &found);
        if (addresses->failure)
                return;
        for (struct addrinfo *entry = found; entry && addresses->count < LIMIT_HOST_ADDRESSES; entry = entry->ai_next)
                addresses->count += address_from_socket(&addresses->list[addresses->count], entry->ai_addr);
        freeaddrinfo(found);
}

/* A mask of those that belong to this machine. If that cannot be told, all might. */
static uint32_t find_own(const struct addresses *addresses)
{
        struct ifaddrs *interfaces;
        struct in6_addr own;
        uint32_t mask = 0;

        if (getifaddrs(&interfaces) < 0)
                return ~0U;
        for (const struct ifaddrs *entry = interfaces; entry; entry = entry->ifa_next)
                if (entry->ifa_addr && address_from_socket(&own, entry->ifa_addr))
                        for (size_t i = 0; i < addresses->count; i++)
                                mask |= (uint32_t)IN6_ARE_ADDR_EQUAL(&own, &addresses->list[i]) << i;
        freeifaddrs(interfaces);
        return mask;
}

static void put_target(struct buffer *fields, const struct route *route)
{
        frame_put_text(fields, "host", route->target.host);
        frame_put_number(fields, "port", route->target.port);
        frame_put_number(fields, "of_gateway", route->is_gateway);
}

bool route_is_checked(const struct route *route)
{
        return !route->is_gateway || route->is_restricted;
}

int dial_check_host(const struct session *session, const struct route *route, struct error *err)
{
        AUTO_BUFFER struct buffer fields = { 0 };
        AUTO_BUFFER struct buffer answer = { 0 };
        put_target(&fields, route);
        return ask(session, EGRESS_ASK_HOST, &fields, &answer, err);
}

int dial_report_malformed(const struct session *session, const struct endpoint *target)
{
        struct error ignored;
        if (target->port != 0)
                dial_check_host(session, &(struct route){ *target }, &ignored);
        return -EINVAL;
}

/* The host's proxy makes a lookup of its own and may pick any address, so then all must be allowed. */
static int find_allowed(const struct session *session, const struct route *route, struct addresses *addresses,
                        struct error *err)
{
        AUTO_BUFFER struct buffer fields = { 0 };
        AUTO_BUFFER struct buffer answer = { 0 };

        if (dial_check_host(session, route, err) < 0)
                return -EACCES;
        resolve(&route->target, addresses);
        put_target(&fields, route);
        frame_put_bytes(&fields, "addresses", addresses->list, addresses->count * sizeof(addresses->list[0]));
        frame_put_number(&fields, "own", find_own(addresses));
        frame_put_number(&fields, "need_all", route_upstream(route) != NULL);
        if (ask(session, EGRESS_ASK_ADDRESSES, &fields, &answer, err) < 0)
                return -EACCES;
        addresses->allowed = fields_number((struct fields){ answer.data, answer.size }, "allowed", 0);
        return 0;
}

static int connect_to(struct stream *stream, const struct in6_addr *address, uint16_t port)
{
        struct sockaddr_in ipv4 = { AF_INET, htons(port), { address->s6_addr32[3] } };
        struct sockaddr_in6 ipv6 = { AF_INET6, htons(port), .sin6_addr = *address };
        bool is_ipv4 = IN6_IS_ADDR_V4MAPPED(address);
        int failure = 0;

        stream_close(stream);
        stream->fd = socket(is_ipv4 ? AF_INET : AF_INET6, SOCK_STREAM | SOCK_NONBLOCK, 0);
        if (stream->fd < 0)
                return -errno;
        setsockopt(stream->fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
        int r = or_errno(is_ipv4 ? connect(stream->fd, &ipv4, sizeof(ipv4)) : connect(stream->fd, &ipv6, sizeof(ipv6)));
        if (r == -EINPROGRESS)
                r = stream_wait(stream, POLLOUT);
        if (r == 0)
                r = or_errno(getsockopt(stream->fd, SOL_SOCKET, SO_ERROR, &failure, &(socklen_t){ sizeof(failure) }));
        return r ?: -failure;
}

static int connect_to_any(struct stream *stream, const struct addresses *addresses, uint16_t port, const char *whom,
                          struct error *err)
{
        uint32_t left = addresses->allowed & ((1U << addresses->count) - 1);
        int r = -EHOSTUNREACH;

        if (addresses->failure)
                return error_set(err, ERR_NOT_FOUND, "cannot look up %s: %s", whom, gai_strerror(addresses->failure));
        while (left && r < 0 && r != -ECANCELED) {
                const struct in6_addr *address = &addresses->list[__builtin_ctz(left)];
                left &= left - 1;
                stream->patience_s = left ? NEXT_ADDRESS_S : LIMIT_PROXY_CONNECT_S;
                r = connect_to(stream, address, port);
        }
        stream->patience_s = LIMIT_PROXY_CONNECT_S;
        return r < 0 ? error_errno(err, r, "connect to %s", whom) : 0;
}

static int open_tunnel(struct stream *stream, const struct upstream *upstream, const struct endpoint *target,
                       struct error *err)
{
        AUTO_BUFFER struct buffer request = { 0 };
        AUTO_HTTP struct message response = { .answers_head = true };

        buffer_printf(&request, "CONNECT %s HTTP/1.1\r\nHost: %s\r\n%s\r\n", target->text, target->text,
                      buffer_text(&upstream->authorization));
        if (stream_write_buffer(stream, &request) < 0 || message_read_head(&response, stream, HTTP_RESPONSE, err) < 0 ||
            message_relay_body(&response, NULL, false) < 0)
                return error_set(err, ERR_IO, "the host's own proxy gave no answer about %s", target->text);
        if (response.parser.status_code / 100 != 2)
                return error_set(err, ERR_IO, "the host's own proxy answered %u for %s", response.parser.status_code,
                                 target->text);
        return 0;
}

static int connect_upstream(struct stream *stream, const struct upstream *upstream, const struct route *route,
                            struct error *err)
{
        struct addresses addresses;
        if (upstream->fault) {
                *err = *upstream->fault;
                return -EINVAL;
        }
        resolve(&upstream->endpoint, &addresses);
        if (connect_to_any(stream, &addresses, upstream->endpoint.port, "the host's own proxy", err) < 0)
                return -EIO;
        return route->kind == ROUTE_HTTP ? 0 : open_tunnel(stream, upstream, &route->target, err);
}

const struct upstream *route_upstream(const struct route *route)
{
        return upstream_for(&route->target, route->kind != ROUTE_HTTP);
}

int dial(struct stream *origin, const struct route *route, struct error *err)
{
        const struct upstream *upstream = route_upstream(route);
        struct addresses addresses = { 0 };

        stream_close(origin);
        if (route_is_checked(route) && find_allowed(origin->session, route, &addresses, err) < 0)
                return -EACCES;
        if (!route_is_checked(route) && !upstream)
                resolve(&route->target, &addresses);

        int r = upstream ? connect_upstream(origin, upstream, route, err)
                         : connect_to_any(origin, &addresses, route->target.port, route->target.text, err);
        if (r == 0 && route->kind == ROUTE_HTTPS)
                r = stream_start_tls(origin, &route->target, err);
        if (r < 0)
                stream_close(origin);
        origin->patience_s = LIMIT_PROXY_IDLE_S;
        return r;
}
