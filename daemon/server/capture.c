#include "server/capture.h"

#include <fcntl.h>
#include <string.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/io.h"
#include "sandbox/site.h"
#include "server/images.h"
#include "server/network.h"
#include "server/registry.h"
#include "server/secrets.h"
#include "server/snapshot_records.h"
#include "server/stall.h"

static void take_step(struct capture *capture)
{
        struct error err;
        if (capture->next(capture, &err) < 0)
                call_fail(capture_end(capture), &err);
}

static void on_turn(struct timer *timer)
{
        take_step(CONTAINER_OF(timer, struct capture, turn));
}

int capture_repeat(struct capture *capture, int64_t delay_usec)
{
        timer_start(&capture->turn, delay_usec, on_turn);
        return 0;
}

static void leave_line(struct capture *capture)
{
        struct sandbox *sandbox = TAKE_PTR(capture->sandbox);
        if (!sandbox)
                return;
        bool was_first = TAILQ_FIRST(&sandbox->captures) == capture;
        TAILQ_REMOVE(&sandbox->captures, capture, link);
        if (was_first && !TAILQ_EMPTY(&sandbox->captures))
                timer_start(&TAILQ_FIRST(&sandbox->captures)->turn, 0, on_turn);
}

struct call *capture_end(struct capture *capture)
{
        struct call *call = capture->call;
        if (capture->successor)
                sandbox_destroy(TAKE_PTR(capture->successor), NULL);
        leave_line(capture);
        timer_stop(&capture->turn);
        close_and_reset(&capture->cancel_fd);
        buffer_free(&capture->job.fields);
        close_many(capture->job.fds, capture->job.fd_count);
        if (capture->draft[0])
                images_discard(call->server, capture->draft);
        if (capture->flat_draft[0])
                images_discard(call->server, capture->flat_draft);
        layer_release(&capture->layers);
        cJSON_Delete(capture->withheld);
        free(capture);
        call->cancel = NULL;
        return call;
}

/* A job that is under way must stop first, and keeps the sandbox's turn until then. */
static void abort_capture(struct capture *capture, const struct error *err)
{
        if (!capture->job_pending || crew_withdraw(&capture->job)) {
                call_fail(capture_end(capture), err);
        } else if (capture->cancel_fd >= 0) {
                close_and_reset(&capture->cancel_fd);
                capture->failure = *err;
        }
}

static void cancel_capture(struct call *call)
{
        struct error err;
        error_format(&err, ERR_CANCELLED, "the %s was cancelled", call->method->name);
        abort_capture(call->context, &err);
}

void captures_fail(struct sandbox *sandbox, const struct error *err)
{
        for (struct capture *next = TAILQ_FIRST(&sandbox->captures); next;) {
                struct capture *capture = TAKE_VALUE(next, TAILQ_NEXT(next, link));
                leave_line(capture);
                abort_capture(capture, err);
        }
}

void captures_move(struct sandbox *from, struct sandbox *to)
{
        struct capture *capture;
        TAILQ_FOREACH(capture, &from->captures, link)
                capture->sandbox = to;
        TAILQ_CONCAT(&to->captures, &from->captures, link);
}

int capture_start(struct call *call, capture_step *first, struct error *err)
{
        struct sandbox *sandbox = registry_find(call, err);
        if (!sandbox || sandbox_check_alive(sandbox, err) < 0 || call_reserve(call, 3 * DESCRIPTOR_COST, err) < 0)
                return -EINVAL;
        if (sandbox->state != SANDBOX_RUNNING)
                return error_set(err, ERR_UNAVAILABLE, "sandbox %s is still starting; retry later", sandbox->id);
        struct capture *capture = malloc(sizeof(*capture));
        if (!capture)
                return error_errno(err, ENOMEM, "start the call");

        *capture = (struct capture){ .call = call, .sandbox = sandbox, .next = first, .cancel_fd = -1 };
        call->context = capture;
        call->cancel = cancel_capture;
        sandbox->last_active = now_usec();
        TAILQ_INSERT_TAIL(&sandbox->captures, capture, link);
        if (TAILQ_FIRST(&sandbox->captures) == capture)
                take_step(capture);
        return 0;
}

bool sandbox_was_frozen(const struct sandbox *sandbox, int64_t usec)
{
        return sandbox->paused || sandbox->stalled || !TAILQ_EMPTY(&sandbox->captures) ||
               now_usec() - sandbox->last_thawed < usec;
}

void sandbox_thaw(struct sandbox *sandbox)
{
        struct cgroup cgroup = sandbox_cgroup(sandbox);
        /* A copier that began before the stall has thawed it. */
        if (sandbox->stalled)
                cgroup_begin_freeze(&cgroup);
        else if (!sandbox->paused)
                cgroup_thaw(&cgroup);
        sandbox->last_active = sandbox->last_thawed = now_usec();
}

static void on_job_done(void *context, struct fields result, const struct error *failure)
{
        struct capture *capture = context;
        struct error err = capture->failure;
        bool aborted = capture->cancel_fd < 0;

        capture->job_pending = false;
        capture->result = result;
        close_and_reset(&capture->cancel_fd);
        if (capture->job.type == JOB_PAUSE && !aborted && !failure)
                capture->sandbox->paused = true;
        if (!aborted && failure)
                err = *failure;
        if (capture->sandbox)
                sandbox_thaw(capture->sandbox);
        if (capture->sandbox && failure)
                secrets_mask_error(&capture->sandbox->secrets, &err);
        if (aborted || failure)
                call_fail(capture_end(capture), &err);
        else
                take_step(capture);
}

/* Init must never wait, so the channel gets room for the longest answer. */
static int ask_for_shell(struct sandbox *sandbox)
{
        int room = 2 * LIMIT_SNAPSHOT_SHELL_BYTES;
        int ends[2];
        if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
                return -errno;
        if (setsockopt(ends[1], SOL_SOCKET, SO_SNDBUFFORCE, &room, sizeof(room)) < 0) {
                close_many(ends, 2);
                return -errno;
        }
        port_attach(&sandbox->port, &ends[1], 1);
        size_t mark = frame_begin(&sandbox->port.out, GUEST_SAVE, 0, 1);
        frame_put_number(&sandbox->port.out, "channels", CHANNEL_OUTPUT);
        frame_end(&sandbox->port.out, mark);
        port_flush(&sandbox->port);
        return ends[0];
}

/* A paused init cannot answer, so its answer was put aside. */
static int open_shell(struct sandbox *sandbox)
{
        char path[NAME_MAX];
        if (!sandbox->paused)
                return ask_for_shell(sandbox);
        FORMAT(path, "%s/" SANDBOX_PAUSED_SHELL, sandbox->place);
        return or_errno(openat(sandbox->server->sandboxes_fd, path, O_RDONLY | O_CLOEXEC));
}

static int attach_descriptors(struct capture *capture, bool with_shell)
{
        struct job *job = &capture->job;
        int ends[2];
        int r = port_socket_pair(ends);
        if (r < 0)
                return r;
        capture->cancel_fd = ends[0];
        job->fds[job->fd_count++] = ends[1];
        return with_shell ? (job->fds[job->fd_count++] = open_shell(capture->sandbox)) : 0;
}

static int64_t room_of(const struct user *owner)
{
        return MAX(owner->quota->snapshot_bytes - owner->snapshot_bytes, 0);
}

int capture_submit(struct capture *capture, enum job_type type, capture_step *next, struct error *err)
{
        const struct sandbox *sandbox = capture->sandbox;
        struct job *job = &capture->job;
        bool with_shell = type == JOB_SNAPSHOT || type == JOB_PAUSE;

        if (with_shell && stall_check(sandbox, err) < 0)
                return -ENOSPC;
        int r = attach_descriptors(capture, with_shell);
        if (r < 0)
                return error_errno(err, r, "make the copier's sockets");
        frame_put_text(&job->fields, "id", sandbox->place);
        frame_put_number(&job->fields, "owner", sandbox->blueprint.owner->uid);
        frame_put_number(&job->fields, "paused", sandbox->paused || sandbox->stalled);
        frame_put_number(&job->fields, "room_bytes", room_of(sandbox->blueprint.owner));
        frame_put_number(&job->fields, "reserve_bytes", sandbox->server->config.disk_reserve_bytes);
        job->user = sandbox->blueprint.owner;
        job->type = type;
        job->done = on_job_done;
        job->context = capture;
        capture->next = next;
        capture->job_pending = true;
        crew_submit(type == JOB_SYNC ? &sandbox->server->janitors : &sandbox->server->copiers, job);
        return 0;
}

/* Other copies may have used up the quota meanwhile. */
static int store_layer(struct capture *capture, const char *draft, struct layer *below, struct error *err)
{
        struct server *server = capture->call->server;
        struct user *owner = capture->sandbox->blueprint.owner;
        int64_t size = fields_number(capture->result, "size_bytes", 0);

        if (user_check(owner, owner->snapshot_bytes + size - 1, owner->quota->snapshot_bytes, "snapshot_bytes", err) <
            0)
                return -EDQUOT;
        capture->layers = layer_stack(server, below, draft, owner, size);
        if (!capture->layers)
                return error_errno(err, ENOMEM, "store the snapshot");
        return store_add_layer(&server->store, draft, err) < 0 ? -EIO : capture->with_files(capture, err);
}

static int after_flatten(struct capture *capture, struct error *err)
{
        return store_layer(capture, capture->flat_draft, NULL, err);
}

static int flatten(struct capture *capture, struct error *err)
{
        char top[PATH_MAX + NAME_MAX];
        FORMAT(top, "%s/drafts/%s/" DRAFT_TREE, capture->call->server->state_path, capture->draft);
        random_id(capture->flat_draft);
        frame_put_text(&capture->job.fields, "draft", capture->flat_draft);
        frame_put_text(&capture->job.fields, "layers", top);
        if (layers_write_paths(capture->sandbox->blueprint.layers, &capture->job.fields, err) < 0)
                return -EINVAL;
        return capture_submit(capture, JOB_FLATTEN, after_flatten, err);
}

static int after_copy(struct capture *capture, struct error *err)
{
        struct layer *below = capture->sandbox->blueprint.layers;
        return below->depth < LIMIT_LAYERS ? store_layer(capture, capture->draft, below, err) : flatten(capture, err);
}

int capture_files(struct capture *capture, capture_step *next, struct error *err)
{
        capture->with_files = next;
        random_id(capture->draft);
        frame_put_text(&capture->job.fields, "draft", capture->draft);
        frame_put_number(&capture->job.fields, "first_host_id", capture->sandbox->first_host_id);
        network_list_files(capture->sandbox, &capture->job.fields);
        return capture_submit(capture, JOB_SNAPSHOT, after_copy, err);
}

struct snapshot *capture_publish(const struct capture *capture, const char *name, double lifetime_s, bool temporary,
                                 struct error *err)
{
        const struct blueprint *blueprint = &capture->sandbox->blueprint;
        struct snapshot model = {
                .server = capture->call->server,
                .owner = blueprint->owner,
                .layers = capture->layers,
                .created = now_seconds(),
                .expires = lifetime_s > 0 ? now_seconds() + lifetime_s : 0,
                .connection = temporary ? capture->call->connection : NULL,
        };
        FORMAT(model.id, "%s", capture->layers->name);
        FORMAT(model.name, "%s", name);
        FORMAT(model.image, "%s", blueprint->image);
        FORMAT(model.digest, "%s", blueprint->digest);
        FORMAT(model.source, "%s", capture->sandbox->id);
        FORMAT(model.profile, "%s", blueprint->profile);
        if (snapshots_check_room(model.server, model.owner, name, err) < 0)
                return NULL;

        struct error ignored;
        struct snapshot *snapshot = snapshot_add(&model);
        if (!snapshot)
                error_format_errno(err, ENOMEM, "list the snapshot");
        else if (snapshot_record_write(snapshot, capture->draft, err) < 0)
                snapshot_remove(TAKE_PTR(snapshot), &ignored);
        return snapshot;
}

static int finish_snapshot(struct capture *capture, struct error *err)
{
        const cJSON *params = capture->call->params;
        const struct snapshot *snapshot =
                capture_publish(capture, json_text(params, "name", ""), json_number(params, "lifetime_s", 0),
                                json_flag(params, "temporary", false), err);
        return snapshot ? call_reply(capture_end(capture), snapshot_describe(snapshot)) : -EINVAL;
}

static int begin_snapshot(struct capture *capture, struct error *err)
{
        const struct call *call = capture->call;
        if (snapshots_check_room(call->server, capture->sandbox->blueprint.owner, json_text(call->params, "name", ""),
                                 err) < 0)
                return -EINVAL;
        return capture_files(capture, finish_snapshot, err);
}

int method_snapshot(struct call *call, struct error *err)
{
        return capture_start(call, begin_snapshot, err);
}

static int answer(struct capture *capture, struct error *err)
{
        return call_reply(capture_end(capture), NULL);
}

static int begin_pause(struct capture *capture, struct error *err)
{
        return capture->sandbox->paused ? answer(capture, err) : capture_submit(capture, JOB_PAUSE, answer, err);
}

int method_pause(struct call *call, struct error *err)
{
        return capture_start(call, begin_pause, err);
}

static int resume(struct capture *capture, struct error *err)
{
        capture->sandbox->paused = false;
        sandbox_thaw(capture->sandbox);
        return answer(capture, err);
}

int method_resume(struct call *call, struct error *err)
{
        return capture_start(call, resume, err);
}
