/*
 * A rollback builds a successor from the snapshot, with the same id but a folder and cgroup of its own, while the
 * sandbox runs on. Only when the successor answers does it take the sandbox's claim, so a failure costs nothing.
 *
 * On disk, one rename decides: before it the successor has no record, and a new daemon removes it; after it, a new
 * daemon keeps the record with more rollbacks.
 */
#include "server/rollback.h"

#include <fcntl.h>
#include <string.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/io.h"
#include "sandbox/site.h"
#include "server/admission.h"
#include "server/capture.h"
#include "server/channel.h"
#include "server/gate.h"
#include "server/gateways.h"
#include "server/pool.h"
#include "server/record.h"
#include "server/registry.h"
#include "server/task.h"

enum {
        MIRRORS_WAIT_MS = 50
};

static int carry_gateway_counts(const struct sandbox *old, int to_fd)
{
        AUTO_DIR DIR *dir = list_folder_at(old->server->sandboxes_fd, old->place);
        if (!dir)
                return -errno;
        for (const struct dirent *entry; (entry = next_entry(dir));)
                if (strncmp(entry->d_name, SANDBOX_GATEWAY_PREFIX, strlen(SANDBOX_GATEWAY_PREFIX)) == 0 &&
                    linkat(dirfd(dir), entry->d_name, to_fd, entry->d_name, 0) < 0)
                        return -errno;
        return 0;
}

static int settle_on_disk(const struct sandbox *old, const struct sandbox *successor, struct error *err)
{
        AUTO_CLOSE int folder_fd = open_beneath(old->server->sandboxes_fd, successor->place, O_PATH | O_DIRECTORY);
        int r = folder_fd < 0 ? folder_fd : carry_gateway_counts(old, folder_fd);
        if (r == 0 && old->name[0])
                r = or_errno(renameat(folder_fd, SANDBOX_NEXT_RECORD, folder_fd, SANDBOX_RECORD));
        return r < 0 ? error_errno(err, r, "record it") : 0;
}

static void give_up(struct capture *capture, const struct error *cause)
{
        struct error err = *cause;
        if (err.kind == ERR_SANDBOX_ENDED)
                err.kind = ERR_IO;
        error_prefix(&err, "the rollback failed, and has changed nothing");
        call_fail(capture_end(capture), &err);
}

static void take_over(struct capture *capture)
{
        struct sandbox *old = capture->sandbox;
        struct sandbox *successor = TAKE_PTR(capture->successor);
        struct error reason;

        error_format(&reason, ERR_CANCELLED, "sandbox %s was rolled back", old->name[0] ? old->name : old->id);
        gate_close(old, &reason);
        tasks_fail(old, &reason);
        successor->approved_hosts = TAKE_PTR(old->approved_hosts);
        captures_move(old, successor);
        registry_replace(old, successor);
        sandbox_destroy(old, NULL);

        cJSON *result = cJSON_CreateObject();
        json_set_text(result, "sandbox", successor->id);
        call_reply(capture_end(capture), result);
}

/* Like on_running(), this is also called when the capture ends first, and destroys the successor. */
static void on_answered(void *context, const cJSON *result, const struct error *failure)
{
        struct capture *capture = context;
        struct error err;

        if (!capture->successor)
                return;
        if (failure || settle_on_disk(capture->sandbox, capture->successor, &err) < 0)
                give_up(capture, failure ? failure : &err);
        else
                take_over(capture);
}

/* Init serves frames in order, so any answer proves that it has the variables and the shell's state. */
static void on_running(void *context, const cJSON *result, const struct error *failure)
{
        struct capture *capture = context;
        if (capture->successor && failure)
                give_up(capture, failure);
        else if (capture->successor)
                task_begin_own(capture->successor, "shell_list", cJSON_CreateObject(), -1, on_answered, capture);
}

static int build(struct sandbox *successor, const struct sandbox *old, struct error *err)
{
        AUTO_BUFFER struct buffer record = { 0 };
        if (successor->name[0] && record_print(successor, old->variables, &record, err) < 0)
                return -ENOMEM;
        return sandbox_start(successor, &(struct sandbox_spec){ .record = record.data, .provisional = true }, NULL,
                             err);
}

/* The owner's quota of sandboxes does not apply, since their number stays the same. */
static int make_successor(struct capture *capture, const struct blueprint *blueprint, struct error *err)
{
        const struct sandbox *old = capture->sandbox;
        if (admission_check_daemon(old->server, blueprint, err) < 0)
                return -EAGAIN;
        struct sandbox *pooled =
                old->name[0] || old->gateways || old->channel ? NULL : pool_take(old->server, blueprint, false);
        struct sandbox *successor = capture->successor = pooled ? pooled : sandbox_new(old->server, blueprint, NULL);
        if (!successor)
                return error_errno(err, ENOMEM, "roll the sandbox back");

        FORMAT(successor->id, "%s", old->id);
        FORMAT(successor->name, "%s", old->name);
        successor->created = old->created;
        successor->rollbacks = old->rollbacks + 1;
        successor->gateways = cJSON_Duplicate(old->gateways, true);
        if (old->channel && channel_request(successor, err) < 0)
                return -ENOMEM;
        return pooled ? 0 : build(successor, old, err);
}

/* A sandbox's own snapshot has its `env` already, as the shell had changed it. */
static void configure(struct sandbox *successor, const struct sandbox *old, const struct snapshot *snapshot)
{
        AUTO_JSON cJSON *given = cJSON_Duplicate(old->variables, true);
        if (strcmp(snapshot->source, old->id) == 0)
                cJSON_DeleteItemFromObjectCaseSensitive(given, "env");
        sandbox_configure(successor, given);
        cJSON_Delete(successor->variables);
        successor->variables = cJSON_Duplicate(old->variables, true);
}

static int begin_rollback(struct capture *capture, struct error *err)
{
        const struct sandbox *old = capture->sandbox;
        const struct call *call = capture->call;
        struct blueprint blueprint = old->blueprint;

        const struct profile *profile =
                policy_select(&old->server->policy, blueprint.profile, &call->connection->caller, err);
        if (profile && mirrors_are_awaited(old->server, profile))
                return capture_repeat(capture, MIRRORS_WAIT_MS * USEC_PER_MSEC);
        const struct snapshot *snapshot = profile ? snapshot_find(call, err) : NULL;
        if (!snapshot || gateways_check(profile, NULL, old->blueprint.owner->uid, err) < 0 ||
            snapshot_draw(call, &blueprint, err) < 0)
                return -EINVAL;
        capture->layers = blueprint.layers;
        if (make_successor(capture, &blueprint, err) < 0)
                return -EINVAL;
        configure(capture->successor, old, snapshot);
        if (snapshot_restore_shell(call, capture->successor, err) < 0)
                return -EIO;

        struct call *creator = call_new_own(old->server, blueprint.owner, "create", cJSON_CreateObject());
        if (!creator)
                return error_errno(err, ENOMEM, "roll the sandbox back");
        creator->done = on_running;
        creator->done_context = capture;
        sandbox_hand_over(capture->successor, creator);
        return 0;
}

static int line_up(struct call *call, struct error *err)
{
        return capture_start(call, begin_rollback, err);
}

int method_rollback(struct call *call, struct error *err)
{
        struct sandbox *sandbox = registry_find(call, err);
        const struct snapshot *snapshot = sandbox ? snapshot_find(call, err) : NULL;
        if (!snapshot)
                return -ENOENT;
        if (sandbox->mounts)
                return error_set(err, ERR_UNSUPPORTED,
                                 "a sandbox with host folders cannot be rolled back; create one from the snapshot, "
                                 "and mount them again");

        /* While the call waits, the name could pass to another snapshot than the one that is judged here. */
        if (!json_set_text(json_get(call->request, "params"), "snapshot", snapshot->id))
                return error_errno(err, ENOMEM, "roll the sandbox back");
        /* What the sandbox itself once held has passed its rules. */
        if (strcmp(snapshot->source, sandbox->id) == 0)
                return line_up(call, err);
        call->proceed = line_up;
        return gate_pass_tree(call, sandbox, ACTION_WRITE, "/", err);
}
