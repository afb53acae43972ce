/* Each call has a connection of its own, so a restart of the daemon costs only the call that was under way. */
#include "agent/channel.h"

#include <poll.h>
#include <sys/socket.h>

#include "agent/bounds.h"
#include "agent/interrupt.h"
#include "agent/text.h"
#include "base/fdpass.h"
#include "base/io.h"
#include "wire/channel.h"

static int connect_to_daemon(struct error *err)
{
        struct sockaddr_un address;
        socklen_t size = abstract_address(&address, CHANNEL_SOCKET);

        do {
                AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
                if (fd >= 0 && connect(fd, &address, size) == 0)
                        return TAKE_FD(fd);
                if (errno != ECONNREFUSED)
                        return error_errno(err, errno, "reach the sandbox's tool channel");
        } while (interrupt_wait(-1, 0, AGENT_DAEMON_RETRY_MSEC));
        return error_interrupted(err);
}

static void send_cancel(int fd)
{
        AUTO_BUFFER struct buffer frame = { 0 };
        frame_end(&frame, frame_begin(&frame, CHANNEL_CANCEL, 0, 0));
        write_all(fd, frame.data, frame.size);
}

/* Skips notifications. NULL if the connection ends first. */
static cJSON *read_reply(int fd)
{
        AUTO_BUFFER struct buffer in = { 0 };
        struct error ignored;
        bool cancelled = false;

        for (;;) {
                const char *end = strchr(buffer_text(&in), '\n');
                if (end) {
                        AUTO_JSON cJSON *message = document_parse(in.data, end - in.data, &ignored);
                        if (!json_get(message, "method"))
                                return TAKE_PTR(message);
                        buffer_consume(&in, end + 1 - in.data);
                        continue;
                }
                if (!cancelled && (cancelled = !interrupt_wait(fd, POLLIN, -1)))
                        send_cancel(fd);
                char *room = buffer_reserve(&in, 64 * KIB);
                ssize_t size = room ? read(fd, room, 64 * KIB) : -1;
                if (size <= 0)
                        return NULL;
                buffer_commit(&in, size);
        }
}

/* The call may have had its effect, so it is not made again: the model must find out. */
static cJSON *explain_loss(void)
{
        cJSON *result = cJSON_CreateObject();
        cJSON_AddFalseToObject(result, "ok");
        json_set_text(result, "text",
                      "Error: the service that runs your tools was interrupted during this call, which may have run in "
                      "part. Check what it did before you repeat it.\n");
        return result;
}

cJSON *channel_tool_call(const char *name, const char *arguments, struct error *err)
{
        AUTO_BUFFER struct buffer frame = { 0 };

        channel_write_call(&frame, 1, name, arguments);
        if (frame.failed || frame.size > LIMIT_CHANNEL_CALL_BYTES) {
                error_format(err, ERR_LIMIT_EXCEEDED, "the call is longer than %d MiB; write less at once",
                             (int)(LIMIT_CHANNEL_CALL_BYTES / MIB));
                return NULL;
        }
        AUTO_CLOSE int fd = connect_to_daemon(err);
        if (fd < 0)
                return NULL;
        write_all(fd, frame.data, frame.size);

        AUTO_JSON cJSON *reply = read_reply(fd);
        if (json_get(reply, "result"))
                return cJSON_DetachItemFromObjectCaseSensitive(reply, "result");
        const cJSON *error = json_get(reply, "error");
        enum error_kind kind = error_kind_from_name(json_text(json_get(error, "data"), "name", NULL));
        if (!error || (kind == ERR_UNAVAILABLE && json_get(reply, "id")))
                return explain_loss();
        error_format(err, kind, "%s", json_text(error, "message", ""));
        return NULL;
}
