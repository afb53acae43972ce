/* The files of an OCI layout or of what `docker save` writes: in a folder, or in an archive. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/buffer.h"
#include "base/error.h"

struct source {
        int fd;
        bool is_folder;
        int spool_fd;       /* takes the members of an archive that cannot be read in place; or a negative errno */
        void *members;      /* a search tree */
        struct buffer head; /* what has been read of a root file system's tar */
};

/* A range of a descriptor, which stays open. */
struct blob {
        int fd;
        int64_t offset;
        int64_t size;
};

/* Returns 1 for an image, or 0 for anything else: its bytes are then `head`, and what is left to read of `fd`. */
int source_scan(struct source *source, struct error *err);

bool source_has(const struct source *source, const char *name);
int source_find(const struct source *source, const char *name, struct blob *blob, struct error *err);
