/* What a sandbox is told about its network: settings when it starts, and refusals as they happen. */
#pragma once

#include "policy/hosts.h"
#include "server/sandbox.h"

/* Its profile's `network` object as it is now, or NULL; and what that lets it reach through the proxy. */
const cJSON *network_of(const struct sandbox *sandbox);
struct host_lists network_lists_of(const struct sandbox *sandbox);

/* Sends a starting sandbox's init the variables and files that make programs find the way. */
void network_configure(struct sandbox *sandbox);

/* Many programs hide why a proxy refused, so the `text` of the next command's result says it too. */
void network_note_refusal(struct sandbox *sandbox, const char *message);
void network_report_refusals(struct sandbox *sandbox, cJSON *result);

/* Adds the mirrors' hosts to a copy of the profile's JSON. */
void network_show_mirrors(const struct server *server, const struct profile *profile, cJSON *shown);

/* Appends the field `omitted` for each file of network_configure() that a snapshot must leave out. */
void network_list_files(const struct sandbox *sandbox, struct buffer *out);
