/* What a sandbox says of the loop in it. The model could have written any of it. */
#pragma once

#include "agent/episode.h"

struct report {
        struct episode *episode;
        struct buffer unread;
        size_t searched; /* bytes of `unread` that hold no NUL */
        int shown_steps;
        enum stop stop; /* as the last trajectory gave it */
        struct error error;
};

/* Shows and saves the whole records in `unread`. */
int report_take(struct report *report, struct error *err);
