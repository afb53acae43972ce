/* Finds one image in a source, by its manifests. */
#pragma once

#include "base/json.h"
#include "base/limit.h"
#include "image/source.h"

/* Both may be NULL. */
struct choice {
        const char *ref;
        const char *platform; /* OS/ARCHITECTURE[/VARIANT] */
};

struct plan {
        cJSON *layers; /* as image_import takes them */
        struct blob blobs[LIMIT_IMAGE_TARS];
        cJSON *config;
};

int plan_read(struct plan *plan, const struct source *source, struct choice choice, struct error *err);
