#include "server/create.h"

#include <string.h>

#include "base/clock.h"
#include "base/io.h"
#include "server/admission.h"
#include "server/channel.h"
#include "server/gateways.h"
#include "server/host_folders.h"
#include "server/images.h"
#include "server/pool.h"
#include "server/record.h"
#include "server/registry.h"
#include "server/secrets.h"
#include "server/snapshots.h"
#include "server/translate.h"

/* The host's memory and disk send no event when they have room again. */
enum {
        RETRY_MS = 50,
        RETRY_USEC_PER_CALL = 500, /* so that a user's thousands of waiting creates cannot fill the loop */
};

/* What a create keeps while it waits for room. */
struct order {
        int64_t deadline;
        int folder_fds[LIMIT_MOUNTS];
        size_t folder_count;
};

static void order_free(struct order *order)
{
        close_many(order->folder_fds, order->folder_count);
        free(order);
}

static void cleanup_blueprint(struct blueprint *blueprint)
{
        layer_release(&blueprint->layers);
}

static int draw_blueprint(const struct call *call, const struct profile *profile, struct blueprint *blueprint,
                          struct error *err)
{
        const char *storage = json_text(call->params, "storage", json_text(profile->json, "storage", "disk"));

        *blueprint = (struct blueprint){
                .owner = call->user,
                .in_memory = strcmp(storage, "memory") == 0,
                .tools = tools_from_json(json_get(profile->json, "tools")),
                .network = network_mode_from_name(json_text(json_get(profile->json, "network"), "mode", "")),
                .limits = profile->limits,
        };
        if (gateways_check(profile, json_get(call->params, "gateways"), call->user->uid, err) < 0)
                return -EINVAL;
        if (allowance_narrow(&blueprint->limits, json_get(call->params, "limits"), err) < 0) {
                error_prefix(err, "profile '%s'", profile->name);
                return -EINVAL;
        }
        if (blueprint->limits.io_bytes_per_s > 0 && blueprint->limits.disk_bytes == 0 && !blueprint->in_memory)
                return error_set(err, ERR_UNSUPPORTED,
                                 "limits.io_bytes_per_s needs a disk of its own: set limits.disk_bytes");
        blueprint->preallocated = !blueprint->in_memory && json_flag(profile->json, "preallocate", false);
        if (blueprint->preallocated && blueprint->limits.disk_bytes == 0)
                return error_set(err, ERR_UNSUPPORTED, "profile '%s' preallocates disks: set limits.disk_bytes",
                                 profile->name);
        FORMAT(blueprint->profile, "%s", profile->name);
        return json_get(call->params, "snapshot") ? snapshot_draw(call, blueprint, err)
                                                  : image_draw(call, blueprint, err);
}

static int build_anew(struct call *call, struct sandbox *sandbox, struct sandbox_spec *spec, struct error *err)
{
        struct order *order = call->context;
        AUTO_BUFFER struct buffer record = { 0 };

        sandbox->gateways = cJSON_Duplicate(json_get(call->params, "gateways"), true);
        if (!sandbox->gateways && json_get(call->params, "gateways"))
                return error_errno(err, ENOMEM, "make a sandbox");
        if (json_flag(call->params, "tool_channel", false) && channel_request(sandbox, err) < 0)
                return -ENOMEM;
        if (sandbox->name[0] && record_print(sandbox, call->params, &record, err) < 0)
                return -ENOMEM;
        spec->record = record.data;
        spec->owner_gid = call->connection->caller.gid;
        return sandbox_start(sandbox, spec, order->folder_fds, err);
}

/* Returns the sandbox, claimed and at least starting. */
static struct sandbox *obtain(struct call *call, struct error *err)
{
        struct server *server = call->server;
        const struct order *order = call->context;
        const char *name = json_text(call->params, "name", "");
        CLEANUP(cleanup_blueprint) struct blueprint blueprint = { 0 };
        struct sandbox_spec spec = { 0 };
        AUTO_JSON cJSON *mounts = NULL;

        const struct profile *profile = policy_select(
                &server->policy, json_text(call->params, "profile", DEFAULT_PROFILE), &call->connection->caller, err);
        if (!profile || draw_blueprint(call, profile, &blueprint, err) < 0 ||
            host_folders_check(json_get(call->params, "mounts"), order->folder_fds, profile, &spec, &mounts, err) < 0 ||
            (name[0] && registry_free_name(server, call->user, name, err) < 0))
                return NULL;
        bool may_be_pooled = !name[0] && !mounts && !json_get(call->params, "gateways") &&
                             !json_flag(call->params, "tool_channel", false);
        if ((may_be_pooled && pool_has_stock(server, &blueprint) ? admission_check_pooled
                                                                 : admission_check)(server, &blueprint, err) < 0)
                return NULL;

        bool is_usual = !json_get(call->params, "snapshot") &&
                        memcmp(&blueprint.limits, &profile->limits, sizeof(profile->limits)) == 0;
        struct sandbox *pooled = may_be_pooled ? pool_take(server, &blueprint, is_usual) : NULL;
        struct sandbox *sandbox = pooled ? pooled : sandbox_new(server, &blueprint, NULL);
        if (!sandbox) {
                error_format_errno(err, ENOMEM, "make a sandbox");
                return NULL;
        }
        FORMAT(sandbox->name, "%s", name);
        sandbox->mounts = TAKE_PTR(mounts);
        sandbox->created = now_seconds();
        if (registry_claim(sandbox, call->connection, err) == 0 &&
            (pooled || build_anew(call, sandbox, &spec, err) == 0))
                return sandbox;
        sandbox_destroy(sandbox, NULL);
        return NULL;
}

static void give_up(struct call *call, const struct error *err)
{
        order_free(call->context);
        call_fail(call, err);
}

static void cancel_waiting(struct call *call)
{
        struct error err;
        error_format(&err, ERR_CANCELLED, "the create was cancelled");
        give_up(call, &err);
}

static void attempt(struct timer *timer)
{
        struct call *call = CONTAINER_OF(timer, struct call, timer);
        struct order *order = call->context;
        struct error err;

        const char *profile = json_text(call->params, "profile", DEFAULT_PROFILE);
        if (mirrors_are_awaited(call->server, policy_find(&call->server->policy, profile))) {
                timer_start(timer, RETRY_MS * USEC_PER_MSEC, attempt);
                return;
        }
        struct sandbox *sandbox = obtain(call, &err);
        if (sandbox) {
                order_free(order);
                sandbox_configure(sandbox, call->params);
                if (snapshot_restore_shell(call, sandbox, &err) == 0) {
                        sandbox_hand_over(sandbox, call);
                        return;
                }
                sandbox_destroy(sandbox, NULL);
                call_fail(call, &err);
        } else if (err.retry && now_usec() < order->deadline) {
                timer_start(timer, MAX(RETRY_MS * USEC_PER_MSEC, call->user->calls * RETRY_USEC_PER_CALL), attempt);
        } else {
                give_up(call, &err);
        }
}

int method_create(struct call *call, struct error *err)
{
        size_t folder_count = cJSON_GetArraySize(json_get(call->params, "mounts"));
        struct order *order = calloc(1, sizeof(*order));
        if (!order)
                return error_errno(err, ENOMEM, "make a sandbox");

        order->deadline = now_usec() + (int64_t)(json_number(call->params, "wait_s", 0) * USEC_PER_SEC);
        call->context = order;
        call->cancel = cancel_waiting;
        if (port_claim_fds(&call->connection->port, order->folder_fds, folder_count))
                order->folder_count = folder_count;
        else
                error_format(err, ERR_INVALID_PARAMS,
                             "each of 'mounts' needs its folder's descriptor, sent as SCM_RIGHTS");

        if (order->folder_count != folder_count || translate_check_env(json_get(call->params, "env"), err) < 0 ||
            secrets_check(json_get(call->params, "secrets"), err) < 0 ||
            call_reserve(call, (int64_t)folder_count * DESCRIPTOR_COST, err) < 0)
                give_up(call, err);
        else
                attempt(&call->timer);
        return 0;
}
