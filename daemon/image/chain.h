/*
 * The names under which an imported image's layers are stored. What a layer's tar turns into depends on what is below
 * it, so a name covers the tar and all the tars before it. A tar of a whole root file system is named by its own
 * digest, which no chain's name can equal: those are digests of a short text, and that is no tar.
 */
#pragma once

#include "image/store.h"

struct chain {
        char names[LIMIT_IMAGE_LAYERS][DIGEST_SIZE]; /* the lowest first */
        size_t count;
        size_t length; /* how many tars they stand for; the last layer takes all that have no room */
};

/* The layer that the next tar goes into. */
size_t chain_next_place(const struct chain *chain);

/* `diff_id` is the digest of the tar without its compression. */
void chain_add(struct chain *chain, const char *diff_id);

/* Makes it the chain of a whole root file system. */
void chain_start(struct chain *chain, const char *digest);
