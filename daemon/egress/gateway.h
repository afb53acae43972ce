/* A request for /gateway/NAME/PATH goes to that gateway's URL, with a secret that the sandbox never sees. */
#pragma once

#include "egress/dial.h"

/* What becomes of a request. */
struct plan {
        struct route route;
        struct buffer path;
        struct buffer secret_name; /* of a header that replaces the sandbox's own */
        struct buffer secret_value;
        size_t prefix_size; /* of that value, before the secret itself */
};

int gateway_plan(const struct session *session, const char *path, struct plan *plan, struct error *err);
void plan_free(struct plan *plan);

/* What the response must not show the sandbox, or NULL. */
const char *plan_hidden_secret(const struct plan *plan);
