#include "server/methods.h"

#include <signal.h>
#include <string.h>

#include "server/approvals.h"
#include "server/audit_read.h"
#include "server/capture.h"
#include "server/commit.h"
#include "server/create.h"
#include "server/diff.h"
#include "server/fork.h"
#include "server/images.h"
#include "server/registry.h"
#include "server/rollback.h"
#include "server/status.h"
#include "server/streams.h"
#include "server/task.h"
#include "server/tools.h"
#include "server/upkeep.h"

#define PARAM_CALL \
        { \
                "call", SCHEMA_ANY, .required = true \
        }
#define PARAM_NAME(key) \
        { \
                key, SCHEMA_NAME, .required = true \
        }

const struct schema any_text = { .type = SCHEMA_TEXT };
const char *const stream_modes[] = { "descriptors", "json", NULL };

static const char *const mount_modes[] = { "read_only", "copy_on_write", NULL };
static const struct schema no_params[] = { { 0 } };

static const struct schema mount_params[] = {
        { "target", SCHEMA_TEXT, .required = true, .min = 1, .max = LIMIT_PATH_BYTES },
        { "mode", SCHEMA_TEXT, .choices = mount_modes },
        { 0 },
};
static const struct schema mount_item = { .type = SCHEMA_OBJECT, .members = mount_params };

static const struct schema create_params[] = {
        { "image", SCHEMA_NAME },
        { "snapshot", SCHEMA_NAME },
        { "profile", SCHEMA_NAME },
        { "name", SCHEMA_NAME },
        { "storage", SCHEMA_TEXT, .choices = storage_names },
        PARAM_ENV,
        { "secrets", SCHEMA_MAP, .max = LIMIT_SECRETS, .members = &any_text },
        { "gateways", SCHEMA_MAP, .max = LIMIT_GATEWAYS, .members = &own_gateway_item },
        { "tool_channel", SCHEMA_FLAG },
        { "limits", SCHEMA_OBJECT, .members = allowance_schema },
        { "mounts", SCHEMA_ARRAY, .max = LIMIT_MOUNTS, .members = &mount_item },
        { "wait_s", SCHEMA_NUMBER, .max = LIMIT_TIMEOUT_S },
        { 0 },
};

static const struct schema decide_params[] = {
        PARAM_NAME("approval"),
        { "allow", SCHEMA_FLAG, .required = true },
        { "reason", SCHEMA_TEXT, .max = LIMIT_RULE_TEXT_BYTES },
        { 0 },
};

static const struct schema audit_params[] = {
        { "sandbox", SCHEMA_NAME },
        { "event", SCHEMA_NAME },
        { "uid", SCHEMA_INTEGER, .max = UINT32_MAX },
        { "after", SCHEMA_INTEGER },
        { 0 },
};

static const struct schema layer_params[] = {
        { "size_bytes", SCHEMA_INTEGER, .required = true },
        { "digest", SCHEMA_TEXT },
        { "diff_id", SCHEMA_TEXT },
        { 0 },
};
static const struct schema layer_item = { .type = SCHEMA_OBJECT, .members = layer_params };

static const struct schema import_params[] = {
        PARAM_NAME("name"),
        PARAM_STREAM(true),
        { "layers", SCHEMA_ARRAY, .min = 1, .max = LIMIT_IMAGE_TARS, .members = &layer_item },
        { 0 },
};

static const struct method daemon_methods[] = {
        { "create", method_create, create_params },
        { "destroy", method_destroy, FIELDS(PARAM_SANDBOX), .unmetered = true, .only_stops = true },
        { "list", method_list, FIELDS({ "all", SCHEMA_FLAG }), .unmetered = true },
        { "inspect", method_inspect, FIELDS(PARAM_SANDBOX) },
        { "stats", method_stats, FIELDS(PARAM_SANDBOX) },
        { "prune", method_prune, no_params, .unmetered = true },

        { "snapshot", method_snapshot,
          FIELDS(PARAM_SANDBOX, { "name", SCHEMA_NAME }, { "lifetime_s", SCHEMA_NUMBER, .max = LIMIT_TIMEOUT_S },
                 { "temporary", SCHEMA_FLAG }) },
        { "fork", method_fork,
          FIELDS(PARAM_SANDBOX, { "count", SCHEMA_INTEGER, .min = 1, .max = LIMIT_FORK_COUNT },
                 { "name", SCHEMA_NAME }) },
        { "rollback", method_rollback, FIELDS(PARAM_SANDBOX, PARAM_NAME("snapshot")) },
        { "diff", method_diff,
          FIELDS(PARAM_SANDBOX, { "path", SCHEMA_TEXT, .min = 1, .max = LIMIT_PATH_BYTES }, { "patch", SCHEMA_FLAG },
                 { "max_patch_bytes", SCHEMA_INTEGER, .min = 1, .max = LIMIT_PATCH_BYTES }) },
        { "pause", method_pause, FIELDS(PARAM_SANDBOX) },
        { "resume", method_resume, FIELDS(PARAM_SANDBOX) },
        { "commit", method_commit, FIELDS(PARAM_SANDBOX, PARAM_NAME("name")) },
        { "snapshot_list", method_snapshot_list, no_params, .unmetered = true },
        { "snapshot_remove", method_snapshot_remove, FIELDS(PARAM_NAME("snapshot")), .unmetered = true },

        { "tools", method_tools,
          FIELDS({ "format", SCHEMA_TEXT, .choices = tool_formats }, { "profile", SCHEMA_NAME },
                 { "run_code", SCHEMA_FLAG }) },
        { "tool_call", method_tool_call,
          FIELDS(PARAM_SANDBOX, { "name", SCHEMA_TEXT, .required = true }, { "arguments", SCHEMA_ANY }) },

        { "cancel", method_cancel, FIELDS(PARAM_CALL), .unmetered = true, .only_stops = true },
        { "signal", method_signal,
          FIELDS(PARAM_CALL, { "signal", SCHEMA_INTEGER, .required = true, .min = 1, .max = NSIG - 1 }),
          .unmetered = true },
        { "resize", method_resize, FIELDS(PARAM_CALL, PARAM_ROWS, PARAM_COLUMNS) },
        { "input", method_input, FIELDS(PARAM_CALL, { "data", SCHEMA_TEXT }, { "end", SCHEMA_FLAG }) },

        { "approval_list", method_approval_list, no_params, .polls = true },
        { "approval_decide", method_approval_decide, decide_params },
        { "audit", method_audit, audit_params, .polls = true },

        { "image_import", method_image_import, import_params },
        { "image_export", method_image_export, FIELDS(PARAM_NAME("name"), PARAM_STREAM(false)) },
        { "image_remove", method_image_remove,
          FIELDS(PARAM_NAME("name"), { "owner", SCHEMA_INTEGER, .max = UINT32_MAX }), .unmetered = true },
        { "image_list", method_image_list, FIELDS({ "all", SCHEMA_FLAG }) },
        { "policy_list", method_policy_list, no_params },
        { "policy_show", method_policy_show, FIELDS(PARAM_NAME("profile")) },
        { "drain", method_drain, FIELDS({ "cancel", SCHEMA_FLAG }), .root_only = true },
        { "df", method_df, no_params },
        { "info", method_info, no_params },
        { "metrics", method_metrics, no_params },
        { 0 },
};

static const struct method *const tables[] = { guest_methods, daemon_methods };

cJSON *method_names(void)
{
        cJSON *names = cJSON_CreateArray();
        for (size_t i = 0; names && i < ARRAY_SIZE(tables); i++)
                for (const struct method *method = tables[i]; method->name; method++)
                        cJSON_AddItemToArray(names, cJSON_CreateString(method->name));
        return names;
}

const struct method *method_find(const char *name)
{
        for (size_t i = 0; i < ARRAY_SIZE(tables); i++)
                for (const struct method *method = tables[i]; method->name; method++)
                        if (strcmp(method->name, name) == 0)
                                return method;
        return NULL;
}
