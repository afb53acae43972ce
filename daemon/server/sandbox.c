#include "server/sandbox.h"

#include <inttypes.h>
#include <stdarg.h>
#include <string.h>

#include "base/clock.h"
#include "base/io.h"
#include "base/log.h"
#include "sandbox/network.h"
#include "server/capture.h"
#include "server/channel.h"
#include "server/gate.h"
#include "server/network.h"
#include "server/pool.h"
#include "server/registry.h"
#include "server/secrets.h"
#include "server/task.h"
#include "server/translate.h"
#include "wire/guest.h"

static void tear_down(struct sandbox *sandbox);
static job_done on_built;

struct cgroup sandbox_cgroup(const struct sandbox *sandbox)
{
        return cgroup_of(&sandbox->server->cgroups, sandbox->blueprint.owner->uid, sandbox->place);
}

struct sandbox *sandbox_new(struct server *server, const struct blueprint *blueprint, const char *id)
{
        struct sandbox *sandbox = calloc(1, sizeof(*sandbox));
        if (!sandbox)
                return NULL;
        sandbox->server = server;
        sandbox->blueprint = *blueprint;
        layer_hold(blueprint->layers);
        TAILQ_INIT(&sandbox->captures);
        if (id)
                FORMAT(sandbox->id, "%s", id);
        else
                random_id(sandbox->id);
        FORMAT(sandbox->place, "%s", sandbox->id);
        TAILQ_INSERT_TAIL(&server->sandboxes, sandbox, link);
        server->metrics.sandboxes++;
        return sandbox;
}

void sandbox_abandon(struct sandbox *sandbox)
{
        struct error reason;
        error_format(&reason, ERR_UNAVAILABLE, "the daemon is stopping");
        tasks_fail(sandbox, &reason);
        registry_release(sandbox);
        crew_withdraw(&sandbox->job);
        timer_stop(&sandbox->timer);
        port_close(&sandbox->port);
        egress_detach(sandbox);
        channel_close(sandbox);
        buffer_free(&sandbox->refusals);

        TAILQ_REMOVE(&sandbox->server->sandboxes, sandbox, link);
        sandbox->server->metrics.sandboxes -= sandbox->state != SANDBOX_ENDED;
        layer_release(&sandbox->blueprint.layers);
        cJSON_Delete(sandbox->mounts);
        cJSON_Delete(sandbox->variables);
        cJSON_Delete(sandbox->gateways);
        cJSON_Delete(sandbox->approved_hosts);
        buffer_free(&sandbox->secrets);
        free(sandbox->end_reason);
        free(sandbox);
}

int sandbox_check_alive(const struct sandbox *sandbox, struct error *err)
{
        if (sandbox->state < SANDBOX_ENDING)
                return 0;
        return error_set(err, ERR_SANDBOX_ENDED, "sandbox %s has ended: %s",
                         sandbox->name[0] ? sandbox->name : sandbox->id,
                         sandbox->end_reason ? sandbox->end_reason : "the daemon ran out of memory");
}

int sandbox_check_tool(const struct sandbox *sandbox, enum tool tool, struct error *err)
{
        if (sandbox->blueprint.tools & tool)
                return 0;
        return error_set(err, ERR_DENIED, "profile '%s' does not permit the tool '%s'", sandbox->blueprint.profile,
                         tool_name(tool));
}

static void submit_job(struct sandbox *sandbox, struct crew *crew, enum job_type type, job_done *done)
{
        sandbox->job.user = sandbox->blueprint.owner;
        sandbox->job.type = type;
        sandbox->job.done = done;
        sandbox->job.context = sandbox;
        sandbox->job_pending = true;
        crew_submit(crew, &sandbox->job);
}

static void on_torn_down(void *context, struct fields result, const struct error *failure)
{
        struct sandbox *sandbox = context;
        struct server *server = sandbox->server;

        sandbox->job_pending = false;
        if (sandbox->job.type == JOB_STOP && !sandbox->keep_files) {
                tear_down(sandbox);
                return;
        }
        sandbox->state = SANDBOX_ENDED;
        server->metrics.sandboxes--;
        if (failure)
                log_error("sandbox %s is left for the next start to remove: %s", sandbox->id, failure->message);
        if (sandbox->destroyer && failure)
                call_fail(TAKE_PTR(sandbox->destroyer), failure);
        if (sandbox->destroyer)
                call_reply(TAKE_PTR(sandbox->destroyer), NULL);

        if (!sandbox->keep_files)
                layer_release(&sandbox->blueprint.layers);
        if (sandbox->claimed)
                registry_trim_ended(sandbox);
        else
                sandbox_abandon(sandbox);
}

static void tear_down(struct sandbox *sandbox)
{
        frame_put_text(&sandbox->job.fields, "id", sandbox->place);
        submit_job(sandbox, &sandbox->server->janitors, sandbox->keep_files ? JOB_STOP : JOB_TEARDOWN, on_torn_down);
}

void sandbox_fail(struct sandbox *sandbox, const struct error *err)
{
        struct error ended;
        if (sandbox->state >= SANDBOX_ENDING)
                return;

        registry_note_end(sandbox);
        sandbox->state = SANDBOX_ENDING;
        sandbox->end_reason = strdup(err->message);
        timer_stop(&sandbox->timer);
        port_close(&sandbox->port);
        egress_detach(sandbox);
        channel_close(sandbox);
        sandbox_check_alive(sandbox, &ended);
        gate_close(sandbox, &ended);
        tasks_fail(sandbox, &ended);
        captures_fail(sandbox, &ended);
        if (sandbox->keep_files)
                log_error("cannot revive sandbox %s, whose files stay until it is destroyed: %s", sandbox->name,
                          err->message);
        if (sandbox->creator) {
                registry_release(sandbox);
                call_fail(TAKE_PTR(sandbox->creator), err);
        }
        if (sandbox->pool)
                pool_note_failure(sandbox);

        /* A build that is under way must finish first. */
        if (!sandbox->job_pending || crew_withdraw(&sandbox->job))
                tear_down(sandbox);
}

void sandbox_end(struct sandbox *sandbox, const char *format, ...)
{
        struct error err = { .kind = ERR_SANDBOX_ENDED };
        va_list arguments;
        va_start(arguments, format);
        vsnprintf(err.message, sizeof(err.message), format, arguments);
        va_end(arguments);

        log_info("sandbox %s of uid %u has ended: %s", sandbox->id, sandbox->blueprint.owner->uid, err.message);
        cJSON *details = cJSON_CreateObject();
        json_set_text(details, "reason", err.message);
        audit_note(sandbox->server, "ended", sandbox, details);
        sandbox_fail(sandbox, &err);
}

void sandbox_destroy(struct sandbox *sandbox, struct call *destroyer)
{
        struct error err;
        error_format(&err, ERR_CANCELLED, "it was destroyed");

        bool had_files = TAKE_VALUE(sandbox->keep_files, false);
        sandbox_fail(sandbox, &err);
        registry_release(sandbox);
        if (sandbox->state == SANDBOX_ENDED && had_files) {
                sandbox->state = SANDBOX_ENDING;
                sandbox->server->metrics.sandboxes++;
                tear_down(sandbox);
        }
        if (sandbox->state != SANDBOX_ENDED) {
                sandbox->destroyer = destroyer;
                return;
        }
        if (destroyer)
                call_reply(destroyer, NULL);
        sandbox_abandon(sandbox);
}

static void end_at_limit(struct sandbox *sandbox, enum limit_hit limit, int64_t usec)
{
        cJSON *details = cJSON_CreateObject();
        json_set_text(details, "limit", limit_hit_names[limit]);
        audit_note(sandbox->server, "limit", sandbox, details);
        sandbox->server->metrics.limit_hits[limit]++;
        sandbox_end(sandbox, "it reached its %s limit of %g s", limit_hit_names[limit], (double)usec / USEC_PER_SEC);
}

static void watch_clock(struct timer *timer)
{
        struct sandbox *sandbox = CONTAINER_OF(timer, struct sandbox, timer);
        const struct allowance *limits = &sandbox->blueprint.limits;
        int64_t age = (int64_t)((now_seconds() - sandbox->created) * USEC_PER_SEC);
        bool is_idle = LIST_EMPTY(&sandbox->tasks) && sandbox->approval_count == 0 && !sandbox->stalled;
        int64_t idle = is_idle ? now_usec() - sandbox->last_active : 0;
        int64_t to_live = limits->lifetime_usec > 0 ? limits->lifetime_usec - age : INT64_MAX;
        int64_t to_idle = limits->idle_usec > 0 ? limits->idle_usec - idle : INT64_MAX;

        if (to_live <= 0)
                end_at_limit(sandbox, HIT_LIFETIME, limits->lifetime_usec);
        else if (to_idle <= 0)
                end_at_limit(sandbox, HIT_IDLE, limits->idle_usec);
        else if (MIN(to_live, to_idle) < INT64_MAX)
                timer_start(timer, MAX(MIN(to_live, to_idle), USEC_PER_MSEC), watch_clock);
}

static void start_clock(struct sandbox *sandbox)
{
        const struct allowance *limits = &sandbox->blueprint.limits;
        sandbox->last_active = now_usec();
        if (limits->lifetime_usec > 0 || limits->idle_usec > 0)
                timer_start(&sandbox->timer, 0, watch_clock);
}

static void answer_creator(struct sandbox *sandbox)
{
        cJSON *result = cJSON_CreateObject();
        json_set_text(result, "sandbox", sandbox->id);
        sandbox->server->metrics.created++;
        call_reply(TAKE_PTR(sandbox->creator), result);
}

static void cancel_create(struct call *call)
{
        struct error err;
        error_format(&err, ERR_CANCELLED, "the create was cancelled");
        sandbox_fail(call->context, &err);
}

void sandbox_hand_over(struct sandbox *sandbox, struct call *creator)
{
        audit_set_subject(creator, sandbox);
        sandbox->creator = creator;
        creator->context = sandbox;
        creator->cancel = cancel_create;
        if (sandbox->state != SANDBOX_RUNNING)
                return;
        start_clock(sandbox);
        answer_creator(sandbox);
}

/* A second part of its build. */
static void link_to_host(struct sandbox *sandbox)
{
        struct cgroup cgroup = sandbox_cgroup(sandbox);
        struct error err;

        if (gate_has_host_rules(sandbox)) {
                error_format(&err, ERR_UNSUPPORTED,
                             "mode \"nat\" cannot keep to the profile's rules on 'host'; use \"proxy\"");
                sandbox_fail(sandbox, &err);
                return;
        }
        int fd = network_open_namespace(&cgroup, sandbox->first_host_id);
        if (fd < 0) {
                sandbox_end(sandbox, "its network namespace cannot be opened: %s", strerror(-fd));
                return;
        }
        sandbox->job.fds[sandbox->job.fd_count++] = fd;
        frame_put_number(&sandbox->job.fields, "first_host_id", sandbox->first_host_id);
        submit_job(sandbox, &sandbox->server->linkers, JOB_LINK, on_built);
}

static void begin_running(struct sandbox *sandbox)
{
        if (sandbox->blueprint.network == NETWORK_NAT && sandbox->job.type == JOB_BUILD) {
                link_to_host(sandbox);
                return;
        }

        /* One that has run before may hold work, and is better off without a network than ended. */
        struct error err;
        if (MIN(egress_attach(sandbox, &err), channel_open(sandbox, &err)) < 0) {
                if (sandbox->creator || sandbox->pool) {
                        sandbox_fail(sandbox, &err);
                        return;
                }
                log_warning("sandbox %s: %s", sandbox->id, err.message);
        }
        sandbox->state = SANDBOX_RUNNING;
        sandbox->keep_files = false;
        timer_stop(&sandbox->timer);
        if (sandbox->pool)
                pool_note_ready(sandbox);
        else
                start_clock(sandbox);
        if (sandbox->creator)
                answer_creator(sandbox);
}

static void note_init_death(struct sandbox *sandbox)
{
        struct cgroup cgroup = sandbox_cgroup(sandbox);
        bool short_of_memory = cgroup_count(&cgroup, COUNTER_OOM_KILLS) > 0;
        sandbox_end(sandbox, "its init process died%s", short_of_memory ? ", perhaps at the memory limit" : "");
}

static void on_start_timeout(struct timer *timer)
{
        sandbox_end(CONTAINER_OF(timer, struct sandbox, timer), "it did not start within %d s", LIMIT_START_S);
}

static void on_built(void *context, struct fields result, const struct error *failure)
{
        struct sandbox *sandbox = context;

        sandbox->job_pending = false;
        sandbox->first_host_id = fields_number(result, "first_host_id", sandbox->first_host_id);
        if (sandbox->state == SANDBOX_ENDING)
                tear_down(sandbox);
        else if (failure)
                sandbox_fail(sandbox, failure);
        else if (sandbox->port.ended)
                note_init_death(sandbox);
        else if (sandbox->greeted)
                begin_running(sandbox);
        else
                timer_start(&sandbox->timer, LIMIT_START_S * USEC_PER_SEC, on_start_timeout);
}

/* The first frame is init's greeting, or the reason why the builder's child did not get that far. */
static void take_greeting(struct sandbox *sandbox, const struct frame *frame)
{
        struct error err;
        if (frame->header.type != GUEST_READY) {
                frame_read_error(frame->fields, &err);
                sandbox_fail(sandbox, &err);
        } else if (fields_number(frame->fields, "version", 0) != GUEST_VERSION) {
                /* One that an earlier daemon built may hold work, which the next start revives with a new init. */
                sandbox->keep_files |= sandbox->state == SANDBOX_RUNNING && !sandbox->blueprint.in_memory;
                sandbox_end(sandbox, "its init speaks version %" PRId64 " of the frames, and this sbxd %d",
                            fields_number(frame->fields, "version", 0), GUEST_VERSION);
        } else {
                sandbox->greeted = true;
                if (sandbox->state == SANDBOX_STARTING && !sandbox->job_pending)
                        begin_running(sandbox);
        }
}

static void on_guest_event(struct port *port)
{
        struct sandbox *sandbox = CONTAINER_OF(port, struct sandbox, port);
        struct frame frame;

        for (;;) {
                frame_peek(&port->in, 0, &frame);
                size_t limit = sandbox->greeted ? task_reply_limit(sandbox, frame.header.call) : 4 * KIB;
                int r = frame_peek(&port->in, limit, &frame);
                if (r == 0)
                        break;
                if (r < 0 || limit == 0)
                        sandbox_end(sandbox, "its init sent a frame that was too long or not asked for");
                else if (sandbox->greeted)
                        task_take_reply(sandbox, &frame);
                else
                        take_greeting(sandbox, &frame);
                if (!port_is_open(port))
                        return;
                buffer_consume(&port->in, frame_size(&frame));
        }
        port_flush(port);
        /* While the builder is at work, it knows the cause better. */
        if (port->ended && !sandbox->job_pending)
                note_init_death(sandbox);
}

static void open_control(struct sandbox *sandbox, int fd)
{
        port_open(&sandbox->port, fd, &sandbox->blueprint.owner->buffered_bytes, on_guest_event);
}

void sandbox_resume(struct sandbox *sandbox, int control_fd)
{
        sandbox->has_had_jobs = true;
        sandbox_thaw(sandbox);
        open_control(sandbox, control_fd);
        begin_running(sandbox);
}

int sandbox_start(struct sandbox *sandbox, const struct sandbox_spec *spec, int *folder_fds, struct error *err)
{
        struct server *server = sandbox->server;
        const struct blueprint *blueprint = &sandbox->blueprint;
        const struct profile *profile = policy_find(&server->policy, blueprint->profile);
        int ends[2];

        if (!profile)
                return error_set(err, ERR_NOT_FOUND, "there is no profile '%s' any more", blueprint->profile);
        if (layers_write_paths(blueprint->layers, &sandbox->job.fields, err) < 0)
                return -EINVAL;
        int r = port_socket_pair(ends);
        if (r < 0)
                return error_errno(err, r, "make the sandbox's socket");

        struct sandbox_spec whole = *spec;
        whole.id = sandbox->place;
        whole.owner = blueprint->owner->uid;
        whole.owner_memory_bytes = blueprint->owner->quota->memory_bytes;
        whole.owner_pids = blueprint->owner->quota->pids;
        whole.in_memory = blueprint->in_memory;
        whole.preallocated = blueprint->preallocated;
        whole.reserve_bytes = server->config.disk_reserve_bytes;
        whole.limits = blueprint->limits;
        whole.filter = profile->filter.data;
        whole.filter_size = profile->filter.size;
        /* The owner may have chosen what the image's shell is. This also keeps a review's copy still. */
        whole.idle = !profile_is_open_to(profile, TOOL_BASH);
        spec_write(&whole, &sandbox->job.fields);

        open_control(sandbox, ends[0]);
        network_configure(sandbox);
        sandbox->job.fds[0] = ends[1];
        for (size_t i = 0; i < spec->folder_count; i++)
                sandbox->job.fds[1 + i] = TAKE_FD(folder_fds[i]);
        sandbox->job.fd_count = 1 + spec->folder_count;
        submit_job(sandbox, &server->builders, JOB_BUILD, on_built);
        return 0;
}

bool sandbox_keep_variables(struct sandbox *sandbox, const cJSON *settings)
{
        const cJSON *env = json_get(settings, "env");
        const cJSON *secrets = json_get(settings, "secrets");

        if (cJSON_GetArraySize(env) + cJSON_GetArraySize(secrets) == 0)
                return false;
        secrets_collect(&sandbox->secrets, secrets);
        sandbox->variables = cJSON_CreateObject();
        json_set(sandbox->variables, "env", cJSON_Duplicate(env, true));
        json_set(sandbox->variables, "secrets", cJSON_Duplicate(secrets, true));
        return true;
}

void sandbox_configure(struct sandbox *sandbox, const cJSON *settings)
{
        if (!sandbox_keep_variables(sandbox, settings))
                return;
        size_t mark = frame_begin(&sandbox->port.out, GUEST_CONFIGURE, 0, 0);
        translate_env("env", json_get(settings, "env"), &sandbox->port.out);
        translate_env("secrets", json_get(settings, "secrets"), &sandbox->port.out);
        frame_end(&sandbox->port.out, mark);
        port_flush(&sandbox->port);
}
