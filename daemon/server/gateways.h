/*
 * A sandbox's gateways: its profile's, and those of its create. One of the create's that has a `url` is the caller's
 * own; one without only lowers the cap of the profile's gateway of that name.
 */
#pragma once

#include "policy/hosts.h"
#include "server/sandbox.h"

/* Fails if the profile promises a gateway that cannot work, or does not let `owner` have those `requested`. */
int gateways_check(const struct profile *profile, const cJSON *requested, uid_t owner, struct error *err);

bool gateways_exist(const struct sandbox *sandbox);

/* By the profile as it is now. NULL if there is none. */
const cJSON *gateways_find(const struct sandbox *sandbox, const char *name);

/* Whether a member chose where it leads; if so, that must be in gateways_lists_of(). */
bool gateways_is_restricted(const struct sandbox *sandbox, const cJSON *gateway);
struct host_lists gateways_lists_of(const struct sandbox *sandbox);

/* Appends the secret, if it has one. */
int gateways_read_secret(const cJSON *gateway, struct buffer *secret, struct error *err);

/* Counts a request, or fails at the cap. */
int gateways_count(const struct sandbox *sandbox, const cJSON *gateway, struct error *err);

/* Sets the variables that name them. */
void gateways_add_variables(const struct sandbox *sandbox, cJSON *env);
