/* A request, from its arrival to its one reply. It outlives its connection if work is still under way for it. */
#pragma once

#include "server/connection.h"
#include "server/methods.h"

/* One of `result` and `failure` is set. */
typedef void call_done(void *context, const cJSON *result, const struct error *failure);

struct call {
        LIST_ENTRY(call) link;
        LIST_ENTRY(call) waiter_link; /* for whatever it waits in line for */
        struct server *server;
        struct connection *connection; /* NULL once the client has gone */
        struct user *user;
        const struct method *method;
        cJSON *request;
        const cJSON *id; /* NULL for a notification, which gets no reply */
        const cJSON *params;
        const char *tool; /* set by tool_call */
        bool from_inside; /* it came by the sandbox's tool channel */
        size_t request_size;
        int64_t charged;
        struct audit_entry audit;
        struct streams *streams;
        struct error *failure; /* set by call_abort(); takes the result's place */

        /* Set by a method that answers later. `cancel` asks for an early end, and may reply at once. */
        void (*cancel)(struct call *call);
        int (*proceed)(struct call *call, struct error *err); /* once it is approved, unless it is a task */
        void *context;
        struct timer timer;

        /* See follower.h. */
        int follower_count;
        struct followers *waits_among;
        TAILQ_ENTRY(call) follower_link;

        /* Of a call that the daemon makes for itself. */
        call_done *done;
        void *done_context;
};

LIST_HEAD(call_list, call);

/* Checks the request, which it takes out of `parsed`, and runs its method. */
void call_start(struct connection *connection, struct parsed *parsed, size_t size);

/* Checks the parameters and runs the method, or fails the call. */
void call_run(struct call *call);

/* Counts the call against its user's quotas, unless that has been done. */
int call_admit(struct call *call, struct error *err);

/* A call with no client. Takes `params`. Returns NULL without memory. */
struct call *call_new_own(struct server *server, struct user *user, const char *method, cJSON *params);

/* Makes a call in the name of `outer`'s client, who is not told of it. Takes `params`. `done` may run at once. */
void call_start_inner(const struct call *outer, const char *method, cJSON *params, call_done *done, void *context);

/* These end the call, and free it. call_reply() takes `result`, NULL being an empty one, and returns 0. */
int call_reply(struct call *call, cJSON *result);
void call_fail(struct call *call, const struct error *err);

/* Closes the call's streams and cancels it. It fails with `err` when its work has stopped. */
void call_abort(struct call *call, const struct error *err);

/* Parts the call from its connection, after telling the client `reason` if there is one, and cancels it. */
void call_orphan(struct call *call, const struct error *reason);

/* Charges the caller for memory that the call will need. */
int call_reserve(struct call *call, int64_t bytes, struct error *err);

/* The call in flight on the same connection that the parameter `call` names. */
struct call *call_find_target(const struct call *call, struct error *err);

/* The same, unless it is waiting for a create. */
struct call *call_find_started(const struct call *call, struct error *err);

void call_print_id(struct buffer *out, const cJSON *id);

/* Starts the parameters of a notification about the call. */
cJSON *call_notice(const struct call *call);

int method_cancel(struct call *call, struct error *err);
