/*
 * The layers that are in use, as stacks that share their lower parts. Sandboxes, pools, snapshots and private images
 * each hold a reference to their top layer. A layer is on its owner's quota until its last user has gone, and is then
 * collected unless an image names it.
 */
#pragma once

#include "server/server.h"

struct layer {
        char name[DIGEST_SIZE];
        struct layer *below;
        struct server *server;
        size_t depth; /* 1 for the lowest */
        size_t references;
        struct user *owner; /* NULL for a shared image's */
        int64_t size_bytes;
        bool unnamed; /* by any image, when last looked at */
};

#define AUTO_LAYER CLEANUP(layer_release)

/* Functions that return a layer return a new reference. */
struct layer *layer_hold(struct layer *layer);
void layer_release(struct layer **reference);

/* Puts a layer on `below`, which may be NULL. Returns NULL without memory. */
struct layer *layer_stack(struct server *server, struct layer *below, const char *name, struct user *owner,
                          int64_t size_bytes);
struct layer *layers_of_image(struct server *server, const struct image *image, struct error *err);

/* As in the state folder's records: [{layer, owner?, size_bytes?}], the lowest first. */
cJSON *layers_to_json(const struct layer *top);
struct layer *layers_from_json(struct server *server, const cJSON *list, struct error *err);

/* Appends the field `layers` for each one's path, the top first. */
int layers_write_paths(const struct layer *top, struct buffer *out, struct error *err);

/* For the collector, which asks only about layers that no image names. `context` is the server. */
bool layer_is_in_use(void *context, const char *name);
