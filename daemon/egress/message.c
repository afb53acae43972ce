#include "egress/message.h"

#include <inttypes.h>
#include <string.h>

#include "base/limit.h"
#include "base/pump.h"

#define TOKEN_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789!#$%&'*+-.^_`|~"

/* These speak of one hop, or are written anew. */
static const char *const own_headers[] = {
        "Connection",          "Content-Length",   "Expect", "Host",    "Keep-Alive",        "Proxy-Authenticate",
        "Proxy-Authorization", "Proxy-Connection", "TE",     "Trailer", "Transfer-Encoding", "Upgrade",
};

void message_free(struct message *message)
{
        buffer_free(&message->line);
        buffer_free(&message->headers);
        buffer_free(&message->body);
}

static int on_line(http_parser *parser, const char *data, size_t size)
{
        struct message *message = parser->data;
        buffer_append(&message->line, data, size);
        return 0;
}

/* Names and values come in pieces. Trailers are dropped. */
static int add_header_piece(struct message *message, bool is_value, const char *data, size_t size)
{
        if (message->state >= MESSAGE_IN_BODY)
                return 0;
        if (is_value != (message->state == MESSAGE_IN_VALUE))
                buffer_append(&message->headers, "", 1);
        message->state = is_value ? MESSAGE_IN_VALUE : MESSAGE_IN_NAME;
        buffer_append(&message->headers, data, size);
        return memchr(data, '\0', size) ? -1 : 0;
}

static int on_name(http_parser *parser, const char *data, size_t size)
{
        return add_header_piece(parser->data, false, data, size);
}

static int on_value(http_parser *parser, const char *data, size_t size)
{
        return add_header_piece(parser->data, true, data, size);
}

/* Returning 1 tells the parser that no body follows. */
static int on_head(http_parser *parser)
{
        struct message *message = parser->data;
        unsigned status = parser->status_code;
        bool is_bare = parser->type == HTTP_RESPONSE &&
                       (message->answers_head || status < HTTP_STATUS_OK || status == HTTP_STATUS_NO_CONTENT ||
                        status == HTTP_STATUS_NOT_MODIFIED);

        if (message->state == MESSAGE_IN_VALUE)
                buffer_append(&message->headers, "", 1);
        else if (message->headers.size > 0)
                return -1;
        if ((parser->flags & F_CONTENTLENGTH) && parser->content_length >= PUMP_ALL)
                return -1;
        parser->flags |= is_bare ? F_SKIPBODY : 0;
        message->state = MESSAGE_IN_BODY;
        message->length = parser->flags & F_CONTENTLENGTH ? (int64_t)parser->content_length : -1;
        message->is_chunked = !is_bare && (parser->flags & F_CHUNKED);
        message->keeps_alive = http_should_keep_alive(parser);
        http_parser_pause(parser, 1);
        return is_bare;
}

static int on_body(http_parser *parser, const char *data, size_t size)
{
        struct message *message = parser->data;
        buffer_append(&message->body, data, size);
        return 0;
}

static int on_end(http_parser *parser)
{
        struct message *message = parser->data;
        message->state = MESSAGE_DONE;
        http_parser_pause(parser, 1);
        return 0;
}

/* Parses what has come, after waiting for more if nothing has. The parser stops after the head and after the body. */
static int parse_some(struct message *message)
{
        static const http_parser_settings settings = {
                .on_url = on_line,
                .on_status = on_line,
                .on_header_field = on_name,
                .on_header_value = on_value,
                .on_headers_complete = on_head,
                .on_body = on_body,
                .on_message_complete = on_end,
        };
        struct buffer *in = &message->from->in;
        http_parser *parser = &message->parser;

        int size = in->size > 0 ? (int)in->size : stream_read(message->from);
        if (size < 0)
                return size;
        size_t used = http_parser_execute(parser, &settings, buffer_text(in), size);
        buffer_consume(in, MIN(used, in->size));
        if (parser->http_errno == HPE_PAUSED)
                http_parser_pause(parser, 0);
        if (message->line.failed || message->headers.failed || message->body.failed)
                return -ENOMEM;
        if (parser->http_errno != HPE_OK)
                return -EBADMSG;
        return size == 0 && message->state != MESSAGE_DONE ? -ENODATA : 0;
}

static const char *value_of(const char *name)
{
        return name + strlen(name) + 1;
}

/* The name after `name`, or with NULL the first. */
static const char *next_header(const struct message *message, const char *name)
{
        const char *first = buffer_text(&message->headers);
        const char *next = name ? value_of(value_of(name)) : first;
        return next < first + message->headers.size ? next : NULL;
}

const char *message_header(const struct message *message, const char *name)
{
        for (const char *other = NULL; (other = next_header(message, other));)
                if (strcasecmp(other, name) == 0)
                        return value_of(other);
        return NULL;
}

static int check_head(const struct message *message, struct error *err)
{
        const char *line = buffer_text(&message->line);
        if (strcspn(line, message->parser.type == HTTP_REQUEST ? "\r\n\t\f " : "\r\n") != message->line.size)
                return error_set(err, ERR_PARSE, "its first line is not valid HTTP");

        for (const char *name = NULL; (name = next_header(message, name));) {
                if (name[strspn(name, TOKEN_CHARACTERS)] || strpbrk(value_of(name), "\r\n"))
                        return error_set(err, ERR_PARSE, "one of its headers is not valid HTTP");
                if (strcasecmp(name, "Transfer-Encoding") == 0 && strcasecmp(value_of(name), "chunked") != 0)
                        return error_set(err, ERR_PARSE, "its Transfer-Encoding is not \"chunked\"");
        }
        return 0;
}

int message_read_head(struct message *message, struct stream *from, enum http_parser_type type, struct error *err)
{
        http_parser_init(&message->parser, type);
        message->parser.data = message;
        message->from = from;

        int r = 0;
        while (r == 0 && message->state < MESSAGE_IN_BODY)
                r = parse_some(message);
        if (r == -EBADMSG)
                return error_set(err, ERR_PARSE, "it is not valid HTTP: %s",
                                 http_errno_description(message->parser.http_errno));
        return r < 0 ? error_errno(err, r, "read it") : check_head(message, err);
}

static bool is_passed_on(const char *name, const char *except)
{
        for (size_t i = 0; i < ARRAY_SIZE(own_headers); i++)
                if (strcasecmp(name, own_headers[i]) == 0)
                        return false;
        return !except || strcasecmp(name, except) != 0;
}

void message_print_headers(const struct message *message, const char *except, bool chunked, struct buffer *out)
{
        for (const char *name = NULL; (name = next_header(message, name));)
                if (is_passed_on(name, except))
                        buffer_printf(out, "%s: %s\r\n", name, value_of(name));
        if (chunked)
                buffer_append_text(out, "Transfer-Encoding: chunked\r\n");
        else if (message->length >= 0)
                buffer_printf(out, "Content-Length: %" PRId64 "\r\n", message->length);
        buffer_append_text(out, "\r\n");
}

size_t message_hide(const struct message *message, struct buffer *text)
{
        if (!message->hidden || text->size == 0)
                return 0;
        size_t size = strlen(message->hidden);
        char *end = text->data + text->size;
        for (char *at = text->data; (at = memmem(at, end - at, message->hidden, size)); at += size)
                memset(at, '*', size);

        size_t start = MIN(size - 1, text->size);
        while (start > 0 && memcmp(end - start, message->hidden, start) != 0)
                start--;
        return start;
}

/* Leaves in the body what must wait for more. */
static int send_body(struct message *message, struct stream *to, bool chunked)
{
        AUTO_BUFFER struct buffer chunks = { 0 };
        struct buffer *body = &message->body;
        size_t held = message_hide(message, body);
        size_t size = body->size - (message->state == MESSAGE_DONE ? 0 : held);

        if (chunked && size > 0) {
                buffer_printf(&chunks, "%zx\r\n", size);
                buffer_append(&chunks, body->data, size);
                buffer_append_text(&chunks, "\r\n");
        }
        if (chunked && message->state == MESSAGE_DONE)
                buffer_append_text(&chunks, "0\r\n\r\n");
        int r = chunked ? stream_write_buffer(to, &chunks) : stream_write(to, buffer_text(body), size);
        buffer_consume(body, size);
        return r;
}

int message_relay_body(struct message *message, struct stream *to, bool chunked)
{
        struct stream *from = message->from;
        bool can_splice = to && message->length >= 0 && !from->tls && !to->tls && !message->hidden;

        while (message->state != MESSAGE_DONE) {
                int r = parse_some(message);
                if (r == 0 && to)
                        r = send_body(message, to, chunked);
                else
                        buffer_truncate(&message->body, 0);
                if (r < 0)
                        return r;
                if (can_splice && message->state != MESSAGE_DONE && from->in.size == 0) {
                        struct flow rest = { from->fd, to->fd, (int64_t)message->parser.content_length };
                        r = pump_run(&rest, 1, from->session->guard_fd, LIMIT_PROXY_IDLE_S * 1000);
                        message->state = r == 0 ? MESSAGE_DONE : message->state;
                        return r;
                }
        }
        return 0;
}
