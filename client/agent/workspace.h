/* An episode's sandbox, on a connection of its own: when that closes, for whatever reason, an unnamed sandbox ends. */
#pragma once

#include "agent/task.h"
#include "base/limit.h"
#include "lib/sbx.h"

struct workspace {
        struct sbx *sbx;
        char sandbox[LIMIT_NAME_BYTES + 1];
        char profile[LIMIT_NAME_BYTES + 1];
        bool kept;
        const cJSON *answers; /* the results of `tools` and `policy_show`, for a program that is in the sandbox */
};

/* Whether this program is in the sandbox. It then has no `sbx`, and only the functions from workspace_tools() to
 * workspace_picture(). */
static inline bool workspace_is_here(const struct workspace *workspace)
{
        return workspace->answers;
}

/* Connects, and settles the profile: `profile`, or else the widest usual one that the caller may use. */
int workspace_connect(struct workspace *workspace, const char *socket, const char *profile, struct error *err);

/* Makes the sandbox, copies the input in and runs the set-up command. With `keep`, the sandbox gets a name and lasts.
 */
int workspace_create(struct workspace *workspace, const struct task *task, bool keep, struct error *err);

/* Ends the sandbox, if there is one, even if it was to be kept. */
void workspace_destroy(struct workspace *workspace);
void workspace_close(struct workspace *workspace);

/* Like sbx_wait(), but an interrupt cancels the call; it then ends with what it has so far. */
cJSON *workspace_wait(struct workspace *workspace, int64_t call, struct error *err);

/* The results of `tools` and `policy_show` for the profile. */
cJSON *workspace_tools(struct workspace *workspace, const char *format, bool run_code, struct error *err);
cJSON *workspace_policy(struct workspace *workspace, struct error *err);

/* Runs a model's call. An interrupt cancels it. */
cJSON *workspace_tool_call(struct workspace *workspace, const char *name, const char *arguments, struct error *err);

int workspace_write(struct workspace *workspace, const char *path, const char *text, struct error *err);

/* {media_type, data} if the file is a PNG or a JPEG that a model can be sent, else NULL. */
cJSON *workspace_picture(struct workspace *workspace, const char *path);

/* The result of `submit`, for the answer in `output_dir` or else in the usual places. */
cJSON *workspace_submit(struct workspace *workspace, const char *output_dir, struct error *err);
