/* The sandboxes that have an owner: finding them, and the methods that only look. Each user has names of their own. */
#pragma once

#include "server/sandbox.h"

/* Gives the sandbox to its owner. An unnamed one belongs to `connection`. */
int registry_claim(struct sandbox *sandbox, struct connection *connection, struct error *err);
void registry_release(struct sandbox *sandbox);

/* Moves the claim from a live sandbox to another with the same id, name and owner. */
void registry_replace(struct sandbox *old, struct sandbox *successor);

/* Fails if a live sandbox has the name. An ended one gives it up. */
int registry_free_name(struct server *server, struct user *owner, const char *name, struct error *err);

/* Moves a sandbox that is about to end from its owner's quota to their count of ended ones. */
void registry_note_end(struct sandbox *sandbox);

/* Forgets the oldest ended sandbox of this one's owner, if they have too many. May free this one. */
void registry_trim_ended(struct sandbox *sandbox);

/* The sandbox that the call's parameter `sandbox` names, if the caller may have it. */
struct sandbox *registry_find(const struct call *call, struct error *err);

struct sandbox *registry_find_by_id(const struct server *server, const char *id);

bool is_sandbox_id(const char *text);

int method_destroy(struct call *call, struct error *err);
int method_list(struct call *call, struct error *err);
int method_inspect(struct call *call, struct error *err);
int method_stats(struct call *call, struct error *err);
int method_prune(struct call *call, struct error *err);
