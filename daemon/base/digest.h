/* SHA-256 digests as text. */
#pragma once

#include <stdbool.h>
#include <string.h>

#define DIGEST_PREFIX "sha256:"
#define DIGEST_SIZE sizeof("0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef")

static inline bool is_digest(const char *hex)
{
        return strlen(hex) == DIGEST_SIZE - 1 && strspn(hex, "0123456789abcdef") == DIGEST_SIZE - 1;
}

/* What follows the prefix, or NULL unless the text is a whole digest. */
static inline const char *digest_hex(const char *text)
{
        const size_t skip = strlen(DIGEST_PREFIX);
        return strncmp(text, DIGEST_PREFIX, skip) == 0 && is_digest(text + skip) ? text + skip : NULL;
}
