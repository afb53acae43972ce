/* Turns a tree into a tar whose bytes depend on nothing but the tree. */
#pragma once

#include <stdint.h>

#include "base/error.h"
#include "base/sha256.h"

struct pack {
        int output_fd;                /* a socket; the work ends once it is shut down */
        bool only_digest;             /* nothing is written to it */
        char digest[SHA256_HEX_SIZE]; /* out */
        int64_t size_bytes;           /* out */
};

/* Confines this process to the working folder for good, and packs that. */
int pack_tree(struct pack *pack, struct error *err);
