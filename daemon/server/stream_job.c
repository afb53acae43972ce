#include "server/stream_job.h"

#include <fcntl.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "server/closer.h"
#include "server/streams.h"

static void on_done(void *context, struct fields result, const struct error *failure)
{
        struct stream_job *job = context;
        timer_stop(&job->call->timer);
        closer_take_socket(TAKE_FD(job->stream_fd));
        close_and_reset(&job->idle_fd);
        job->call->cancel = NULL;
        job->done(job, result, job->stopped ? &job->reason : failure);
}

static void stop(struct stream_job *job, const struct error *reason)
{
        if (TAKE_VALUE(job->stopped, true))
                return;
        job->reason = *reason;
        shutdown(job->stream_fd, SHUT_RDWR);
        if (crew_withdraw(&job->job))
                on_done(job, (struct fields){ 0 }, NULL);
}

static void cancel(struct call *call)
{
        struct error reason;
        error_format(&reason, ERR_CANCELLED, "the %s was cancelled", call->method->name);
        stop(call->context, &reason);
}

static void on_deadline(struct timer *timer)
{
        struct call *call = CONTAINER_OF(timer, struct call, timer);
        struct error reason;
        error_format(&reason, ERR_TIMED_OUT, "the %s took longer than %d s", call->method->name,
                     LIMIT_IMAGE_TRANSFER_S);
        stop(call->context, &reason);
}

static int open_socket(struct stream_job *job, enum guest_channel channel, struct error *err)
{
        int fds[STREAM_COUNT];
        if (json_get(job->call->params, "stream"))
                return streams_open(job->call, channel, fds, err) < 0 ? -EINVAL : fds[0];
        int r = port_socket_pair(fds);
        if (r < 0)
                return error_errno(err, r, "make the helper's socket");
        job->idle_fd = fds[0];
        return fds[1];
}

int stream_job_start(struct stream_job *job, struct crew *crew, enum guest_channel channel, struct error *err)
{
        struct call *call = job->call;

        job->idle_fd = -1;
        int fd = call_reserve(call, 3 * DESCRIPTOR_COST, err) < 0 ? -EDQUOT : open_socket(job, channel, err);
        if (fd >= 0 && (job->stream_fd = fcntl(fd, F_DUPFD_CLOEXEC, 0)) < 0) {
                error_format_errno(err, errno, "copy the helper's socket");
                closer_take_socket(TAKE_FD(fd));
                close_and_reset(&job->idle_fd);
        }
        if (fd < 0) {
                buffer_free(&job->job.fields);
                return fd;
        }
        job->job.fds[job->job.fd_count++] = fd;
        job->job.user = call->user;
        job->job.done = on_done;
        job->job.context = job;
        call->cancel = cancel;
        call->context = job;
        if (call->user->uid != 0)
                timer_start(&call->timer, LIMIT_IMAGE_TRANSFER_S * USEC_PER_SEC, on_deadline);
        crew_submit(crew, &job->job);
        return 0;
}
