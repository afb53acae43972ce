#include "guest/control.h"

#include <string.h>
#include <sys/socket.h>

#include "base/fdpass.h"
#include "base/io.h"
#include "base/limit.h"

enum {
        READ_SIZE = 16 * KIB,
        KEPT_CAPACITY = 64 * KIB, /* a bigger buffer is freed once it is empty */
};

static struct {
        struct watch socket;
        struct watch listener;
        bool named;
        bool held;
        bool (*may_serve)(void);
        void (*serve)(struct request *request);
        struct buffer in;
        struct buffer out;
        size_t result_mark;
        int fds[2 * FDPASS_MAX]; /* received, and not yet claimed by a frame */
        size_t fd_count;
        LIST_HEAD(, call) calls;
} control;

static int greet(int fd);

static void shrink(struct buffer *buffer)
{
        if (buffer->size == 0 && buffer->capacity > KEPT_CAPACITY)
                buffer_free(buffer);
}

/* A broken connection is left for the reading side to find, since callers are in the middle of a call. */
static void flush(void)
{
        struct buffer *out = &control.out;
        ssize_t sent = 0;
        if (out->failed)
                shutdown(control.socket.fd, SHUT_RDWR);
        while (out->size > 0 && (sent = fdpass_send(control.socket.fd, out->data, out->size, NULL, 0)) > 0)
                buffer_consume(out, sent);
        if (sent < 0 && sent != -EAGAIN)
                buffer_free(out);
        shrink(out);

        uint32_t events = EPOLLIN | (out->size > 0 ? EPOLLOUT : 0);
        if (TAKE_VALUE(control.socket.events, events) != events)
                watch_rearm(&control.socket);
}

void request_fail(const struct request *request, const struct error *err)
{
        frame_write_error(&control.out, request->call, err);
        flush();
}

void request_answer(struct request *request, call_task *task, struct buffer *out)
{
        struct error err;
        size_t mark = frame_begin(out, FRAME_RESULT, request->call, 0);
        if (task(request, out, &err) < 0) {
                buffer_truncate(out, mark);
                frame_write_error(out, request->call, &err);
        } else {
                frame_end(out, mark);
        }
}

void request_run(struct request *request, call_task *task)
{
        request_answer(request, task, &control.out);
        flush();
}

void call_open(struct call *call, const struct request *request)
{
        call->number = request->call;
        LIST_INSERT_HEAD(&control.calls, call, link);
}

void call_fail(struct call *call, const struct error *err)
{
        LIST_REMOVE(call, link);
        if (!call->abandoned)
                request_fail(&(struct request){ .call = call->number }, err);
}

struct buffer *call_begin_result(struct call *call)
{
        control.result_mark = frame_begin(&control.out, FRAME_RESULT, call->number, 0);
        return &control.out;
}

void call_end_result(struct call *call)
{
        LIST_REMOVE(call, link);
        frame_end(&control.out, control.result_mark);
        if (call->abandoned)
                buffer_truncate(&control.out, control.result_mark);
        flush();
}

static void act_on_call(const struct frame *frame)
{
        struct call *call;
        LIST_FOREACH(call, &control.calls, link)
                if (call->number == frame->header.call && !call->abandoned)
                        break;
        if (!call)
                return;
        if (frame->header.type == GUEST_CANCEL)
                call->cancel(call);
        else if (frame->header.type == GUEST_SIGNAL && call->signal)
                call->signal(call, (int)fields_number(frame->fields, "signal", 0));
        else if (frame->header.type == GUEST_RESIZE && call->resize)
                call->resize(call, frame->fields);
}

static void claim_channels(const struct frame *frame, struct request *request)
{
        int *places[] = { &request->input, &request->outputs[0], &request->outputs[1] };
        int64_t mask = fields_number(frame->fields, "channels", 0);
        size_t count = MIN(frame->header.fd_count, control.fd_count);

        for (size_t bit = 0, next = 0; bit < ARRAY_SIZE(places); bit++)
                *places[bit] = (mask >> bit & 1) && next < count ? TAKE_FD(control.fds[next++]) : -1;
        close_many(control.fds, count);
        control.fd_count -= count;
        memmove(control.fds, control.fds + count, control.fd_count * sizeof(int));
}

static void handle_frame(const struct frame *frame)
{
        struct request request = { .type = frame->header.type, .call = frame->header.call, .fields = frame->fields };
        claim_channels(frame, &request);
        if (request.type == GUEST_CANCEL || request.type == GUEST_SIGNAL || request.type == GUEST_RESIZE)
                act_on_call(frame);
        else
                control.serve(&request);
        close_and_reset(&request.input);
        close_many(request.outputs, ARRAY_SIZE(request.outputs));
}

static void accept_connection(struct watch *listener)
{
        int fd = control.socket.fd < 0 ? accept4(listener->fd, NULL, NULL, SOCK_CLOEXEC) : -1;
        if (fd >= 0)
                greet(fd);
}

static struct call *first_wanted_call(void)
{
        struct call *call;
        LIST_FOREACH(call, &control.calls, link)
                if (!call->abandoned)
                        break;
        return call;
}

static void disconnect(void)
{
        if (!control.named)
                _exit(EXIT_SUCCESS);
        watch_close(&control.socket);
        close_many(control.fds, TAKE_VALUE(control.fd_count, 0));
        buffer_free(&control.in);

        /* The newest go first, so that no queued command starts when the one before it ends. */
        for (struct call *call; (call = first_wanted_call());) {
                call->abandoned = true;
                call->cancel(call);
        }
        buffer_free(&control.out);
        watch_rearm(&control.listener);
}

static ssize_t receive(void)
{
        struct frame frame;
        frame_peek(&control.in, UINT32_MAX, &frame);
        size_t wanted = MAX(frame_size(&frame) - control.in.size, READ_SIZE);
        char *room = buffer_reserve(&control.in, wanted);
        if (!room || control.fd_count > FDPASS_MAX)
                return -ENOMEM;

        size_t fd_count;
        ssize_t count = fdpass_receive(control.socket.fd, room, wanted, control.fds + control.fd_count, &fd_count);
        control.fd_count += fd_count;
        if (count > 0)
                buffer_commit(&control.in, count);
        return count;
}

static void socket_ready(struct watch *socket)
{
        if (control.out.size > 0)
                flush();
        control.held = !control.may_serve();
        ssize_t count = control.held ? -EAGAIN : receive();
        if (count == -EAGAIN)
                return;
        if (count <= 0) {
                disconnect();
                return;
        }
        for (struct frame frame; frame_peek(&control.in, UINT32_MAX, &frame) > 0;) {
                handle_frame(&frame);
                buffer_consume(&control.in, frame_size(&frame));
        }
        shrink(&control.in);
        watch_rearm(socket);
}

void control_resume(void)
{
        if (TAKE_VALUE(control.held, false))
                watch_rearm(&control.socket);
}

static int greet(int fd)
{
        set_nonblocking(fd, true);
        int r = watch_start(&control.socket, fd, EPOLLIN, socket_ready);
        size_t mark = frame_begin(&control.out, GUEST_READY, 0, 0);
        frame_put_number(&control.out, "version", GUEST_VERSION);
        frame_end(&control.out, mark);
        flush();
        return r;
}

int control_start(bool named, bool (*may_serve)(void), void (*serve)(struct request *request))
{
        control.named = named;
        control.may_serve = may_serve;
        control.serve = serve;
        int r = named ? set_nonblocking(GUEST_FD_LISTENER, true) : 0;
        if (r == 0)
                r = watch_start(&control.listener, named ? GUEST_FD_LISTENER : -1, EPOLLIN, accept_connection);
        return r < 0 ? r : greet(GUEST_FD_CONTROL);
}
