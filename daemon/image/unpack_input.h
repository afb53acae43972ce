/* The bytes of one tar, read from a stream and decompressed, and hashed both before and after that. */
#pragma once

#include <archive.h>

#include "base/sha256.h"
#include "image/unpack.h"

struct input {
        const struct unpack *unpack;
        struct archive *decompressor;
        struct sha256 hash;
        struct sha256 tar_hash;
        int64_t size;
        int64_t tar_size;
        bool tar_ended;
        bool padded;
        char block[256 * KIB];
};

int input_init(struct input *input, const struct unpack *unpack);

/* Opens `reader` on the tar. Returns what libarchive does, and leaves any error with `reader`. */
int input_open(struct input *input, struct archive *reader);

/* Reads what follows the end marker. Returns as input_open() does. */
int input_finish_tar(struct input *input, struct archive *reader, char diff_id[DIGEST_SIZE]);

/* Reads the rest of the input. */
int input_finish(struct input *input, char digest[DIGEST_SIZE], struct error *err);
