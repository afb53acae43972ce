/* A confined copier compares the files (image/changes.h). It has read a sandbox's bytes, so its result is not trusted.
 */
#include "server/diff.h"

#include "base/fs.h"
#include "server/capture.h"
#include "server/gate.h"
#include "server/network.h"
#include "server/registry.h"
#include "server/review.h"
#include "server/secrets.h"
#include "server/translate.h"

static const struct schema change_fields[] = {
        { "path", SCHEMA_TEXT, .required = true },
        { "change", SCHEMA_TEXT, .required = true },
        { "type", SCHEMA_TEXT, .required = true },
        { "size", SCHEMA_INTEGER },
        { "mode", SCHEMA_INTEGER },
        { "uid", SCHEMA_INTEGER },
        { "gid", SCHEMA_INTEGER },
        { "old_path", SCHEMA_TEXT },
        { "old_size", SCHEMA_INTEGER },
        { "old_mode", SCHEMA_INTEGER },
        { "old_uid", SCHEMA_INTEGER },
        { "old_gid", SCHEMA_INTEGER },
        { 0 },
};

static const struct schema left_out_fields[] = {
        { "path", SCHEMA_TEXT, .required = true },
        { "reason", SCHEMA_TEXT, .required = true },
        { 0 },
};

static const struct schema result_fields[] = {
        { "changes", SCHEMA_ARRAY, .members = change_fields },
        { "patch", SCHEMA_TEXT },
        { "left_out", SCHEMA_ARRAY, .members = left_out_fields },
        { "truncated", SCHEMA_FLAG },
        { 0 },
};

/* Mount points, which a sandbox gets if its image lacks them. */
static const char *const furniture[] = { "/dev", "/proc", "/sys" };

static void normal_top(const struct call *call, struct buffer *top)
{
        rules_normal_path(top, GUEST_WORKDIR, json_text(call->params, "path", "/"));
}

/* Keeps a folder out of the diff, and says so in its result. A diff of nothing else is an error. */
static int withhold(struct capture *capture, const char *top, const char *folder, const char *reason)
{
        if (is_within(top, folder))
                return -EACCES;
        if (!is_within(folder, top))
                return 0;
        cJSON *entry = json_append_object(capture->withheld);
        json_set_text(entry, "path", folder);
        json_set_text(entry, "reason", reason);
        frame_put_text(&capture->job.fields, "omitted", folder);
        return 0;
}

static int omit_paths(struct capture *capture, const char *top, struct error *err)
{
        const struct sandbox *sandbox = capture->sandbox;
        const cJSON *mount;

        capture->withheld = cJSON_CreateArray();
        if (gate_holds_outputs(sandbox) && withhold(capture, top, REVIEWED_FOLDER, "review") < 0)
                return error_set(err, ERR_DENIED,
                                 "profile '%s' lets " REVIEWED_FOLDER
                                 " leave only as a download, after a submit that was approved",
                                 sandbox->blueprint.profile);
        cJSON_ArrayForEach(mount, sandbox->mounts) {
                AUTO_BUFFER struct buffer target = { 0 };
                rules_normal_path(&target, "/", json_text(mount, "target", ""));
                if (withhold(capture, top, buffer_text(&target), "mount") < 0)
                        return error_set(err, ERR_UNSUPPORTED,
                                         "%.900s is a host folder, whose changes a diff does not see",
                                         buffer_text(&target));
        }
        for (size_t i = 0; i < ARRAY_SIZE(furniture); i++)
                frame_put_text(&capture->job.fields, "omitted", furniture[i]);
        network_list_files(sandbox, &capture->job.fields);
        return 0;
}

static int finish_diff(struct capture *capture, struct error *err)
{
        cJSON *result = translate_result(result_fields, capture->result);
        cJSON *left_out = json_get(result, "left_out");

        while (left_out && cJSON_GetArraySize(capture->withheld) > 0)
                cJSON_AddItemToArray(left_out, cJSON_DetachItemFromArray(capture->withheld, 0));
        secrets_mask_json(&capture->sandbox->secrets, result);
        return call_reply(capture_end(capture), result);
}

static int64_t patch_bytes_of(const struct call *call)
{
        return json_flag(call->params, "patch", false)
                       ? json_integer(call->params, "max_patch_bytes", DEFAULT_PATCH_BYTES)
                       : 0;
}

static int begin_diff(struct capture *capture, struct error *err)
{
        const struct sandbox *sandbox = capture->sandbox;
        struct buffer *fields = &capture->job.fields;
        AUTO_BUFFER struct buffer top = { 0 };

        normal_top(capture->call, &top);
        if (top.failed)
                return error_errno(err, ENOMEM, "start the diff");
        if (omit_paths(capture, top.data, err) < 0 || layers_write_paths(sandbox->blueprint.layers, fields, err) < 0 ||
            call_reserve(capture->call, patch_bytes_of(capture->call), err) < 0)
                return -EINVAL;
        frame_put_text(fields, "path", top.data);
        frame_put_number(fields, "first_host_id", sandbox->first_host_id);
        frame_put_number(fields, "patch_bytes", patch_bytes_of(capture->call));
        frame_put_bytes(fields, "secrets", buffer_text(&sandbox->secrets), sandbox->secrets.size);
        return capture_submit(capture, JOB_DIFF, finish_diff, err);
}

static int line_up(struct call *call, struct error *err)
{
        return capture_start(call, begin_diff, err);
}

int method_diff(struct call *call, struct error *err)
{
        struct sandbox *sandbox = registry_find(call, err);
        if (!sandbox || sandbox_check_tool(sandbox, TOOL_FILES, err) < 0)
                return -EINVAL;
        call->proceed = line_up;
        return gate_pass_tree(call, sandbox, ACTION_READ, json_text(call->params, "path", "/"), err);
}
