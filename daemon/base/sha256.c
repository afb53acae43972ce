/* The plain interface allocates nothing and loads no provider, so it cannot fail. */
#define OPENSSL_API_COMPAT 10101

#include "base/sha256.h"

#include "base/hex.h"

void sha256_start(struct sha256 *hash)
{
        SHA256_Init(&hash->context);
}

void sha256_add(struct sha256 *hash, const void *data, size_t size)
{
        SHA256_Update(&hash->context, data, size);
}

void sha256_finish(struct sha256 *hash, char hex[SHA256_HEX_SIZE])
{
        unsigned char digest[SHA256_DIGEST_LENGTH];
        SHA256_Final(digest, &hash->context);
        hex_encode(digest, sizeof(digest), hex);
}

void sha256_hex(const void *data, size_t size, char hex[SHA256_HEX_SIZE])
{
        struct sha256 hash;
        sha256_start(&hash);
        sha256_add(&hash, data, size);
        sha256_finish(&hash, hex);
}
