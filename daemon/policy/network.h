/* A profile's `network` object. docs/network.md describes it. */
#pragma once

#include "base/schema.h"
#include "policy/endpoint.h"

enum network_mode {
        NETWORK_NONE,
        NETWORK_PROXY,
        NETWORK_NAT,
};

extern const char *const network_modes[];
extern const struct schema network_schema[];
extern const struct schema own_gateway_item; /* of a create's `gateways` */

/* What the schemas cannot say of a gateway of either kind. Gives its parsed `url`. */
int network_check_gateway(const cJSON *gateway, struct url *url, struct error *err);

/* Whether a header can carry it. */
bool network_is_secret(const char *text);

/* What the schema cannot say, of an object with its defaults filled in. */
int network_check(const cJSON *network, struct error *err);

/* An unknown name is NETWORK_NONE. */
enum network_mode network_mode_from_name(const char *name);
