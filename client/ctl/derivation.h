/* A recipe with a `from:` line, which adds to another image. */
#pragma once

#include "ctl/invocation.h"

struct derivation {
        const char *path;
        struct buffer text; /* owns the strings below */
        const char *from;   /* NULL if this is a recipe of the other kind, for build-image */
        bool keeps_lists;
        cJSON *packages;
        cJSON *pip;
        cJSON *commands; /* [{line, command}] */
        cJSON *env;
        const char *workdir;
        struct buffer settings; /* for wire/image_settings.h */
};

#define AUTO_DERIVATION CLEANUP(derivation_free)

int derivation_read(struct derivation *recipe, const char *path, struct error *err);
void derivation_free(struct derivation *recipe);

/* Follows it in a sandbox, and commits that. Returns the exit status. */
int derivation_build(struct invocation *invocation, const struct derivation *recipe, const char *name,
                     struct error *err);
