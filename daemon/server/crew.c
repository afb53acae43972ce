#include "server/crew.h"

#include <fcntl.h>
#include <spawn.h>

#include "base/log.h"

static void on_member_event(struct port *port);

static int spawn_program(const struct crew *crew, int socket_fd)
{
        const char *arguments[] = { crew->program, crew->role, crew->state_path, NULL };
        int copies[JOB_FD_END] = { [0 ... JOB_FD_END - 1] = -1 };
        posix_spawn_file_actions_t actions;
        pid_t pid = 0;

        int r = -posix_spawn_file_actions_init(&actions);
        if (r < 0)
                return r;
        /* By way of copies, since a descriptor may have the number that another is to get. */
        for (int fd = JOB_FD_SOCKET; r == 0 && fd < JOB_FD_END; fd++) {
                copies[fd] = fcntl(fd == JOB_FD_SOCKET ? socket_fd : crew->shared_fds[fd], F_DUPFD_CLOEXEC, JOB_FD_END);
                r = copies[fd] < 0 ? -errno : -posix_spawn_file_actions_adddup2(&actions, copies[fd], fd);
        }
        if (r == 0)
                r = -posix_spawn(&pid, crew->program, &actions, NULL, (char **)arguments, environ);
        posix_spawn_file_actions_destroy(&actions);
        close_many(copies, ARRAY_SIZE(copies));
        return r < 0 ? r : pid;
}

int crew_spawn(const struct crew *crew, struct port *port, void (*on_event)(struct port *port), struct error *err)
{
        int fds[2] = { -1, -1 };
        int r = port_socket_pair(fds);
        if (r == 0)
                r = spawn_program(crew, fds[1]);
        if (r > 0)
                port_open(port, TAKE_FD(fds[0]), NULL, on_event);
        close_many(fds, 2);
        return r < 0 ? error_errno(err, r, "start the %s, %s", crew->role, crew->program) : r;
}

static int hire(struct crew_member *member, struct error *err)
{
        return crew_spawn(member->crew, &member->port, on_member_event, err) < 0 ? -EINVAL : 0;
}

static void unqueue(struct job *job)
{
        TAILQ_REMOVE(&job->crew->queue, job, link);
        job->crew = NULL;
        buffer_free(&job->fields);
        close_many(job->fds, TAKE_VALUE(job->fd_count, 0));
}

static bool must_wait(const struct crew *crew, const struct user *user)
{
        for (size_t i = 0; crew->one_for_each_member && user->uid != 0 && i < crew->size; i++)
                if (crew->members[i].job && crew->members[i].job->user == user)
                        return true;
        return false;
}

/* NULL if none may start. */
static struct job *next_job(const struct crew *crew)
{
        struct job *next = NULL;
        struct job *job;
        TAILQ_FOREACH(job, &crew->queue, link)
                if ((!next || job->user->last_served < next->user->last_served) && !must_wait(crew, job->user))
                        next = job;
        return next;
}

static void assign(struct crew_member *member, struct job *job)
{
        static uint64_t served;
        struct buffer *out = &member->port.out;

        job->user->last_served = ++served;
        port_attach(&member->port, job->fds, job->fd_count);
        size_t mark = frame_begin(out, job->type, 0, job->fd_count);
        buffer_append(out, job->fields.data, job->fields.size);
        frame_end(out, mark);
        out->failed |= job->fields.failed;
        port_flush(&member->port);

        member->job = job;
        unqueue(job);
}

static int dispatch(struct crew *crew, struct error *err)
{
        int r = 0;
        for (size_t i = 0; i < crew->size; i++) {
                struct crew_member *member = &crew->members[i];
                struct job *job = member->job ? NULL : next_job(crew);
                if (job && (port_is_open(&member->port) || (r = hire(member, err)) == 0))
                        assign(member, job);
        }
        return r < 0 && next_job(crew) ? r : 0;
}

static void dispatch_or_fail(struct crew *crew)
{
        struct error err;
        while (dispatch(crew, &err) < 0) {
                struct job *job = next_job(crew);
                unqueue(job);
                job->done(job->context, (struct fields){ 0 }, &err);
        }
}

static void on_retry(struct timer *timer)
{
        dispatch_or_fail(CONTAINER_OF(timer, struct crew, retry));
}

static void on_member_event(struct port *port)
{
        struct crew_member *member = CONTAINER_OF(port, struct crew_member, port);
        struct crew *crew = member->crew;
        struct frame frame;
        struct error err;

        int r = frame_peek(&port->in, LIMIT_RESULT_BYTES + LIMIT_PATCH_BYTES, &frame);
        if (r == 0 && !port->ended)
                return;
        if (r <= 0) {
                error_format(&err, ERR_UNAVAILABLE, "the %s process died; see the daemon's log", crew->role);
                log_error("a %s died, and will be replaced", crew->role);
        } else if (frame.header.type != FRAME_RESULT) {
                frame_read_error(frame.fields, &err);
        }

        struct buffer reply = TAKE_VALUE(port->in, (struct buffer){ 0 });
        struct job *job = TAKE_PTR(member->job);
        if (r <= 0 || crew->one_job_each)
                port_close(port);
        if (job)
                job->done(job->context, frame.fields, r > 0 && frame.header.type == FRAME_RESULT ? NULL : &err);
        buffer_free(&reply);
        dispatch_or_fail(crew);
}

int crew_start(struct crew *crew, struct error *err)
{
        TAILQ_INIT(&crew->queue);
        for (size_t i = 0; i < crew->size; i++) {
                crew->members[i].crew = crew;
                if (!crew->one_job_each && hire(&crew->members[i], err) < 0)
                        return -EINVAL;
        }
        return 0;
}

void crew_stop(struct crew *crew)
{
        timer_stop(&crew->retry);
        for (size_t i = 0; i < crew->size; i++)
                port_close(&crew->members[i].port);
}

bool crew_is_idle(const struct crew *crew)
{
        for (size_t i = 0; i < crew->size; i++)
                if (crew->members[i].job)
                        return false;
        return TAILQ_EMPTY(&crew->queue);
}

void crew_submit(struct crew *crew, struct job *job)
{
        struct error err;
        job->crew = crew;
        TAILQ_INSERT_TAIL(&crew->queue, job, link);
        if (dispatch(crew, &err) < 0)
                timer_start(&crew->retry, 0, on_retry);
}

bool crew_withdraw(struct job *job)
{
        if (!job->crew)
                return false;
        unqueue(job);
        return true;
}
