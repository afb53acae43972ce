/* Moves bytes one way between two descriptors, at the pace of the slower, and can keep a clipped copy. */
#pragma once

#include "base/clip.h"
#include "base/mask.h"
#include "guest/loop.h"
#include "guest/spool.h"

#define RELAY_CHUNK 65536

struct relay {
        struct watch from;
        struct watch to; /* may be empty */
        bool capture;
        struct clip clip;
        struct spool spool;
        bool masked;
        struct mask mask;
        struct buffer pending; /* read, and not yet written */
        bool cannot_splice;
        bool at_end;    /* `from` had no writer at the last read */
        bool finishing; /* only what `from` already holds is still wanted */
        bool finished;
        size_t allowance; /* while finishing */
        void *owner;
        void (*moved)(struct relay *relay); /* after each turn of its own; may free the relay */
};

#define RELAY_NONE ((struct relay){ .from.fd = -1, .to.fd = -1 })

/* Takes both descriptors, which must be non-blocking. When `to` breaks, a relay that does not capture closes `from`. */
int relay_start(struct relay *relay, int from, int to);

/* A relay without a `to` reads nothing before this or relay_finish(). */
int relay_listen(struct relay *relay);

/* Moves what `from` holds, though a writer may go on adding to it. `finished` is set now or on a later turn. */
void relay_finish(struct relay *relay);

/* Gives up on `to`, and finishes at once. */
void relay_abandon(struct relay *relay);

void relay_close(struct relay *relay);
