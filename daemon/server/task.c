#include "server/task.h"

#include <inttypes.h>

#include "base/clock.h"
#include "server/capture.h"
#include "server/gate.h"
#include "server/network.h"
#include "server/observation.h"
#include "server/registry.h"
#include "server/secrets.h"
#include "server/stall.h"
#include "server/streams.h"
#include "server/translate.h"
#include "wire/guest.h"

struct task {
        LIST_ENTRY(task) link;
        struct call *call;
        struct sandbox *sandbox;
        uint32_t number;
        int64_t timeout_usec; /* 0 if it has none */
        int64_t output_bytes; /* of stdout, and again of stderr */
        bool cancelled;
        bool overdue;
        struct limit_counts before;
};

static const struct guest_method *method_of(const struct task *task)
{
        return task->call->method->guest;
}

static struct task *find_task(const struct sandbox *sandbox, uint32_t number)
{
        struct task *task;
        LIST_FOREACH(task, &sandbox->tasks, link)
                if (task->number == number)
                        return task;
        return NULL;
}

static struct call *task_end(struct task *task)
{
        struct call *call = task->call;
        task->sandbox->last_active = now_usec();
        call->cancel = NULL;
        LIST_REMOVE(task, link);
        free(task);
        return call;
}

void tasks_fail(struct sandbox *sandbox, const struct error *err)
{
        for (struct task *next = LIST_FIRST(&sandbox->tasks); next;)
                call_fail(task_end(TAKE_VALUE(next, LIST_NEXT(next, link))), err);
}

/* Sends a frame about a task that is under way, with the parameters of `call` if there is one. */
static void steer(const struct task *task, enum guest_frame type, const struct call *call)
{
        struct port *port = &task->sandbox->port;
        size_t mark = frame_begin(&port->out, type, task->number, 0);
        if (call)
                translate_params(call->method->params, call->params, &port->out);
        frame_end(&port->out, mark);
        port_flush(port);
}

/* A stalled init cannot end a cancelled call until it is thawed, so the client is told why at once. */
static void report_stall(const struct task *task)
{
        struct error err;
        if (task->call->connection && stall_check(task->sandbox, &err) < 0)
                call_orphan(task->call, &err);
}

static void on_grace_over(struct timer *timer)
{
        const struct task *task = CONTAINER_OF(timer, struct call, timer)->context;
        if (sandbox_was_frozen(task->sandbox, GUEST_GRACE_S * USEC_PER_SEC)) {
                timer_start(timer, GUEST_GRACE_S * USEC_PER_SEC, on_grace_over);
                report_stall(task);
                return;
        }
        sandbox_end(task->sandbox, "its init did not stop a call to %s within %d s", task->call->method->name,
                    GUEST_GRACE_S);
}

static void cancel_task(struct call *call)
{
        struct task *task = call->context;
        if (TAKE_VALUE(task->cancelled, true))
                return;
        steer(task, GUEST_CANCEL, NULL);
        timer_start(&call->timer, GUEST_GRACE_S * USEC_PER_SEC, on_grace_over);
        report_stall(task);
}

static void on_deadline(struct timer *timer)
{
        struct call *call = CONTAINER_OF(timer, struct call, timer);
        ((struct task *)call->context)->overdue = true;
        cancel_task(call);
}

/* A command's timeout is init's to enforce, and a bash call may first wait for those before it. */
static void set_deadline(struct task *task)
{
        int64_t delay = task->timeout_usec;
        const struct task *other;

        if (delay == 0)
                return;
        LIST_FOREACH(other, &task->sandbox->tasks, link)
                if (other != task && method_of(other)->frame == GUEST_BASH && method_of(task)->frame == GUEST_BASH)
                        delay += other->timeout_usec;
        timer_start(&task->call->timer, delay + GUEST_GRACE_S * USEC_PER_SEC, on_deadline);
}

static struct limit_counts count_limit_hits(const struct sandbox *sandbox)
{
        struct cgroup cgroup = sandbox_cgroup(sandbox);
        return (struct limit_counts){ cgroup_count(&cgroup, COUNTER_OOM_KILLS),
                                      cgroup_count(&cgroup, COUNTER_REFUSED_FORKS) };
}

/* Most sandboxes are at rest between commands, which saves reading the counts twice for each. */
static struct limit_counts counts_before_command(struct sandbox *sandbox)
{
        if (sandbox->has_had_jobs || sandbox->counts_may_have_changed || !LIST_EMPTY(&sandbox->tasks))
                sandbox->counts = count_limit_hits(sandbox);
        sandbox->counts_may_have_changed = false;
        return sandbox->counts;
}

/* A shell that lives on, alone, and has not tried to fork has met no limit. If init lies, the next reading shows it. */
static struct limit_counts counts_after_command(const struct task *task, struct fields reply)
{
        struct sandbox *sandbox = task->sandbox;
        bool is_only_task = LIST_FIRST(&sandbox->tasks) == task && !LIST_NEXT(task, link);
        if (!fields_number(reply, "never_forked", 0) || sandbox->has_had_jobs || sandbox->counts_may_have_changed ||
            !is_only_task)
                sandbox->counts = count_limit_hits(sandbox);
        return sandbox->counts;
}

static void report_limit_hits(const struct task *task, struct fields reply, cJSON *result)
{
        struct limit_counts after = counts_after_command(task, reply);
        bool hit[HIT_KINDS] = {
                [HIT_MEMORY] = after.oom_kills > task->before.oom_kills,
                [HIT_PIDS] = after.refused_forks > task->before.refused_forks,
        };

        cJSON_AddBoolToObject(result, "oom_killed", hit[HIT_MEMORY]);
        cJSON *names = cJSON_AddArrayToObject(result, "limits_hit");
        for (enum limit_hit kind = 0; names && kind < HIT_KINDS; kind++) {
                if (!hit[kind])
                        continue;
                task->sandbox->server->metrics.limit_hits[kind]++;
                cJSON_AddItemToArray(names, cJSON_CreateString(limit_hit_names[kind]));
        }
}

size_t task_reply_limit(const struct sandbox *sandbox, uint32_t number)
{
        const struct task *task = find_task(sandbox, number);
        return task ? LIMIT_RESULT_BYTES + 2 * task->output_bytes : 0;
}

static int read_reply(struct task *task, const struct frame *frame, cJSON **result, struct error *err)
{
        const struct guest_method *method = method_of(task);
        const struct buffer *secrets = &task->sandbox->secrets;

        if (frame->header.type != FRAME_RESULT && task->overdue)
                return error_set(err, ERR_TIMED_OUT, "%s took longer than %" PRId64 " s", task->call->method->name,
                                 task->timeout_usec / USEC_PER_SEC);
        if (frame->header.type != FRAME_RESULT) {
                frame_read_error(frame->fields, err);
                secrets_mask_error(secrets, err);
                return -EREMOTEIO;
        }

        *result = translate_result(method->result, frame->fields);
        if (method->runs_workload)
                report_limit_hits(task, frame->fields, *result);
        else
                secrets_mask_json(secrets, *result);
        if (method->observe)
                method->observe(task->call->params, &task->sandbox->blueprint.limits, *result);
        if (method->runs_workload)
                network_report_refusals(task->sandbox, *result);
        return streams_finish(task->call, *result, err);
}

void task_take_reply(struct sandbox *sandbox, const struct frame *frame)
{
        struct task *task = find_task(sandbox, frame->header.call);
        AUTO_JSON cJSON *result = NULL;
        struct error err;

        sandbox->has_had_jobs |= fields_number(frame->fields, "job", 0) > 0;
        sandbox->counts_may_have_changed |= !method_of(task)->runs_workload || frame->header.type != FRAME_RESULT;
        if (read_reply(task, frame, &result, &err) < 0)
                call_fail(task_end(task), &err);
        else
                call_reply(task_end(task), TAKE_PTR(result));
}

static unsigned channels_of(const struct call *call)
{
        const struct guest_method *method = call->method->guest;
        if (json_get(call->params, "stream"))
                return method->channels | method->streamed_channels;
        return method->channels | (streams_have_inline_input(call->params) ? CHANNEL_INPUT : 0);
}

static void write_request(const struct task *task, struct buffer *out)
{
        const struct call *call = task->call;
        if (method_of(task)->write_request)
                method_of(task)->write_request(call->params, out);
        else
                translate_params(call->method->params, call->params, out);
        frame_put_number(out, "channels", channels_of(call));
        if (!method_of(task)->runs_workload)
                return;
        if (method_of(task)->frame == GUEST_BASH)
                frame_put_number(out, "max_saved_bytes", observation_saved_bytes(&task->sandbox->blueprint.limits));
        if (!json_get(call->params, "max_output_bytes"))
                frame_put_number(out, "max_output_bytes", task->output_bytes);
        if (!json_get(call->params, "timeout_s") && task->timeout_usec > 0)
                frame_put_number(out, "timeout_s", task->timeout_usec);
}

static int check_call(const struct call *call, const struct sandbox *sandbox, struct error *err)
{
        if (sandbox_check_tool(sandbox, call->method->guest->tool, err) < 0)
                return -EACCES;
        if (sandbox->paused && sandbox->state == SANDBOX_RUNNING)
                return error_set(err, ERR_UNAVAILABLE, "sandbox %s is paused; resume it first", sandbox->id);
        if (stall_check(sandbox, err) < 0)
                return -ENOSPC;
        if (json_get(call->params, "terminal") && !json_get(call->params, "stream"))
                return error_set(err, ERR_INVALID_PARAMS, "parameter 'terminal' needs 'stream'");
        return translate_check_env(json_get(call->params, "env"), err) < 0 ? -EINVAL
                                                                           : sandbox_check_alive(sandbox, err);
}

/* Init holds a whole frame in memory, and must not be what takes the sandbox over its limit. */
static int check_size(const struct sandbox *sandbox, size_t size, struct error *err)
{
        int64_t most = sandbox->blueprint.limits.memory_bytes / 4;
        if ((int64_t)size <= most)
                return 0;
        return error_set(err, ERR_LIMIT_EXCEEDED,
                         "the call and its output would take more than %" PRId64
                         " bytes, a quarter of the sandbox's memory limit",
                         most);
}

static int send_request(struct task *task, int *own_channel_fd, struct error *err)
{
        struct port *port = &task->sandbox->port;
        AUTO_BUFFER struct buffer fields = { 0 };
        int channel_fds[STREAM_COUNT];

        write_request(task, &fields);
        if (fields.failed)
                return error_errno(err, ENOMEM, "pass the call on");
        if (check_size(task->sandbox, fields.size + 2 * task->output_bytes, err) < 0 ||
            call_reserve(task->call, 2 * task->output_bytes, err) < 0)
                return -E2BIG;
        channel_fds[0] = TAKE_FD(*own_channel_fd);
        int count = channel_fds[0] >= 0 ? 1 : streams_open(task->call, channels_of(task->call), channel_fds, err);
        if (count < 0)
                return count;

        if (method_of(task)->runs_workload)
                task->before = counts_before_command(task->sandbox);
        port_attach(port, channel_fds, count);
        size_t mark = frame_begin(&port->out, method_of(task)->frame, task->number, count);
        buffer_append(&port->out, fields.data, fields.size);
        frame_end(&port->out, mark);
        port_flush(port);
        return 0;
}

static int64_t timeout_of(const struct call *call)
{
        const struct guest_method *method = call->method->guest;
        /* A streamed transfer goes at the client's pace. */
        bool unbounded = (method->frame == GUEST_EXEC && method->tool == TOOL_EXEC) ||
                         (!method->runs_workload && json_get(call->params, "stream"));
        return (int64_t)(json_number(call->params, "timeout_s", unbounded ? 0 : DEFAULT_TIMEOUT_S) * USEC_PER_SEC);
}

static int begin(struct call *call, struct sandbox *sandbox, int *own_channel_fd, struct error *err)
{
        if (sandbox_check_alive(sandbox, err) < 0)
                return -ENOENT;
        AUTO_FREE struct task *task = malloc(sizeof(*task));
        if (!task)
                return error_errno(err, ENOMEM, "start the call");

        do
                sandbox->last_task++;
        while (sandbox->last_task == 0 || find_task(sandbox, sandbox->last_task));
        *task = (struct task){
                .call = call, .sandbox = sandbox, .number = sandbox->last_task, .timeout_usec = timeout_of(call)
        };
        if (method_of(task)->runs_workload)
                task->output_bytes = json_integer(call->params, "max_output_bytes", DEFAULT_OUTPUT_BYTES);
        if (send_request(task, own_channel_fd, err) < 0)
                return -EINVAL;

        LIST_INSERT_HEAD(&sandbox->tasks, task, link);
        set_deadline(task);
        call->cancel = cancel_task;
        call->context = TAKE_PTR(task);
        return 0;
}

int task_begin(struct call *call, struct sandbox *sandbox, struct error *err)
{
        return begin(call, sandbox, &(int){ -1 }, err);
}

void task_begin_own(struct sandbox *sandbox, const char *method, cJSON *params, int channel_fd, call_done *done,
                    void *context)
{
        AUTO_CLOSE int fd = channel_fd;
        struct call *call = call_new_own(sandbox->server, sandbox->blueprint.owner, method, params);
        struct error err;

        if (!call) {
                error_format_errno(&err, ENOMEM, "start a call to %s", method);
                done(context, NULL, &err);
                return;
        }
        call->done = done;
        call->done_context = context;
        if (begin(call, sandbox, &fd, &err) < 0)
                call_fail(call, &err);
}

int task_start(struct call *call, struct error *err)
{
        struct sandbox *under_review = gate_is_reading(call) ? approval_find_copy(call) : NULL;
        if (under_review)
                return task_begin(call, under_review, err);

        struct sandbox *sandbox = registry_find(call, err);
        return !sandbox || check_call(call, sandbox, err) < 0 ? -EINVAL : gate_pass(call, sandbox, err);
}

static int steer_target(struct call *call, enum guest_frame type, struct error *err)
{
        const struct call *target = call_find_started(call, err);
        if (!target || user_check_room(call->user, 0, err) < 0)
                return -EINVAL;
        if (target->cancel != cancel_task || !target->method->guest->runs_workload)
                return error_set(err, ERR_INVALID_PARAMS, "%s acts on a call to bash or exec, not to %s",
                                 call->method->name, target->method->name);
        steer(target->context, type, call);
        return call_reply(call, NULL);
}

int method_signal(struct call *call, struct error *err)
{
        return steer_target(call, GUEST_SIGNAL, err);
}

int method_resize(struct call *call, struct error *err)
{
        return steer_target(call, GUEST_RESIZE, err);
}
