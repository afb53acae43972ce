/* run --cache: folders that are kept from one run to the next. Trouble with one is told, and fails no run. */
#pragma once

#include "base/limit.h"
#include "ctl/cache_store.h"
#include "ctl/invocation.h"

struct cache {
        char *key;
        char *path; /* ends in a slash, so that only a folder will do */
        bool is_unusable;
};

struct caches {
        struct cache items[LIMIT_CACHES];
        size_t count;
        struct cache_store store;
};

void caches_free(struct caches *caches);

/* Reads the flags, and touches the host's disk only if there are any. */
int caches_open(struct caches *caches, const struct invocation *invocation, struct error *err);

/* After false, the sandbox may hold part of a cache and must not be used. The next call leaves that cache out. */
bool caches_restore(struct caches *caches, const struct invocation *invocation, const char *sandbox);

void caches_save(const struct caches *caches, struct sbx *sbx, const char *sandbox);
