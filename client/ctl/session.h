/* One streamed call, tied to this program's standard descriptors, signals and terminal. */
#pragma once

#include "ctl/progress.h"
#include "lib/sbx.h"

struct session_options {
        int input_fd;  /* -1 gives the call an empty input */
        int output_fd; /* takes the place of stdout, unless 0 */

        /* Otherwise a signal cancels the call, and then takes its usual effect on this program. */
        bool forwards_signals;
        bool has_terminal;
        bool captures;             /* puts the output in the result, as `stdout`, `stderr` and `truncated` */
        struct progress *progress; /* of the input; may be NULL */
};

/* Takes `params`, and adds `stream` to them. Returns the result once all output has been delivered, or NULL. */
cJSON *session_run(struct sbx *sbx, const char *method, cJSON *params, const struct session_options *options,
                   struct error *err);
