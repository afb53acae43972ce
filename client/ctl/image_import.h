#pragma once

#include "ctl/invocation.h"

/* Calls image_import, and prints the result. Takes `layers`, which may be NULL. `expected_bytes` is 0 if unknown. */
int image_send(struct invocation *invocation, const char *name, int fd, cJSON *layers, int64_t expected_bytes,
               struct error *err);

/* Imports any kind of image, in a file or a folder. `path` may be "-". */
int image_import(struct invocation *invocation, const char *name, const char *path, struct error *err);

/* Prints an image as image_list describes it. */
int image_report(const struct invocation *invocation, const char *verb, const cJSON *image);

/* For work that takes minutes: finds first whatever would refuse its result. */
int image_check_name(struct invocation *invocation, const char *name, struct error *err);
