/*
 * The image store, in a state folder:
 *   images/NAME.json   the name's current digest and layers; replaced atomically
 *   images/NAME@UID.json   the same for a member's private image
 *   layers/NAME        an immutable tree, owned by ids 0 to 65535: named as in chain.h, or a snapshot by its id
 *   drafts/            layers being made or removed; emptied at start
 * A layer enters and leaves layers/ by one rename, so a crash never shows half of one.
 */
#pragma once

#include <limits.h>
#include <sys/types.h>

#include "base/digest.h"
#include "base/json.h"
#include "base/limit.h"

#define LAYER_ENTRY_BYTES (4 * KIB) /* what each name counts as, against a quota */
#define NO_CHARGE (-1)

/* In a snapshot's draft */
#define DRAFT_TREE "tree"
#define DRAFT_SHELL "shell"

struct store {
        char path[PATH_MAX];
        int images_fd;
        int layers_fd;
        int drafts_fd;        /* -1 in a borrowed store */
        struct store *lender; /* another daemon's store, whose images are used too; or NULL */
};

struct image {
        char name[LIMIT_NAME_BYTES + 1];
        uid_t owner; /* root's are shared */
        char digest[DIGEST_SIZE];
        char profile[LIMIT_NAME_BYTES + 1];     /* that a member committed it under, else empty */
        char layers[LIMIT_LAYERS][DIGEST_SIZE]; /* the lowest first */
        int64_t charges[LIMIT_LAYERS];          /* of each to the owner's quota, or NO_CHARGE */
        size_t layer_count;
        int64_t size_bytes;
        int64_t created;
};

int store_open(struct store *store, const char *path, const char *lender_path, struct error *err);
void store_close(struct store *store);

/* The user's own image of that name, else the shared one. */
int store_find(const struct store *store, uid_t user, const char *name, struct image *image, struct error *err);
bool is_layer_name(const char *text);
int store_layer_path(const struct store *store, const char *name, char path[PATH_MAX], struct error *err);

typedef void image_visitor(void *context, const struct image *image);

/* Visits every user's images, then the lender's shared ones. Passes over damaged records. */
int store_visit(const struct store *store, image_visitor *visit, void *context, struct error *err);

/* The result of image_list: what store_find() gives the user, by name, or with `all` everyone's images. */
cJSON *store_list(const struct store *store, uid_t user, bool all, struct error *err);
cJSON *image_to_json(const struct image *image);

/* Sets a member to the digest with its prefix. */
void json_set_digest(cJSON *object, const char *key, const char *hex);

/* Publishes the numbered folders of an import's draft, from `first` on. Those that the store has already stay behind.
 */
int store_add_layers(const struct store *store, const char *draft, const struct image *image, size_t first,
                     struct error *err);
/* Publishes the tree in a snapshot's draft as the layer of the same name. Does not wait for the disk. */
int store_add_layer(const struct store *store, const char *draft, struct error *err);

/* Names an image whose layers exist. */
int store_save(const struct store *store, const struct image *image, struct error *err);
int store_remove(const struct store *store, uid_t owner, const char *name, struct error *err);

struct layer_collector {
        bool (*in_use)(void *context, const char *name);
        void (*discard)(void *context, const char *draft);
        void *context;
};

/* Moves each layer that no image names and nothing uses to drafts/, and returns how many. A damaged record fails it. */
int store_collect(const struct store *store, const struct layer_collector *collector, struct error *err);
