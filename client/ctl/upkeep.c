/* The commands that an operator needs before maintenance. */
#include "ctl/invocation.h"
#include "ctl/output.h"

static int run_df(struct invocation *invocation, struct error *err)
{
        AUTO_JSON cJSON *result = invocation_call(invocation, "df", NULL, err);
        if (!result)
                return -EIO;
        say_messages(json_get(result, "damaged"));
        if (flag_given(invocation, "json")) {
                print_json(result);
        } else {
                cJSON_DeleteItemFromObjectCaseSensitive(result, "damaged");
                table_print_fields(result);
        }
        return EXIT_SUCCESS;
}

const struct command command_df = {
        .name = "df",
        .summary = "Show what takes up the disk",
        .description = "Show the room on the state folder's disk, and how much of it the images and your snapshots and "
                       "sandboxes take, or everyone's for root.",
        .examples = { { "sbxctl df" } },
        .run = run_df,
};

static int run_drain(struct invocation *invocation, struct error *err)
{
        bool cancel = flag_given(invocation, "cancel");

        for (int64_t reported = 0;; sleep(1)) {
                cJSON *params = cJSON_CreateObject();
                cJSON_AddBoolToObject(params, "cancel", cancel);
                AUTO_JSON cJSON *result = invocation_call(invocation, "drain", params, err);
                if (!result)
                        return -EIO;
                int64_t left = json_integer(result, "unnamed", 0);
                if (cancel || left == 0) {
                        if (flag_given(invocation, "json"))
                                print_json(result);
                        return EXIT_SUCCESS;
                }
                if (TAKE_VALUE(reported, left) != left)
                        say("unnamed sandboxes left: %lld", (long long)left);
        }
}

static const struct flag drain_flags[] = {
        { "cancel", 0, NULL, "Accept new sandboxes again" },
        { 0 },
};

const struct command command_drain = {
        .name = "drain",
        .summary = "Refuse new sandboxes, and wait for the unnamed ones",
        .description = "Have the daemon refuse new sandboxes until it restarts, and wait until only named ones are "
                       "left, which outlive a restart. Root only.",
        .flags = { drain_flags },
        .examples = { { "sudo sbxctl drain && sudo systemctl restart sbxd" } },
        .run = run_drain,
};
