#include "image/chain.h"

#include <string.h>

#include "base/io.h"
#include "base/sha256.h"

size_t chain_next_place(const struct chain *chain)
{
        return MIN(chain->count, (size_t)LIMIT_IMAGE_LAYERS - 1);
}

void chain_add(struct chain *chain, const char *diff_id)
{
        char text[3 * DIGEST_SIZE];
        size_t place = chain_next_place(chain);

        FORMAT(text, "layer %s on %s", diff_id, chain->count > 0 ? chain->names[chain->count - 1] : "nothing");
        sha256_hex(text, strlen(text), chain->names[place]);
        chain->count = place + 1;
        chain->length++;
}

void chain_start(struct chain *chain, const char *digest)
{
        chain->count = chain->length = 1;
        FORMAT(chain->names[0], "%s", digest);
}
