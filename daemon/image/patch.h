/* One file's part of a patch in git's format, which GNU patch reads too. */
#pragma once

#include <sys/types.h>

#include "base/buffer.h"

/* A file or a symlink, or with a `mode` of 0 nothing. `text` is UTF-8. */
struct patch_side {
        mode_t mode;
        const char *text;
};

/* Appends nothing if the format cannot tell the two sides apart. `path` is relative. */
void patch_append(struct buffer *out, const char *path, struct patch_side old, struct patch_side new);
