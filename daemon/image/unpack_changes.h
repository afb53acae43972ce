/*
 * What a layer of an OCI image does to those below it. The unpacker's root is an overlay of them, so it only removes
 * files, and the kernel writes the whiteouts: no archive chooses one of overlayfs's marks.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>

#include "base/error.h"

struct changes {
        void *names; /* a search tree of the paths that this layer has written, and of their folders */
        int64_t name_bytes;
        void *files; /* another, of the inodes whose data is in this layer */
};

/* Applies a whiteout and returns 1, or makes way for an ordinary entry and returns 0. */
int changes_apply(struct changes *changes, const char *name, bool is_folder, struct error *err);

/* Notes a file that has just been written or linked. By its inode, since a name can come to mean a lower file. */
int changes_add_file(struct changes *changes, const char *name, struct error *err);
bool changes_have_file(const struct changes *changes, const struct stat *status);
