/*
 * One client. It gets a bounded share of each turn of the loop, and is not read while it leaves its replies unread, so
 * a slow, silent or flooding client delays only itself.
 */
#pragma once

#include "base/random.h"
#include "server/follower.h"
#include "server/parser.h"
#include "server/server.h"

struct connection {
        LIST_ENTRY(connection) link;
        struct server *server;
        struct user *user;
        struct credentials caller;
        struct port port;
        struct parser parser;
        struct timer next_turn;
        size_t searched; /* bytes of the input that hold no line feed */
        bool skipping;   /* the rest of a refused line */
        bool streams_paused;
        char pinned[RANDOM_ID_SIZE]; /* the sandbox that it comes from, if any */
        struct channel *channel;     /* by which it came, while that sandbox lasts */
        struct followers followers;
        LIST_HEAD(, call) calls;
        LIST_HEAD(, sandbox) sandboxes; /* the unnamed ones, which end with it */
};

/* Both take the descriptor. */
void connection_open(struct server *server, int fd);
void connection_refuse(int fd, const struct error *err);

/* For a peer in a sandbox; see channel.c. Takes the descriptor. Returns NULL if the owner may have no more. */
struct connection *connection_open_pinned(struct server *server, int fd, uid_t owner, const char *sandbox);

/* Cancels its calls and ends its unnamed sandboxes. With a reason, the calls are told it first. */
void connection_close(struct connection *connection, const struct error *reason);

/* These take `result` and `params`. */
void connection_send_result(struct connection *connection, const cJSON *id, cJSON *result);
void connection_send_error(struct connection *connection, const cJSON *id, const struct error *err);
void connection_notify(struct connection *connection, const char *method, cJSON *params);

/* Answers and records a request that cannot become a call. */
void connection_refuse_request(struct connection *connection, const cJSON *id, const struct error *err);

bool connection_is_congested(const struct connection *connection);
