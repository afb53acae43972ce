#pragma once

#include <stddef.h>

/* `out` takes two digits for each byte, and a NUL. */
static inline void hex_encode(const unsigned char *bytes, size_t size, char *out)
{
        for (size_t i = 0; i < size; i++) {
                *out++ = "0123456789abcdef"[bytes[i] >> 4];
                *out++ = "0123456789abcdef"[bytes[i] & 15];
        }
        *out = '\0';
}
