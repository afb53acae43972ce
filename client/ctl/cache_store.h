/*
 * The caller's own cached folders. Each is one file that holds a tree as a sandbox sent it, and is only ever sent to
 * another sandbox, so the host interprets none of it. A file is replaced by a rename and read through a descriptor,
 * so runs need no lock.
 */
#pragma once

#include <limits.h>

#include "base/json.h"

struct cache_store {
        char path[PATH_MAX];
        int fd;
        int64_t max_bytes;
        double max_age_s;
};

struct cache_draft {
        const struct cache_store *store;
        char name[32];
        int fd;
};

/* Makes the folder if it is missing. `fd` must start as -1. */
int cache_store_open(struct cache_store *store, struct error *err);
void cache_store_close(struct cache_store *store);

int cache_check_key(const char *key, struct error *err);

/* [{key, size_bytes, used}], the most recently used first. */
cJSON *cache_store_list(const struct cache_store *store, struct error *err);

/* Removes what is too old, then the least recently used until the rest fits, and the drafts of runs that died. */
void cache_store_evict(const struct cache_store *store);

/* Both give -ENOENT for a key that is not there. Reading counts as a use. */
int cache_store_read(const struct cache_store *store, const char *key);
int cache_store_remove(const struct cache_store *store, const char *key);

/* A draft that is closed before it is committed leaves nothing. */
int cache_draft_open(struct cache_draft *draft, const struct cache_store *store, struct error *err);
int cache_draft_commit(struct cache_draft *draft, const char *key, struct error *err);
void cache_draft_close(struct cache_draft *draft);
