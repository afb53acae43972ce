/* Turns an untrusted tar into files, in a process that can reach nothing else. */
#pragma once

#include "image/store.h"

struct unpack {
        int input_fd;
        bool is_layer; /* of an OCI image: it has whiteouts, and ends after `input_bytes` */
        int64_t input_bytes;
        bool only_check;       /* nothing is written */
        int64_t room_bytes;    /* of its owner's quota */
        int64_t reserve_bytes; /* to leave free on the disk */
};

struct unpacked {
        char digest[DIGEST_SIZE];  /* of the input as it came; also set after a fault in the archive */
        char diff_id[DIGEST_SIZE]; /* of a layer's tar without its compression */
        int64_t size_bytes;
        int64_t entries;
        int64_t skipped;
};

/* Makes the working folder this process's root, and leaves it only what writing files there needs. */
int unpack_confine(struct error *err);

/* Calls unpack_confine(), then unpacks the archive into the working folder. */
int unpack_archive(const struct unpack *unpack, struct unpacked *result, struct error *err);
