/* The commands that hold a sandbox still, and those on snapshots. */
#include "base/io.h"
#include "base/random.h"
#include "ctl/output.h"
#include "ctl/request.h"
#include "ctl/units.h"

/* Calls, and prints the result as JSON, or else its member `key`. Takes `params`. */
static int call_and_print(struct invocation *invocation, const char *method, cJSON *params, const char *key,
                          struct error *err)
{
        AUTO_JSON cJSON *result = invocation_call(invocation, method, params, err);
        if (!result)
                return -EIO;
        if (flag_given(invocation, "json"))
                print_json(result);
        else
                print_line("%s", json_text(result, key, ""));
        return EXIT_SUCCESS;
}

static int run_create(struct invocation *invocation, struct error *err)
{
        AUTO_JSON cJSON *params = sbx_params(invocation->operands[0]);
        if (request_put_text(invocation, "name", params, "name", err) < 0 ||
            request_put_amount(invocation, "lifetime", params, "lifetime_s", parse_duration, err) < 0)
                return -EINVAL;
        return call_and_print(invocation, "snapshot", TAKE_PTR(params), "snapshot", err);
}

static const struct flag create_flags[] = {
        { "name", 0, "NAME", "Its name" },
        { "lifetime", 0, "TIME", "Remove it after so long, as in 2h" },
        { 0 },
};

const struct command command_snapshot_create = {
        .name = "snapshot create",
        .operands = "SANDBOX",
        .min_operands = 1,
        .max_operands = 1,
        .first_kind = VALUE_SANDBOX,
        .summary = "Save a sandbox's files and shell",
        .description = "Save a sandbox's files, and its shell's folder, exported variables and functions, and print the "
                       "snapshot's id. Running processes, host folders and secrets are not saved.",
        .flags = { create_flags },
        .examples = {
                { "sbxctl snapshot create work --name ready" },
                { "sbxctl run --snapshot ready -- make test", "Start from it, as often as needed" },
        },
        .run = run_create,
};

static int run_list(struct invocation *invocation, struct error *err)
{
        static const struct column columns[] = {
                { "SNAPSHOT", "snapshot" },
                { "NAME", "name" },
                { "IMAGE", "image" },
                { "OWNER", "owner" },
                { "SIZE", "size_bytes" },
                { "CREATED", "created" },
                { 0 },
        };
        return invocation_list(invocation, "snapshot_list", NULL, "snapshots", columns, err);
}

static const struct flag list_flags[] = {
        { "quiet", 'q', NULL, "Print only the ids" },
        { 0 },
};

const struct command command_snapshot_list = {
        .name = "snapshot list",
        .aliases = "snapshot ls, snapshots",
        .summary = "List snapshots",
        .description =
                "List your snapshots, or everyone's for root. The size is what a snapshot adds to the one below.",
        .flags = { list_flags },
        .examples = { { "sbxctl snapshot list" } },
        .run = run_list,
};

static int run_remove(struct invocation *invocation, struct error *err)
{
        return invocation_call_each(invocation, "snapshot_remove", "snapshot", "removed", err);
}

static const struct flag remove_flags[] = {
        { "force", 'f', NULL, "Take a missing snapshot as removed" },
        { 0 },
};

const struct command command_snapshot_remove = {
        .name = "snapshot remove",
        .aliases = "snapshot rm",
        .operands = "SNAPSHOT...",
        .min_operands = 1,
        .max_operands = ANY_NUMBER,
        .first_kind = VALUE_SNAPSHOT,
        .rest_kind = VALUE_SNAPSHOT,
        .summary = "Remove snapshots",
        .description = "Remove snapshots. Sandboxes and snapshots that were made from one keep its files.",
        .flags = { remove_flags },
        .examples = { { "sbxctl snapshot remove ready" } },
        .run = run_remove,
};

static int run_fork(struct invocation *invocation, struct error *err)
{
        AUTO_JSON cJSON *params = sbx_params(invocation->operands[0]);
        char invented[sizeof("fork-") + RANDOM_ID_SIZE];
        char id[RANDOM_ID_SIZE];
        const cJSON *sandbox;

        /* Without names they would end with this connection. */
        random_id(id);
        FORMAT(invented, "fork-%s", id);
        json_set_text(params, "name", invented);
        if (request_put_text(invocation, "name", params, "name", err) < 0 ||
            request_put_amount(invocation, "count", params, "count", parse_count, err) < 0)
                return -EINVAL;
        AUTO_JSON cJSON *result = invocation_call(invocation, "fork", TAKE_PTR(params), err);
        if (!result)
                return -EIO;
        if (flag_given(invocation, "json")) {
                print_json(result);
                return EXIT_SUCCESS;
        }
        cJSON_ArrayForEach(sandbox, json_get(result, "sandboxes"))
                print_line("%s", cJSON_IsString(sandbox) ? sandbox->valuestring : "");
        return EXIT_SUCCESS;
}

static const struct flag fork_flags[] = {
        { "count", 0, "COUNT", "How many copies (default: 1)" },
        { "name", 0, "NAME", "Call them NAME-1, NAME-2 and so on (default: a random one)" },
        { 0 },
};

const struct command command_fork = {
        .name = "fork",
        .operands = "SANDBOX",
        .min_operands = 1,
        .max_operands = 1,
        .first_kind = VALUE_SANDBOX,
        .summary = "Make copies of a sandbox",
        .description = "Make sandboxes with this one's files, shell, profile and limits, and print their ids. Running "
                       "processes, host folders and secrets are not copied.",
        .flags = { fork_flags },
        .examples = { { "sbxctl fork work --count 8 --name try" } },
        .run = run_fork,
};

static int run_rollback(struct invocation *invocation, struct error *err)
{
        if (request_check_text(invocation->operands[1], "the snapshot's name", err) < 0)
                return -EINVAL;
        cJSON *params = sbx_params(invocation->operands[0]);
        json_set_text(params, "snapshot", invocation->operands[1]);
        return call_and_print(invocation, "rollback", params, "sandbox", err);
}

const struct command command_rollback = {
        .name = "rollback",
        .operands = "SANDBOX SNAPSHOT",
        .min_operands = 2,
        .max_operands = 2,
        .first_kind = VALUE_SANDBOX,
        .rest_kind = VALUE_SNAPSHOT,
        .summary = "Take a sandbox back to a snapshot",
        .description = "Replace a sandbox's files and shell with a snapshot's, end its processes, and print its id. It "
                       "keeps its id, name, profile, limits, network and secrets. If this fails, nothing has changed.",
        .examples = { { "sbxctl rollback work ready" } },
        .run = run_rollback,
};

static int run_commit(struct invocation *invocation, struct error *err)
{
        if (request_check_text(invocation->operands[1], "the image's name", err) < 0)
                return -EINVAL;
        cJSON *params = sbx_params(invocation->operands[0]);
        json_set_text(params, "name", invocation->operands[1]);
        return call_and_print(invocation, "commit", params, "digest", err);
}

const struct command command_commit = {
        .name = "commit",
        .operands = "SANDBOX IMAGE",
        .min_operands = 2,
        .max_operands = 2,
        .first_kind = VALUE_SANDBOX,
        .rest_kind = VALUE_IMAGE,
        .summary = "Make an image of a sandbox's files",
        .description = "Make an image of a sandbox's files, replacing any of that name, and print its digest. Root's "
                       "images are "
                       "shared, and others' are private.",
        .examples = { { "sbxctl commit work with-tools" } },
        .run = run_commit,
};

static int run_pause(struct invocation *invocation, struct error *err)
{
        return invocation_call_each(invocation, "pause", "sandbox", "paused", err);
}

const struct command command_pause = {
        .name = "pause",
        .operands = "SANDBOX...",
        .min_operands = 1,
        .max_operands = ANY_NUMBER,
        .first_kind = VALUE_SANDBOX,
        .rest_kind = VALUE_SANDBOX,
        .summary = "Freeze sandboxes",
        .description = "Freeze every process of each sandbox until it is resumed. It keeps its memory.",
        .examples = { { "sbxctl pause work" } },
        .run = run_pause,
};

static int run_resume(struct invocation *invocation, struct error *err)
{
        return invocation_call_each(invocation, "resume", "sandbox", "resumed", err);
}

const struct command command_resume = {
        .name = "resume",
        .aliases = "unpause",
        .operands = "SANDBOX...",
        .min_operands = 1,
        .max_operands = ANY_NUMBER,
        .first_kind = VALUE_SANDBOX,
        .rest_kind = VALUE_SANDBOX,
        .summary = "Let paused sandboxes go on",
        .description = "Let the processes of each paused sandbox go on.",
        .examples = { { "sbxctl resume work" } },
        .run = run_resume,
};
