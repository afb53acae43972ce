/*
 * One HTTP/1 request or response, read with http-parser. Nothing is passed on as it came: the head is written anew
 * from its parts and the body is framed anew, so that the next hop cannot see a different message than this process
 * did.
 */
#pragma once

#include <http_parser.h>

#include "egress/stream.h"

struct message {
        http_parser parser;
        struct stream *from;
        bool answers_head;     /* set by the caller: a response that has no body, whatever its head says */
        struct buffer line;    /* the target of a request, or the reason of a response */
        struct buffer headers; /* name, NUL, value, NUL, and so on */
        int64_t length;        /* as the head declares it, or -1 */
        bool is_chunked;
        bool keeps_alive;

        enum {
                MESSAGE_IN_NAME,
                MESSAGE_IN_VALUE,
                MESSAGE_IN_BODY,
                MESSAGE_DONE,
        } state;
        struct buffer body; /* parsed, and not yet sent on */
        const char *hidden; /* set by the caller: a secret that is overwritten in the body */
};

#define AUTO_HTTP CLEANUP(message_free)

void message_free(struct message *message);

/* Fails with -ENODATA if the stream ends before the first byte. */
int message_read_head(struct message *message, struct stream *from, enum http_parser_type type, struct error *err);

/* The first header of that name, or NULL. */
const char *message_header(const struct message *message, const char *name);

/* Appends the headers that are meant for the far end, without the one called `except`, and then the framing. */
void message_print_headers(const struct message *message, const char *except, bool chunked, struct buffer *out);

/* Overwrites the message's hidden secret with as many asterisks. Returns how many last bytes may be its start. */
size_t message_hide(const struct message *message, struct buffer *text);

/* Reads the body to its end and passes it on as it comes. With `to` NULL, drops it. */
int message_relay_body(struct message *message, struct stream *to, bool chunked);
