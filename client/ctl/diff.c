#include <inttypes.h>
#include <string.h>

#include "base/io.h"
#include "base/utf8.h"
#include "ctl/output.h"
#include "ctl/request.h"
#include "ctl/units.h"

static void describe_attributes(struct buffer *out, const cJSON *change)
{
        int64_t mode = json_integer(change, "mode", -1), old_mode = json_integer(change, "old_mode", -1);
        int64_t uid = json_integer(change, "uid", -1), old_uid = json_integer(change, "old_uid", -1);
        int64_t gid = json_integer(change, "gid", -1), old_gid = json_integer(change, "old_gid", -1);

        if (mode < 0 || old_mode < 0)
                return;
        if (mode != old_mode)
                buffer_printf(out, ", mode %" PRIo64 " -> %" PRIo64, old_mode, mode);
        if (uid != old_uid || gid != old_gid)
                buffer_printf(out, ", owner %" PRId64 ":%" PRId64 " -> %" PRId64 ":%" PRId64, old_uid, old_gid, uid,
                              gid);
}

static void print_change(const cJSON *change)
{
        AUTO_BUFFER struct buffer attributes = { 0 };
        const char *slash = strcmp(json_text(change, "type", ""), "folder") == 0 ? "/" : "";
        const char *from = json_text(change, "old_path", NULL);

        describe_attributes(&attributes, change);
        print_line("%-10s  %s%s%s%s%s", json_text(change, "change", ""), from ?: "", from ? "/ -> " : "",
                   json_text(change, "path", ""), slash, buffer_text(&attributes));
}

/* Only a terminal gets it escaped: anything else may be about to apply it. */
static void print_patch(const char *patch)
{
        AUTO_BUFFER struct buffer escaped = { 0 };
        if (isatty(STDOUT_FILENO))
                utf8_append_escaped(&escaped, patch, strlen(patch), true);
        fputs(isatty(STDOUT_FILENO) ? buffer_text(&escaped) : patch, stdout);
}

static const char *explain(const char *reason)
{
        static const char *const reasons[][2] = {
                { "binary", "it is not UTF-8 text" }, { "size", "it is too large; see --max-size" },
                { "git", "it is git's own" },         { "review", "it leaves only after a review" },
                { "mount", "it is a host folder" },
        };
        for (size_t i = 0; i < ARRAY_SIZE(reasons); i++)
                if (strcmp(reason, reasons[i][0]) == 0)
                        return reasons[i][1];
        return reason;
}

static void print_result(const cJSON *result)
{
        const cJSON *entry;
        if (json_get(result, "patch"))
                print_patch(json_text(result, "patch", ""));
        else
                cJSON_ArrayForEach(entry, json_get(result, "changes"))
                        print_change(entry);
        cJSON_ArrayForEach(entry, json_get(result, "left_out"))
                say("left out %s: %s", json_text(entry, "path", ""), explain(json_text(entry, "reason", "")));
        if (json_flag(result, "truncated", false))
                say("there is more than can be listed; give a narrower path");
}

static int run_diff(struct invocation *invocation, struct error *err)
{
        AUTO_JSON cJSON *params = sbx_params(invocation->operands[0]);
        const char *path = invocation->operands[1];

        if ((path && request_check_text(path, "the path", err) < 0) ||
            request_put_amount(invocation, "max-size", params, "max_patch_bytes", parse_size, err) < 0)
                return -EINVAL;
        json_set_text(params, "path", path);
        cJSON_AddBoolToObject(params, "patch", flag_given(invocation, "patch"));
        AUTO_JSON cJSON *result = invocation_call(invocation, "diff", TAKE_PTR(params), err);
        if (!result)
                return -EIO;
        if (flag_given(invocation, "json"))
                print_json(result);
        else
                print_result(result);
        return EXIT_SUCCESS;
}

static const struct flag diff_flags[] = {
        { "patch", 'p', NULL, "Print a patch, with names relative to PATH" },
        { "max-size", 0, "SIZE", "The most that the patch may hold, up to 16M (default: 4M)" },
        { 0 },
};

const struct command command_diff = {
        .name = "diff",
        .operands = "SANDBOX [PATH]",
        .min_operands = 1,
        .max_operands = 2,
        .first_kind = VALUE_SANDBOX,
        .summary = "Show what a sandbox has changed",
        .description = "List the files that differ from the image or snapshot that the sandbox started from, all or "
                       "those beneath PATH. What a patch cannot hold is named on stderr.",
        .flags = { diff_flags },
        .examples = {
                { "sbxctl diff work" },
                { "sbxctl diff work /testbed --patch | git apply", "Bring its edits into a checkout" },
        },
        .run = run_diff,
};
