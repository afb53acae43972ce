#include "server/streams.h"

#include <string.h>
#include <sys/socket.h>

#include "base/base64.h"

enum {
        INPUT,
        OUTPUT
};

/* Reads of what is left in a socket whose writer has finished; an honest one leaves far less. */
enum {
        FINAL_READS = 64
};

/* Of a passed socket: fewer wake-ups for bulk data than the default gives. */
enum {
        SEND_BUFFER_BYTES = 1 << 20
};

static const char *const stream_names[STREAM_COUNT] = { "stdin", "stdout", "stderr" };
static const char *const inline_keys[] = { "content", "content_base64", "stdin", "stdin_base64", "code" };

struct stream {
        struct port port;
        struct streams *streams;
};

struct streams {
        struct call *call;
        bool is_inline;
        bool input_complete;
        struct call_list input_calls; /* waiting for their data to be passed on */
        struct stream members[STREAM_COUNT];
};

bool streams_own_parameter(const char *key)
{
        for (size_t i = 0; i < ARRAY_SIZE(inline_keys); i++)
                if (strcmp(key, inline_keys[i]) == 0)
                        return true;
        return strcmp(key, "stream") == 0;
}

static size_t find_inline_input(const cJSON *params, const cJSON **found)
{
        size_t count = 0;
        for (size_t i = 0; i < ARRAY_SIZE(inline_keys); i++) {
                const cJSON *content = json_get(params, inline_keys[i]);
                *found = content ? content : *found;
                count += content != NULL;
        }
        return count;
}

bool streams_have_inline_input(const cJSON *params)
{
        const cJSON *content = NULL;
        return find_inline_input(params, &content) > 0;
}

static int decode(struct buffer *out, const cJSON *base64, struct error *err)
{
        int r = base64_decode(out, base64->valuestring, strlen(base64->valuestring));
        if (r == -EINVAL)
                return error_set(err, ERR_INVALID_PARAMS, "parameter '%s' must be padded base64 without white space",
                                 base64->string);
        return r < 0 ? error_errno(err, r, "decode '%s'", base64->string) : 0;
}

static int read_inline_input(const cJSON *params, struct buffer *out, struct error *err)
{
        const cJSON *content = NULL;
        if (find_inline_input(params, &content) + (json_get(params, "stream") != NULL) > 1)
                return error_set(err, ERR_INVALID_PARAMS,
                                 "give the input in one way: as text, as base64 or by 'stream'");
        if (content && strstr(content->string, "_base64"))
                return decode(out, content, err);
        if (content)
                buffer_append_text(out, content->valuestring);
        return out->failed ? error_errno(err, ENOMEM, "copy the input") : 0;
}

static void answer_input_calls(struct streams *streams, bool still_open)
{
        for (struct call *call; (call = LIST_FIRST(&streams->input_calls));) {
                cJSON *result = cJSON_CreateObject();
                cJSON_AddBoolToObject(result, "open", still_open);
                LIST_REMOVE(call, waiter_link);
                call_reply(call, result);
        }
}

static void on_input_event(struct port *port)
{
        struct streams *streams = CONTAINER_OF(port, struct stream, port)->streams;
        if (port->out.size > 0)
                return;
        if (streams->input_complete || port->hung_up)
                port_close(port);
        answer_input_calls(streams, port_is_open(port));
}

/* As raw JSON, since base64 needs no escaping. */
static void move_as_base64(cJSON *object, const char *key, struct buffer *data)
{
        AUTO_BUFFER struct buffer text = { 0 };
        buffer_append_text(&text, "\"");
        base64_encode(&text, data->data, data->size);
        buffer_append_text(&text, "\"");
        buffer_free(data);
        cJSON_AddRawToObject(object, key, text.failed ? "null" : text.data);
}

static int pass_output_on(struct stream *stream, struct error *err)
{
        const struct streams *streams = stream->streams;
        struct buffer *data = &stream->port.in;

        if (streams->is_inline && data->size > LIMIT_INLINE_DOWNLOAD_BYTES)
                return error_set(err, ERR_LIMIT_EXCEEDED,
                                 "a result holds at most %d MiB; use 'offset' and 'length', or 'stream'",
                                 (int)(LIMIT_INLINE_DOWNLOAD_BYTES / MIB));
        if (streams->is_inline)
                return user_check_room(streams->call->user, 0, err);
        if (data->size == 0)
                return 0;

        cJSON *params = call_notice(streams->call);
        json_set_text(params, "name", stream_names[stream - streams->members]);
        move_as_base64(params, "data", data);
        connection_notify(streams->call->connection, "output", params);
        return 0;
}

static void on_output_event(struct port *port)
{
        struct stream *stream = CONTAINER_OF(port, struct stream, port);
        struct call *call = stream->streams->call;
        struct error err;

        if (pass_output_on(stream, &err) < 0) {
                call_abort(call, &err);
                return;
        }
        port->paused = !stream->streams->is_inline && connection_is_congested(call->connection);
        call->connection->streams_paused |= port->paused;
        port_flush(port);
}

void streams_resume(struct connection *connection)
{
        struct call *call;
        connection->streams_paused = false;
        LIST_FOREACH(call, &connection->calls, link) {
                for (size_t i = OUTPUT; call->streams && i < STREAM_COUNT; i++) {
                        call->streams->members[i].port.paused = false;
                        port_flush(&call->streams->members[i].port);
                }
        }
}

/* `near_fds` is indexed by stream, and `far_fds` is packed. Returns how many there are. */
static int make_sockets(unsigned channels, bool passed, int near_fds[STREAM_COUNT], int far_fds[STREAM_COUNT])
{
        int count = 0;
        for (size_t i = 0; i < STREAM_COUNT; i++) {
                if (!(channels & (1U << i)))
                        continue;
                int ends[2];
                int r = passed ? or_errno(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends))
                               : port_socket_pair(ends);
                if (r < 0) {
                        close_many(near_fds, STREAM_COUNT);
                        close_many(far_fds, count);
                        return r;
                }
                near_fds[i] = ends[0];
                far_fds[count++] = ends[1];
                if (passed)
                        setsockopt(ends[i != INPUT], SOL_SOCKET, SO_SNDBUFFORCE, &(int){ SEND_BUFFER_BYTES },
                                   sizeof(int));
        }
        return count;
}

static void pass_to_client(const struct call *call, int near_fds[STREAM_COUNT])
{
        cJSON *params = call_notice(call);
        cJSON *names = cJSON_AddArrayToObject(params, "names");
        int fds[STREAM_COUNT];
        size_t count = 0;

        for (size_t i = 0; i < STREAM_COUNT; i++) {
                if (near_fds[i] < 0)
                        continue;
                fds[count++] = near_fds[i];
                cJSON_AddItemToArray(names, cJSON_CreateString(stream_names[i]));
        }
        port_attach(&call->connection->port, fds, count);
        connection_notify(call->connection, "streams", params);
}

static void start_relay(struct streams *streams, const int near_fds[STREAM_COUNT], struct buffer *input)
{
        for (size_t i = 0; i < STREAM_COUNT; i++) {
                streams->members[i].streams = streams;
                if (near_fds[i] >= 0)
                        port_open(&streams->members[i].port, near_fds[i], &streams->call->user->buffered_bytes,
                                  i == INPUT ? on_input_event : on_output_event);
        }

        struct port *port = &streams->members[INPUT].port;
        if (!port_is_open(port))
                return;
        port->paused = true;
        port->out = TAKE_VALUE(*input, (struct buffer){ 0 });
        streams->input_complete = streams->is_inline;
        port_flush(port);
        on_input_event(port);
}

int streams_open(struct call *call, unsigned channels, int far_fds[STREAM_COUNT], struct error *err)
{
        const char *mode = json_text(call->params, "stream", NULL);
        bool passed = mode && strcmp(mode, "descriptors") == 0;
        AUTO_BUFFER struct buffer input = { 0 };

        if (channels == 0)
                return 0;
        if (mode && !call->id)
                return error_set(err, ERR_INVALID_REQUEST, "a streamed call needs an id");
        if (read_inline_input(call->params, &input, err) < 0 ||
            user_check_room(call->user, STREAM_COUNT * DESCRIPTOR_COST, err) < 0)
                return -EINVAL;

        int near_fds[STREAM_COUNT] = { -1, -1, -1 };
        AUTO_FREE struct streams *streams = calloc(1, sizeof(*streams));
        int count = streams ? make_sockets(channels, passed, near_fds, far_fds) : -ENOMEM;
        if (count < 0)
                return error_errno(err, count, "open the call's streams");
        if (passed) {
                pass_to_client(call, near_fds);
                return count;
        }
        streams->call = call;
        streams->is_inline = !mode;
        call->streams = TAKE_PTR(streams);
        start_relay(call->streams, near_fds, &input);
        return count;
}

int streams_finish(struct call *call, cJSON *result, struct error *err)
{
        for (size_t i = OUTPUT; call->streams && i < STREAM_COUNT; i++) {
                struct stream *stream = &call->streams->members[i];
                if (!port_is_open(&stream->port))
                        continue;
                for (int reads = 0; reads < FINAL_READS && port_read(&stream->port); reads++)
                        if (pass_output_on(stream, err) < 0)
                                return -EINVAL;
                if (call->streams->is_inline)
                        move_as_base64(result, "content_base64", &stream->port.in);
        }
        return 0;
}

void streams_free(struct streams *streams)
{
        if (!streams)
                return;
        for (size_t i = 0; i < STREAM_COUNT; i++)
                port_close(&streams->members[i].port);
        answer_input_calls(streams, false);
        free(streams);
}

void streams_close(struct call *call)
{
        streams_free(TAKE_PTR(call->streams));
}

int method_input(struct call *call, struct error *err)
{
        const struct call *target = call_find_started(call, err);
        if (!target)
                return -ENOENT;
        struct streams *streams = target->streams;
        if (!streams || streams->input_complete)
                return error_set(err, ERR_INVALID_PARAMS,
                                 "that call takes no input: it needs \"stream\": \"json\", and no earlier 'end'");

        struct port *port = &streams->members[INPUT].port;
        const cJSON *data = json_get(call->params, "data");
        if (data && port_is_open(port) && decode(&port->out, data, err) < 0)
                return -EINVAL;
        streams->input_complete = json_flag(call->params, "end", false);
        LIST_INSERT_HEAD(&streams->input_calls, call, waiter_link);
        port_flush(port);
        on_input_event(port);
        return 0;
}
