#include "server/connection.h"

#include <string.h>
#include <sys/socket.h>

#include "base/io.h"
#include "server/call.h"
#include "server/channel.h"
#include "server/closer.h"
#include "server/sandbox.h"
#include "server/snapshots.h"
#include "server/streams.h"

enum {
        REQUESTS_PER_TURN = 16
};
#define LONG_LINE_BYTES (64 * KIB)
#define CONGESTION_BYTES MIB

static void serve(struct connection *connection);

static int error_code(enum error_kind kind)
{
        switch (kind) {
        case ERR_PARSE:
                return -32700;
        case ERR_INVALID_REQUEST:
                return -32600;
        case ERR_METHOD_NOT_FOUND:
                return -32601;
        case ERR_INVALID_PARAMS:
                return -32602;
        case ERR_INTERNAL:
                return -32603;
        default:
                return -32000;
        }
}

static void write_reply(struct buffer *out, const cJSON *id, const char *key, cJSON *value)
{
        buffer_append_text(out, "{\"jsonrpc\":\"2.0\",\"id\":");
        if (cJSON_IsString(id) || cJSON_IsNumber(id))
                call_print_id(out, id);
        else
                buffer_append_text(out, "null");
        buffer_append_text(out, ",\"");
        buffer_append_text(out, key);
        buffer_append_text(out, "\":");
        json_print(out, value);
        buffer_append_text(out, "}\n");
        cJSON_Delete(value);
}

static cJSON *error_to_json(const struct error *err)
{
        cJSON *json = cJSON_CreateObject();
        json_set_integer(json, "code", error_code(err->kind));
        json_set_text(json, "message", err->message);
        cJSON *data = cJSON_AddObjectToObject(json, "data");
        json_set_text(data, "name", error_kind_name(err->kind));
        cJSON_AddBoolToObject(data, "retry", err->retry);
        return json;
}

static void on_next_turn(struct timer *timer)
{
        serve(CONTAINER_OF(timer, struct connection, next_turn));
}

/* Sending may have freed a client that was waiting to be read, or was the last thing that one was waiting for. */
static void flush(struct connection *connection)
{
        port_flush(&connection->port);
        if (connection->port.paused || connection->port.ended || connection->streams_paused)
                timer_start(&connection->next_turn, 0, on_next_turn);
}

void connection_send_result(struct connection *connection, const cJSON *id, cJSON *result)
{
        struct buffer *out = &connection->port.out;
        size_t before = out->size;
        struct error err;

        write_reply(out, id, "result", result ? result : cJSON_CreateObject());
        if (out->size - before > LONG_LINE_BYTES && user_check_room(connection->user, 0, &err) < 0) {
                buffer_truncate(out, before);
                error_prefix(&err, "the call was carried out, but its result was dropped");
                err.retry = false;
                write_reply(out, id, "error", error_to_json(&err));
        }
        flush(connection);
}

void connection_send_error(struct connection *connection, const cJSON *id, const struct error *err)
{
        connection->server->metrics.errors[err->kind]++;
        write_reply(&connection->port.out, id, "error", error_to_json(err));
        flush(connection);
}

void connection_refuse_request(struct connection *connection, const cJSON *id, const struct error *err)
{
        followers_note_request(connection, NULL);
        audit_note_bad_request(connection->server, connection->user, err);
        connection_send_error(connection, id, err);
}

void connection_notify(struct connection *connection, const char *method, cJSON *params)
{
        struct buffer *out = &connection->port.out;
        buffer_printf(out, "{\"jsonrpc\":\"2.0\",\"method\":\"%s\",\"params\":", method);
        json_print(out, params);
        buffer_append_text(out, "}\n");
        cJSON_Delete(params);
        flush(connection);
}

bool connection_is_congested(const struct connection *connection)
{
        const struct user *user = connection->user;
        return connection->port.out.size > (user->buffered_bytes < user->quota->buffered_bytes ? CONGESTION_BYTES : 0);
}

static void consume(struct connection *connection, size_t size)
{
        buffer_consume(&connection->port.in, size);
        connection->searched = 0;
}

static void act_on(struct connection *connection, struct parsed *parsed, size_t size)
{
        consume(connection, size + 1);
        if (parsed->request)
                call_start(connection, parsed, size);
        else
                connection_refuse_request(connection, parsed->id, &parsed->err);
        parsed_free(parsed);
}

static void on_parsed(struct parser *parser)
{
        struct connection *connection = CONTAINER_OF(parser, struct connection, parser);
        act_on(connection, &parser->parsed, parser->size);
        serve(connection);
}

/* Refuses a line that has grown too long, or too long for now, without waiting for its end. */
static bool refuse_if_too_long(struct connection *connection, size_t size)
{
        struct error err;
        if (size > LIMIT_REQUEST_BYTES)
                error_format(&err, ERR_LIMIT_EXCEEDED, "the request is longer than %d MiB; stream large files",
                             (int)(LIMIT_REQUEST_BYTES / MIB));
        else if (size <= LONG_LINE_BYTES || user_check_room(connection->user, 0, &err) == 0)
                return false;

        struct parsed start;
        parse_request(connection->port.in.data, LONG_LINE_BYTES, &start);
        connection_refuse_request(connection, start.request ? json_get(start.request, "id") : start.id, &err);
        parsed_free(&start);
        return true;
}

/* Returns false when it needs more input. */
static bool serve_line(struct connection *connection)
{
        struct buffer *in = &connection->port.in;
        if (in->size == 0)
                return false;
        const char *end = memchr(in->data + connection->searched, '\n', in->size - connection->searched);
        size_t size = connection->searched = end ? (size_t)(end - in->data) : in->size;

        if (connection->skipping || refuse_if_too_long(connection, size)) {
                connection->skipping = !end;
                consume(connection, size + 1);
                return true;
        }
        if (!end && !connection->port.ended)
                return false;

        struct parsed parsed;
        if (strspn(in->data, " \t\r") == size) {
                consume(connection, size + 1);
        } else if (size <= LONG_LINE_BYTES || parser_start(&connection->parser, in->data, size, on_parsed) < 0) {
                parse_request(in->data, size, &parsed);
                act_on(connection, &parsed, size);
        }
        return true;
}

static bool is_held_up(const struct connection *connection)
{
        return parser_is_busy(&connection->parser) || connection_is_congested(connection);
}

static void serve(struct connection *connection)
{
        struct port *port = &connection->port;
        struct error err;
        bool more = true;

        for (int i = 0; more && i < REQUESTS_PER_TURN && !is_held_up(connection); i++)
                more = (connection->pinned[0] ? channel_serve : serve_line)(connection) && port->in.size > 0;
        if (connection->streams_paused && !connection_is_congested(connection))
                streams_resume(connection);
        if (port->in.size == 0 || user_check_room(connection->user, 0, &err) < 0)
                port_claim_fds(port, NULL, port->fd_count);

        /* A client that has only stopped sending still gets its answers. */
        bool answered = LIST_EMPTY(&connection->calls) && port->out.size == 0;
        if (!more && port->ended && !parser_is_busy(&connection->parser) && (port->hung_up || answered)) {
                connection_close(connection, NULL);
                return;
        }

        port->paused = more || is_held_up(connection);
        port_flush(port);
        if (port->paused && !is_held_up(connection))
                timer_start(&connection->next_turn, 0, on_next_turn);
        else if (!connection->streams_paused || connection_is_congested(connection))
                timer_stop(&connection->next_turn);
}

static void on_port_event(struct port *port)
{
        serve(CONTAINER_OF(port, struct connection, port));
}

static int identify(int fd, struct credentials *caller)
{
        struct ucred peer;
        socklen_t size = sizeof(peer);
        if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) < 0)
                return -errno;
        *caller = (struct credentials){ .uid = peer.uid, .gid = peer.gid };

        size = 0;
        if (getsockopt(fd, SOL_SOCKET, SO_PEERGROUPS, NULL, &size) == 0)
                return 0;
        caller->groups = errno == ERANGE ? malloc(size) : NULL;
        if (!caller->groups || getsockopt(fd, SOL_SOCKET, SO_PEERGROUPS, caller->groups, &size) < 0)
                return -errno;
        caller->group_count = size / sizeof(gid_t);
        return 0;
}

static int admit(struct connection *connection, int fd, const struct credentials *known, struct error *err)
{
        struct server *server = connection->server;
        if (known)
                connection->caller = *known;
        int r = known ? 0 : identify(fd, &connection->caller);
        if (r < 0)
                return error_errno(err, r, "identify the caller");

        struct user *user = connection->user = user_get(&server->users, &server->config, connection->caller.uid);
        if (!user)
                return error_errno(err, ENOMEM, "accept the connection");
        if (server->metrics.connections >= server->config.ceiling.connections)
                return error_set(err, ERR_UNAVAILABLE,
                                 "the daemon has reached its ceiling of connections; retry later");
        return user_check(user, user->connections, user->quota->connections, "connections", err);
}

void connection_refuse(int fd, const struct error *err)
{
        AUTO_BUFFER struct buffer reply = { 0 };
        write_reply(&reply, NULL, "error", error_to_json(err));
        fdpass_send(fd, reply.data, reply.size, NULL, 0);
        closer_take_socket(fd);
}

static struct connection *open_as(struct server *server, int fd, const struct credentials *known)
{
        struct connection *connection = calloc(1, sizeof(*connection));
        struct error err;

        if (!connection) {
                closer_take_socket(fd);
                return NULL;
        }
        connection->server = server;
        TAILQ_INIT(&connection->followers.waiting);
        if (admit(connection, fd, known, &err) < 0 || !connection->user) {
                server->metrics.errors[err.kind]++;
                connection_refuse(fd, &err);
                free(connection->caller.groups);
                free(connection);
                return NULL;
        }
        connection->user->connections++;
        server->metrics.connections++;
        LIST_INSERT_HEAD(&server->connections, connection, link);
        port_open(&connection->port, fd, &connection->user->buffered_bytes, on_port_event);
        connection->port.takes_fds = !known;
        return connection;
}

void connection_open(struct server *server, int fd)
{
        open_as(server, fd, NULL);
}

struct connection *connection_open_pinned(struct server *server, int fd, uid_t owner, const char *sandbox)
{
        struct connection *connection = open_as(server, fd, &(struct credentials){ .uid = owner, .gid = (gid_t)-1 });
        if (connection)
                FORMAT(connection->pinned, "%s", sandbox);
        return connection;
}

void connection_close(struct connection *connection, const struct error *reason)
{
        parser_cancel(&connection->parser);
        channel_forget(connection);
        while (!LIST_EMPTY(&connection->calls))
                call_orphan(LIST_FIRST(&connection->calls), reason);
        while (!LIST_EMPTY(&connection->sandboxes))
                sandbox_destroy(LIST_FIRST(&connection->sandboxes), NULL);

        snapshots_drop_temporary(connection);

        connection->user->connections--;
        connection->server->metrics.connections--;
        LIST_REMOVE(connection, link);
        timer_stop(&connection->next_turn);
        timer_stop(&connection->followers.due);
        port_close(&connection->port);
        free(connection->caller.groups);
        free(connection);
}
