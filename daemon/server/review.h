/*
 * A submit that needs approval. The outputs are copied into a second sandbox, in which no workload ever runs, and
 * hashed there. The approver reads that copy, and once it is approved, downloads of the outputs are served from it.
 * Whatever the first sandbox does meanwhile changes nothing that is delivered.
 */
#pragma once

#include "server/sandbox.h"

#define REVIEWED_FOLDER GUEST_WORKDIR "/output"

int review_start(struct call *call, struct sandbox *sandbox, const cJSON *rule, struct error *err);

/* Which sandbox serves a download of the normal `path`: this one, its approved copy, or none. */
struct sandbox *review_deliverer(struct sandbox *sandbox, const char *path, struct error *err);

/* Drops the review that `sandbox` is the source or the copy of, or with NULL all. */
void reviews_drop(struct server *server, const struct sandbox *sandbox, const struct error *reason);
