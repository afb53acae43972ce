/*
 * JSON-RPC over a transport. Requests are queued and replies are read whenever the caller comes by, so neither side
 * ever waits for the other to read. Whoever waits for one call sets the messages of other calls aside, in order.
 * A failure of the connection is final, and is reported only after every message that came before it.
 */
#include "lib/sbx.h"

#include <inttypes.h>
#include <poll.h>
#include <string.h>

#include "base/limit.h"
#include "lib/transport.h"

struct held {
        TAILQ_ENTRY(held) link;
        struct sbx_message message;
};

struct sbx {
        struct transport transport;
        TAILQ_HEAD(, held) held;
        int64_t last_call;
        bool failed;
        struct error failure;
};

static const char *const stream_names[SBX_STREAM_COUNT] = { "stdin", "stdout", "stderr" };

const char *sbx_socket_path(const char *path)
{
        if (!path)
                path = getenv("SBX_SOCKET");
        return path && *path ? path : SBX_DEFAULT_SOCKET;
}

struct sbx *sbx_connect(const char *path, struct error *err)
{
        AUTO_SBX struct sbx *sbx = calloc(1, sizeof(*sbx));
        if (!sbx) {
                error_format_errno(err, ENOMEM, "connect to the daemon");
                return NULL;
        }
        TAILQ_INIT(&sbx->held);
        return transport_connect(&sbx->transport, sbx_socket_path(path), err) < 0 ? NULL : TAKE_PTR(sbx);
}

void sbx_close(struct sbx *sbx)
{
        if (!sbx)
                return;
        for (struct held *held = TAILQ_FIRST(&sbx->held); held;) {
                sbx_message_free(&held->message);
                free(TAKE_VALUE(held, TAILQ_NEXT(held, link)));
        }
        transport_close(&sbx->transport);
        free(sbx);
}

cJSON *sbx_params(const char *sandbox)
{
        cJSON *params = cJSON_CreateObject();
        json_set_text(params, "sandbox", sandbox);
        return params;
}

void sbx_message_free(struct sbx_message *message)
{
        cJSON_Delete(message->body);
        if (message->kind == SBX_STREAMS)
                close_many(message->streams, SBX_STREAM_COUNT);
        *message = (struct sbx_message){ 0 };
}

int sbx_fd(const struct sbx *sbx)
{
        return sbx->transport.fd;
}

short sbx_events(const struct sbx *sbx)
{
        return TAILQ_EMPTY(&sbx->transport.outgoing) ? POLLIN : POLLIN | POLLOUT;
}

static int fail_connection(struct sbx *sbx, int code)
{
        if (code == -ECONNRESET)
                error_format(&sbx->failure, ERR_UNAVAILABLE, "the daemon closed the connection; its log may say why");
        else
                error_format_errno(&sbx->failure, -code, "talk to the daemon");
        sbx->failed = true;
        return -ECONNRESET;
}

static int report_failure(const struct sbx *sbx, struct error *err)
{
        *err = sbx->failure;
        return -ECONNRESET;
}

int64_t sbx_send_fds(struct sbx *sbx, const char *method, cJSON *params, const int *fds, size_t fd_count,
                     struct error *err)
{
        AUTO_JSON cJSON *owned = params ? params : cJSON_CreateObject();
        AUTO_JSON cJSON *name = cJSON_CreateStringReference(method);
        AUTO_BUFFER struct buffer line = { 0 };

        if (sbx->failed)
                return report_failure(sbx, err);

        /* The id comes first, so that the daemon can name it even if it refuses the rest. */
        buffer_append_text(&line, "{\"jsonrpc\":\"2.0\",\"id\":");
        buffer_append_integer(&line, sbx->last_call + 1);
        buffer_append_text(&line, ",\"method\":");
        json_print(&line, name);
        buffer_append_text(&line, ",\"params\":");
        json_print(&line, owned);
        buffer_append_text(&line, "}\n");
        if (line.size > LIMIT_REQUEST_BYTES)
                return error_set(err, ERR_LIMIT_EXCEEDED, "the %s request has %zu bytes, and the limit is %" PRId64,
                                 method, line.size, LIMIT_REQUEST_BYTES);

        int r = transport_queue(&sbx->transport, &line, fds, fd_count);
        if (r < 0)
                return error_errno(err, r, "send the %s request", method);
        r = transport_flush(&sbx->transport);
        if (r < 0) {
                fail_connection(sbx, r);
                return report_failure(sbx, err);
        }
        return ++sbx->last_call;
}

int64_t sbx_send(struct sbx *sbx, const char *method, cJSON *params, struct error *err)
{
        return sbx_send_fds(sbx, method, params, NULL, 0, err);
}

static void decode_error(const cJSON *error, struct error *err)
{
        const cJSON *data = json_get(error, "data");
        error_format(err, error_kind_from_name(json_text(data, "name", NULL)), "%s",
                     json_text(error, "message", "the daemon gave no reason"));
        err->retry = json_flag(data, "retry", false);
}

static int decode_streams(struct sbx *sbx, const cJSON *params, struct sbx_message *message)
{
        const cJSON *name;

        message->kind = SBX_STREAMS;
        for (size_t i = 0; i < SBX_STREAM_COUNT; i++)
                message->streams[i] = -1;
        cJSON_ArrayForEach(name, json_get(params, "names")) {
                AUTO_CLOSE int fd = transport_take_fd(&sbx->transport);
                if (fd < 0 || !cJSON_IsString(name))
                        return fail_connection(sbx, -EPROTO);
                for (size_t i = 0; i < SBX_STREAM_COUNT; i++)
                        if (message->streams[i] < 0 && strcmp(name->valuestring, stream_names[i]) == 0)
                                message->streams[i] = TAKE_FD(fd);
        }
        return 0;
}

static int decode_message(struct sbx *sbx, cJSON **json, struct sbx_message *message)
{
        const char *method = json_text(*json, "method", NULL);
        const cJSON *params = json_get(*json, "params");
        const cJSON *error = json_get(*json, "error");

        message->call = method ? json_integer(params, "call", 0) : json_integer(*json, "id", 0);
        if (method && strcmp(method, "streams") == 0)
                return decode_streams(sbx, params, message);
        if (method) {
                message->kind = SBX_NOTIFICATION;
                message->body = TAKE_PTR(*json);
                return 0;
        }
        if (error && message->call == 0) {
                /* It belongs to no call, so some call may never be answered. */
                decode_error(error, &sbx->failure);
                sbx->failed = true;
                return -ECONNRESET;
        }
        if (error) {
                message->kind = SBX_ERROR;
                decode_error(error, &message->error);
                return 0;
        }
        message->kind = SBX_RESULT;
        message->body = cJSON_IsObject(*json) ? cJSON_DetachItemFromObjectCaseSensitive(*json, "result") : NULL;
        return message->body ? 0 : fail_connection(sbx, -EPROTO);
}

static int read_message(struct sbx *sbx, struct sbx_message *message)
{
        struct json_scan scan = { .max_depth = (size_t)2 * LIMIT_JSON_DEPTH, .max_values = LIMIT_REPLY_BYTES };
        struct transport *transport = &sbx->transport;

        int r = transport_flush(transport);
        ssize_t size = r < 0 ? r : transport_read_line(transport);
        if (size <= 0)
                return size < 0 ? fail_connection(sbx, (int)size) : 0;

        AUTO_JSON cJSON *json = json_parse_within(&scan, transport->in.data, size, &sbx->failure);
        buffer_consume(&transport->in, size);
        if (!json) {
                error_prefix(&sbx->failure, "cannot read the daemon's reply");
                sbx->failed = true;
                return -EPROTO;
        }
        return decode_message(sbx, &json, message) < 0 ? -EPROTO : 1;
}

static int receive_new(struct sbx *sbx, struct sbx_message *message, struct error *err)
{
        int r = sbx->failed ? -ECONNRESET : read_message(sbx, message);
        if (r >= 0)
                return r;
        sbx_message_free(message);
        return report_failure(sbx, err);
}

static int release_held(struct sbx *sbx, struct held *held, struct sbx_message *message)
{
        *message = held->message;
        TAILQ_REMOVE(&sbx->held, held, link);
        free(held);
        return 1;
}

int sbx_receive(struct sbx *sbx, struct sbx_message *message, struct error *err)
{
        *message = (struct sbx_message){ 0 };
        if (!TAILQ_EMPTY(&sbx->held))
                return release_held(sbx, TAILQ_FIRST(&sbx->held), message);
        return receive_new(sbx, message, err);
}

static int hold(struct sbx *sbx, struct sbx_message *message)
{
        struct held *held = malloc(sizeof(*held));
        if (!held) {
                sbx_message_free(message);
                return fail_connection(sbx, -ENOMEM);
        }
        held->message = TAKE_VALUE(*message, (struct sbx_message){ 0 });
        TAILQ_INSERT_TAIL(&sbx->held, held, link);
        return 0;
}

static int sleep_until_ready(struct sbx *sbx)
{
        struct pollfd watch = { sbx_fd(sbx), sbx_events(sbx) };
        return poll(&watch, 1, -1) < 0 && errno != EINTR ? fail_connection(sbx, -errno) : 0;
}

static int wait_for_message(struct sbx *sbx, int64_t call, struct sbx_message *message, struct error *err)
{
        struct held *held;
        TAILQ_FOREACH(held, &sbx->held, link)
                if (held->message.call == call)
                        return release_held(sbx, held, message);

        for (;;) {
                int r = receive_new(sbx, message, err);
                if (r < 0 || (r > 0 && message->call == call))
                        return r;
                if ((r > 0 ? hold(sbx, message) : sleep_until_ready(sbx)) < 0)
                        return report_failure(sbx, err);
        }
}

/* Waits for a message of the `wanted` kind, or for the end of the call. */
static int wait_for_kind(struct sbx *sbx, int64_t call, enum sbx_message_kind wanted, struct sbx_message *message,
                         struct error *err)
{
        for (;;) {
                int r = wait_for_message(sbx, call, message, err);
                if (r < 0)
                        return r;
                if (message->kind == wanted)
                        return 0;
                if (message->kind == SBX_RESULT)
                        return error_set(err, ERR_INTERNAL, "the daemon answered without sending the call's streams");
                if (message->kind == SBX_ERROR) {
                        *err = message->error;
                        return -EIO;
                }
                sbx_message_free(message);
        }
}

cJSON *sbx_wait(struct sbx *sbx, int64_t call, struct error *err)
{
        AUTO_MESSAGE struct sbx_message message = { 0 };
        return wait_for_kind(sbx, call, SBX_RESULT, &message, err) < 0 ? NULL : TAKE_PTR(message.body);
}

int sbx_wait_streams(struct sbx *sbx, int64_t call, int streams[SBX_STREAM_COUNT], struct error *err)
{
        AUTO_MESSAGE struct sbx_message message = { 0 };
        int r = wait_for_kind(sbx, call, SBX_STREAMS, &message, err);
        for (size_t i = 0; i < SBX_STREAM_COUNT; i++)
                streams[i] = r < 0 ? -1 : TAKE_FD(message.streams[i]);
        return r;
}

cJSON *sbx_call(struct sbx *sbx, const char *method, cJSON *params, struct error *err)
{
        int64_t call = sbx_send(sbx, method, params, err);
        return call < 0 ? NULL : sbx_wait(sbx, call, err);
}
