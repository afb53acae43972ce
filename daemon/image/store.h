/*
 * The image store, in a state folder:
 *   images/NAME.json   the name's current digest and layers; replaced atomically
 *   layers/NAME        an immutable tree, owned by ids 0 to 65535: an archive by its digest, or a snapshot by its id
 *   drafts/            layers being made or removed; emptied at start
 * A layer enters and leaves layers/ by one rename, so a crash never shows half of one.
 */
#pragma once

#include <limits.h>

#include "base/json.h"
#include "base/limit.h"

#define DIGEST_PREFIX "sha256:"
#define DIGEST_SIZE sizeof("0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef")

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
        char digest[DIGEST_SIZE];               /* SHA-256 of the imported archive */
        char layers[LIMIT_LAYERS][DIGEST_SIZE]; /* the lowest first */
        size_t layer_count;
        int64_t size_bytes;
        int64_t created;
};

int store_open(struct store *store, const char *path, const char *lender_path, struct error *err);
void store_close(struct store *store);

int store_find(const struct store *store, const char *name, struct image *image, struct error *err);
bool is_layer_name(const char *text);
int store_layer_path(const struct store *store, const char *name, char path[PATH_MAX], struct error *err);

/* An array of image_to_json(), by name. */
cJSON *store_list(const struct store *store, struct error *err);
cJSON *image_to_json(const struct image *image);

/* Sets a member to the digest with its prefix. */
void json_set_digest(cJSON *object, const char *key, const char *hex);

/* Publishes drafts/`draft` as an image of one layer. If its layer exists already, the draft stays, for the caller to
 * remove. */
int store_commit(const struct store *store, const char *draft, struct image *image, struct error *err);
/* Publishes the tree in a snapshot's draft as the layer of the same name. Does not wait for the disk. */
int store_add_layer(const struct store *store, const char *draft, struct error *err);

/* Names an image whose layers exist. */
int store_save(const struct store *store, const struct image *image, struct error *err);
int store_remove(const struct store *store, const char *name, struct error *err);

struct layer_collector {
        bool (*in_use)(void *context, const char *name);
        void (*discard)(void *context, const char *draft);
        void *context;
};

/* Moves each layer that no image names and nothing uses to drafts/, and returns how many. */
int store_collect(const struct store *store, const struct layer_collector *collector, struct error *err);
