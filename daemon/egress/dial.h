/* The way out. A name is looked up only once sbxd allows it, and only addresses that sbxd has seen are dialled. */
#pragma once

#include "egress/stream.h"
#include "egress/upstream.h"

struct route {
        struct endpoint target;
        enum {
                ROUTE_HTTP,
                ROUTE_HTTPS,
                ROUTE_TUNNEL,
        } kind;
        bool is_gateway;    /* sbxd has agreed already */
        bool is_restricted; /* a gateway that a member chose, whose host and addresses are checked all the same */
};

/* The first step of dial(), which is also due for each further request on an open connection. */
int dial_check_host(const struct session *session, const struct route *route, struct error *err);
bool route_is_checked(const struct route *route);

/* For a target that failed to parse: has sbxd record the attempt, if it names a host and a port. Returns -EINVAL. */
int dial_report_malformed(const struct session *session, const struct endpoint *target);

/* Opens `origin`. A refusal is ERR_DENIED. */
int dial(struct stream *origin, const struct route *route, struct error *err);

/* The host's proxy that the route goes through, or NULL. */
const struct upstream *route_upstream(const struct route *route);
