/*
 * Finished sandboxes, shell started, waiting for a create with the same blueprint. A pool exists while its blueprint is
 * in recent use. No sandbox ever returns to one.
 */
#pragma once

#include "server/sandbox.h"

/*
 * Returns a sandbox that is running or on its way, or NULL, and has the pool refilled. An unusual blueprint, one with
 * limits of its own, is pooled only from its second use on.
 */
struct sandbox *pool_take(struct server *server, const struct blueprint *blueprint, bool is_usual);

bool pool_has_stock(const struct server *server, const struct blueprint *blueprint);

void pools_drop(struct server *server);

/* Those of an image: one user's, or with NULL everyone's. */
void pools_drop_image(struct server *server, const char *image, const struct user *owner);
void pools_drop_layer(struct server *server, const struct layer *top);

void pool_note_ready(struct sandbox *sandbox);
void pool_note_failure(struct sandbox *sandbox);
