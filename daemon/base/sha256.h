/* Programs that call this link libcrypto. */
#pragma once

#include <openssl/sha.h>

#define SHA256_HEX_SIZE 65

struct sha256 {
        SHA256_CTX context;
};

void sha256_start(struct sha256 *hash);
void sha256_add(struct sha256 *hash, const void *data, size_t size);
void sha256_finish(struct sha256 *hash, char hex[SHA256_HEX_SIZE]);

/* All three in one. */
void sha256_hex(const void *data, size_t size, char hex[SHA256_HEX_SIZE]);
