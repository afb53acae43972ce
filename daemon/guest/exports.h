/* The output of `declare -px` and `declare -f`, which a shell sends after each status and its replacement reads back.
 */
#pragma once

#include "base/buffer.h"
#include "guest/loop.h"

struct exports {
        unsigned number; /* of the shell */
        int fifo_fd;     /* while it is not watched */
        struct watch fifo;
        struct timer timer;
        bool due;                                 /* a status has come, and its list has not */
        void (*settled)(struct exports *exports); /* called when that ends */

        struct buffer incoming;
        int overflow_fd; /* takes a big list while it arrives */
        size_t overflow_size;

        bool known;
        bool in_file; /* rather than in `kept`, being big */
        struct buffer kept;
};

void exports_init(struct exports *exports, unsigned number);

/* Makes the FIFO for a new shell, and puts what is known in the file `exports`. */
int exports_open(struct exports *exports);
void exports_close(struct exports *exports);

/* A status has come, so a list will. */
void exports_expect(struct exports *exports);

/* Takes what has come. False if a list is still due, which it is for a second at most. */
bool exports_collect(struct exports *exports);

/* Takes `list` as the last complete one, and puts it in the file `exports`. */
int exports_adopt(struct exports *exports, struct buffer *list);

/* Appends what is known. */
int exports_read(const struct exports *exports, struct buffer *out);

void exports_forget(struct exports *exports);
