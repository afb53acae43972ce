/*
 * A request that names its sandbox "." follows the create before it, so a client need not wait for the id. Any other
 * request in between, even one that cannot be read, breaks the link: "." never reaches an older sandbox by mistake.
 */
#pragma once

#include <sys/queue.h>

#include "base/json.h"
#include "base/random.h"
#include "server/timer.h"

struct call;
struct connection;

/* Of one connection. */
struct followers {
        struct call *leader;          /* the create, while it is in flight */
        char sandbox[RANDOM_ID_SIZE]; /* what it made */
        TAILQ_HEAD(, call) waiting;   /* oldest first */
        struct timer due;
};

/* For each request of a client, before it runs. NULL stands for one that could not be read. */
void followers_note_request(struct connection *connection, struct call *call);

/* For each call that ends, before its audit record. `result` is NULL if it failed. */
void followers_note_end(struct call *call, const cJSON *result);

/* Puts the id in place of a ".". Returns 1 if the call must wait for that, after which call_run() follows. */
int follower_resolve(struct call *call, struct error *err);
