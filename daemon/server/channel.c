/*
 * A channel's peer becomes a connection of the sandbox's owner whose every request is written here: tool_call, on that
 * sandbox. So rules, approvals, quotas and the audit log apply as they do to a call from outside, and nothing else of
 * the daemon is in reach. There is one peer at a time; others wait in the listener's queue.
 */
#include "server/channel.h"

#include <sys/socket.h>

#include "base/clock.h"
#include "sandbox/network.h"
#include "server/closer.h"
#include "server/summary.h"
#include "wire/channel.h"

enum {
        RETRY_S = 1
};

struct channel {
        struct sandbox *sandbox;
        struct watch listener;
        struct timer retry;
        struct connection *peer;
        int64_t second; /* in which `calls` were made, of `bytes` in all */
        int calls;
        size_t bytes;
};

static void on_retry(struct timer *timer)
{
        struct error ignored;
        channel_open(CONTAINER_OF(timer, struct channel, retry)->sandbox, &ignored);
}

static void pause_listening(struct channel *channel)
{
        loop_watch(&channel->listener, 0);
        timer_start(&channel->retry, RETRY_S * USEC_PER_SEC, on_retry);
}

/* The tools run as the sandbox's root, so its other users must not have them. */
static bool is_its_root(const struct sandbox *sandbox, int fd)
{
        struct ucred peer;
        return getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){ sizeof(peer) }) == 0 &&
               peer.uid == sandbox->first_host_id;
}

static void on_knock(struct watch *watch, uint32_t events)
{
        struct channel *channel = CONTAINER_OF(watch, struct channel, listener);
        const struct sandbox *sandbox = channel->sandbox;
        int fd = accept4(watch->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

        if (fd >= 0 && is_its_root(sandbox, fd))
                channel->peer = connection_open_pinned(sandbox->server, fd, sandbox->blueprint.owner->uid, sandbox->id);
        else if (fd >= 0)
                closer_take_socket(fd);
        if (!channel->peer) {
                pause_listening(channel);
                return;
        }
        channel->peer->channel = channel;
        loop_watch(watch, 0);
}

int channel_request(struct sandbox *sandbox, struct error *err)
{
        sandbox->channel = malloc(sizeof(*sandbox->channel));
        if (!sandbox->channel)
                return error_errno(err, ENOMEM, "give the sandbox its tool channel");
        *sandbox->channel = (struct channel){ .sandbox = sandbox, .listener = { -1, on_knock } };
        return 0;
}

static int listen_within(const struct sandbox *sandbox)
{
        struct cgroup cgroup = sandbox_cgroup(sandbox);
        AUTO_CLOSE int namespace_fd = network_open_namespace(&cgroup, sandbox->first_host_id);
        return namespace_fd < 0 ? namespace_fd : network_listen_abstract(namespace_fd, CHANNEL_SOCKET);
}

int channel_open(struct sandbox *sandbox, struct error *err)
{
        struct channel *channel = sandbox->channel;
        if (!channel)
                return 0;
        if (channel->listener.fd < 0)
                channel->listener.fd = listen_within(sandbox);

        int r = channel->listener.fd < 0 ? channel->listener.fd : loop_watch(&channel->listener, POLLIN);
        if (r >= 0)
                return 0;
        /* The last daemon's socket may outlive it for a moment. */
        timer_start(&channel->retry, RETRY_S * USEC_PER_SEC, on_retry);
        return error_errno(err, r, "give the sandbox its tool channel");
}

/* A peer's connection ends by itself, with the sandbox's processes. */
void channel_close(struct sandbox *sandbox)
{
        AUTO_FREE struct channel *channel = TAKE_PTR(sandbox->channel);
        if (!channel)
                return;
        if (channel->peer)
                channel->peer->channel = NULL;
        timer_stop(&channel->retry);
        if (channel->listener.fd < 0)
                return;
        loop_watch(&channel->listener, 0);
        /* Descriptors may wait unread in the connections that it has queued. */
        closer_take_foreign(channel->listener.fd);
}

void channel_forget(struct connection *connection)
{
        struct channel *channel = TAKE_PTR(connection->channel);
        if (!channel)
                return;
        channel->peer = NULL;
        timer_start(&channel->retry, USEC_PER_SEC / LIMIT_CHANNEL_CALLS_PER_S, on_retry);
}

/* Bytes count too, since a frame is read and hashed for the audit log in the loop, however long it is. */
static bool is_too_fast(struct channel *channel, const struct frame *frame)
{
        int64_t second = now_usec() / USEC_PER_SEC;
        if (TAKE_VALUE(channel->second, second) != second) {
                channel->calls = 0;
                channel->bytes = 0;
        }
        channel->calls++;
        channel->bytes += frame->fields.size;
        return channel->calls > LIMIT_CHANNEL_CALLS_PER_S || channel->bytes > LIMIT_CHANNEL_BYTES_PER_S;
}

static void start_call(struct connection *connection, const struct frame *frame)
{
        struct parsed parsed = { .request = cJSON_CreateObject() };
        cJSON *params = json_set(parsed.request, "params", channel_read_call(frame->fields));

        json_set_text(params, "sandbox", connection->pinned);
        json_set_text(parsed.request, "jsonrpc", "2.0");
        json_set_text(parsed.request, "method", "tool_call");
        json_set_integer(parsed.request, "id", frame->header.call);
        parsed.summary = summary_of_params(params);
        call_start(connection, &parsed, frame_size(frame));
        parsed_free(&parsed);
}

static bool hang_up(struct port *port)
{
        shutdown(port->watch.fd, SHUT_RDWR);
        buffer_truncate(&port->in, 0);
        port->ended = port->hung_up = true;
        return false;
}

bool channel_serve(struct connection *connection)
{
        struct port *port = &connection->port;
        struct call *running = LIST_FIRST(&connection->calls);
        struct frame frame;
        struct error ignored;

        int r = frame_peek(&port->in, LIMIT_CHANNEL_CALL_BYTES, &frame);
        if (r == 0 && (port->in.size == 0 || user_check_room(connection->user, 0, &ignored) == 0))
                return false;
        if (r <= 0 || !connection->channel || is_too_fast(connection->channel, &frame))
                return hang_up(port);

        if (frame.header.type == CHANNEL_CALL && !running)
                start_call(connection, &frame);
        else if (frame.header.type != CHANNEL_CANCEL)
                return hang_up(port);
        else if (running && running->cancel)
                running->cancel(running);
        buffer_consume(&port->in, frame_size(&frame));
        return true;
}
