#include "agent/episode.h"

#include <inttypes.h>
#include <math.h>
#include <sys/stat.h>

#include "agent/bounds.h"
#include "agent/confirm.h"
#include "agent/display.h"
#include "agent/folder.h"
#include "agent/interrupt.h"
#include "agent/page.h"
#include "agent/secret.h"
#include "agent/text.h"
#include "base/clock.h"
#include "base/io.h"

const char *stop_name(enum stop stop)
{
        static const char *const names[] = {
                [STOP_RUNNING] = "running",
                [STOP_SUBMITTED] = "submitted",
                [STOP_STEP_LIMIT] = "step_limit",
                [STOP_TOKEN_LIMIT] = "token_limit",
                [STOP_REQUEST_LIMIT] = "request_limit",
                [STOP_END_OF_RECORDING] = "end_of_recording",
                [STOP_INTERRUPTED] = "interrupted",
                [STOP_ERROR] = "error",
        };
        return names[stop];
}

enum stop stop_from_name(const char *name)
{
        enum stop stop = STOP_ERROR;
        while (stop != STOP_RUNNING && strcmp(stop_name(stop), name) != 0)
                stop--;
        return stop;
}

void episode_init(struct episode *episode, const struct options *options, const struct task *task)
{
        static const char *const totals[] = { "total_steps",      "turns",
                                              "prompt_tokens",    "cached_tokens",
                                              "generated_tokens", "environment_tokens",
                                              "model_time",       "tool_time" };

        *episode = (struct episode){ .options = options, .task = task };
        episode->pictures = cJSON_CreateArray();
        episode->trajectory = cJSON_CreateObject();
        json_set_text(episode->trajectory, "problem_statement", task->problem);
        episode->steps = json_array_at(episode->trajectory, "steps");
        episode->metadata = cJSON_AddObjectToObject(episode->trajectory, "metadata");
        json_set_text(episode->metadata, "answer", NULL);
        json_set_text(episode->metadata, "stop_reason", stop_name(STOP_RUNNING));
        json_set_text(episode->metadata, "llm_name", options->llm_name);
        for (size_t i = 0; i < ARRAY_SIZE(totals); i++)
                json_set_integer(episode->metadata, totals[i], 0);
}

void episode_free(struct episode *episode)
{
        workspace_close(&episode->workspace);
        cJSON_Delete(TAKE_PTR(episode->trajectory));
        cJSON_Delete(TAKE_PTR(episode->pictures));
        cJSON_Delete(TAKE_PTR(episode->picture));
        cJSON_Delete(TAKE_PTR(episode->submission));
}

bool episode_fail(struct episode *episode)
{
        secret_mask(episode->error.message);
        episode->stop = interrupted() && !episode->key_refused ? STOP_INTERRUPTED : STOP_ERROR;
        return false;
}

/* All that a replay needs to make the same sandbox. */
static void record_sandbox(struct episode *episode, const cJSON *inspected)
{
        const struct task *task = episode->task;
        cJSON *metadata = episode->metadata;

        json_set_text(metadata, "image", image_name(task->image));
        json_set_copy(metadata, "image_digest", json_get(inspected, "image_digest"));
        json_set_text(metadata, "profile", episode->workspace.profile);
        json_set_text(metadata, "working_dir", task->layout.working_dir);
        json_set_text(metadata, "input_dir", task->layout.input_dir);
        json_set_text(metadata, "output_dir", task->layout.output_dir);
        if (task->host_input_dir)
                json_set_text(metadata, "host_input_dir", task->host_input_dir);
        if (task->setup)
                json_set_text(metadata, "setup", task->setup);
        if (episode->workspace.kept)
                json_set_text(metadata, "sandbox", episode->workspace.sandbox);
}

bool episode_open(struct episode *episode)
{
        struct workspace *workspace = &episode->workspace;
        struct error *err = &episode->error;

        if (workspace_connect(workspace, episode->options->socket, episode->task->profile, err) < 0 ||
            workspace_create(workspace, episode->task, episode->options->keep || episode->options->inside, err) < 0)
                return episode_fail(episode);
        AUTO_JSON cJSON *inspected = sbx_call(workspace->sbx, "inspect", sbx_params(workspace->sandbox), err);
        record_sandbox(episode, inspected);
        return inspected || episode_fail(episode);
}

cJSON *episode_add_step(struct episode *episode, int64_t turn, const cJSON *call)
{
        const char *arguments = json_text(call, "arguments", "{}");
        cJSON *parameters = object_parse(arguments);
        cJSON *step = json_append_object(episode->steps);

        json_set_text(step, "thought", "");
        json_set_text(step, "reasoning_content", "");
        cJSON *action = cJSON_AddObjectToObject(step, "action");
        json_set_text(action, "function", json_text(call, "name", ""));
        json_set_text(step, "observation", "");
        cJSON *metadata = cJSON_AddObjectToObject(step, "metadata");
        json_set_integer(metadata, "step", turn);
        json_set_integer(metadata, "exec_time", 0);
        if (!parameters)
                json_set_text(metadata, "raw_arguments", arguments);
        json_set(action, "parameters", parameters ?: cJSON_CreateObject());

        json_set_integer(episode->metadata, "total_steps", json_integer(episode->metadata, "total_steps", 0) + 1);
        json_set_integer(episode->metadata, "turns", turn);
        return step;
}

void episode_count(struct episode *episode, cJSON *step, const char *key, int64_t amount)
{
        json_set_integer(json_get(step, "metadata"), key, amount);
        json_set_integer(episode->metadata, key, json_integer(episode->metadata, key, 0) + amount);
}

void episode_count_time(struct episode *episode, cJSON *step, const char *key, const char *total_key, int64_t usec)
{
        double total_usec = round(json_number(episode->metadata, total_key, 0) * USEC_PER_SEC) + (double)usec;
        json_set(json_get(step, "metadata"), key, cJSON_CreateNumber((double)usec / USEC_PER_SEC));
        json_set(episode->metadata, total_key, cJSON_CreateNumber(total_usec / USEC_PER_SEC));
}

void episode_observe(struct episode *episode, cJSON *step, const char *observation)
{
        secret_mask_json(json_set_text(step, "observation", observation));
        episode_count(episode, step, "environment_tokens", estimate_tokens(observation));
        if (episode->shown)
                display_observation(step);
}

/* Returns the observation that goes with the picture, if the step viewed one. */
static const char *fetch_picture(struct episode *episode, cJSON *step, const cJSON *result)
{
        const cJSON *parameters = json_get(json_get(step, "action"), "parameters");
        const char *path = json_text(parameters, "path", "");

        if (strcmp(json_text(result, "tool", ""), "editor") != 0 ||
            strcmp(json_text(parameters, "command", ""), "view") != 0)
                return NULL;
        episode->picture = workspace_picture(&episode->workspace, path);
        if (!episode->picture)
                return NULL;

        cJSON *metadata = json_get(step, "metadata");
        json_set(metadata, "ok", cJSON_CreateTrue());
        episode->picture_bytes += strlen(json_text(episode->picture, "data", ""));
        if (episode->folder && episode->picture_bytes <= AGENT_PAGE_EMBEDDED_BYTES) {
                json_set_integer(metadata, "picture", cJSON_GetArraySize(episode->pictures));
                cJSON_AddItemToArray(episode->pictures, cJSON_Duplicate(episode->picture, true));
        }
        return "The file is a picture.";
}

/* These are about the call, which the model can change; any other is a fault that it should not be blamed for. */
static bool is_for_the_model(const struct error *err)
{
        return err->kind == ERR_DENIED || err->kind == ERR_INVALID_PARAMS || err->kind == ERR_LIMIT_EXCEEDED ||
               err->kind == ERR_UNSUPPORTED || err->kind == ERR_TIMED_OUT;
}

static void run_call(struct episode *episode, cJSON *step, const cJSON *call)
{
        cJSON *metadata = json_get(step, "metadata");
        int64_t start = now_usec();
        AUTO_JSON cJSON *result = workspace_tool_call(&episode->workspace, json_text(call, "name", ""),
                                                      json_text(call, "arguments", "{}"), &episode->error);
        episode_count_time(episode, step, "tool_time", "tool_time", now_usec() - start);

        bool ok = result && json_flag(result, "ok", true) && json_integer(result, "exit_code", 0) == 0;
        json_set(metadata, "ok", cJSON_CreateBool(ok));
        json_set_copy(metadata, "tool", json_get(result, "tool"));
        json_set_copy(metadata, "exit_code", json_get(result, "exit_code"));
        if (json_get(result, "error"))
                json_set_copy(metadata, "error", json_get(result, "error"));
        if (!result) {
                json_set_text(metadata, "error", error_kind_name(episode->error.kind));
                episode_observe(episode, step, episode->error.message);
                if (!is_for_the_model(&episode->error))
                        episode_fail(episode);
                return;
        }

        episode_observe(episode, step, fetch_picture(episode, step, result) ?: json_text(result, "text", ""));
        cJSON_Delete(TAKE_PTR(episode->submission));
        if (ok && strcmp(json_text(result, "tool", ""), "submit") == 0) {
                episode->submitted = true;
                episode->submission = TAKE_PTR(result);
        }
}

void episode_act(struct episode *episode, cJSON *step, const cJSON *call)
{
        AUTO_BUFFER struct buffer refusal = { 0 };

        cJSON_Delete(TAKE_PTR(episode->picture));
        if (episode->shown)
                display_action(step);
        if (!episode->options->confirm || confirm_action(&refusal)) {
                run_call(episode, step, call);
        } else {
                json_set(json_get(step, "metadata"), "declined", cJSON_CreateTrue());
                episode_observe(episode, step, buffer_text(&refusal));
        }
        if (interrupted())
                episode->stop = STOP_INTERRUPTED;
}

static void record_state(struct episode *episode)
{
        const struct options *options = episode->options;
        cJSON *metadata = episode->metadata;
        double cached = json_number(metadata, "cached_tokens", 0);
        double cost = (json_number(metadata, "prompt_tokens", 0) - cached) * options->price_input +
                      cached * (options->price_cached < 0 ? options->price_input : options->price_cached) +
                      json_number(metadata, "generated_tokens", 0) * options->price_output;

        if (options->price_input > 0 || options->price_output > 0)
                json_set(metadata, "cost", cJSON_CreateNumber(cost / 1e6));
        json_set_text(metadata, "stop_reason", stop_name(episode->stop));
        if (episode->stop == STOP_ERROR)
                json_set_text(metadata, "error", episode->error.message);
        if (episode->folder || episode->stop != STOP_RUNNING)
                secret_mask_json(episode->trajectory);
}

bool episode_note_fault(struct episode *episode, int code, const struct error *err)
{
        bool is_final = err->kind == ERR_SANDBOX_ENDED || err->kind == ERR_DENIED || err->kind == ERR_NOT_FOUND;
        episode->is_incomplete |= code != -EIO || !is_final;
        if (episode->stop == STOP_ERROR || episode->stop == STOP_INTERRUPTED) {
                if (episode->shown && strcmp(err->message, episode->error.message) != 0)
                        display_warning("%s", err->message);
                return false;
        }
        episode->error = *err;
        return episode_fail(episode);
}

/* A batch does an unfinished episode again, so its saves on the way are only for watching, and each costs two syncs. */
static bool is_time_to_save(struct episode *episode)
{
        if (!episode->options->tasks || episode->stop != STOP_RUNNING)
                return true;
        if (now_usec() < episode->next_save_usec)
                return false;
        episode->next_save_usec = now_usec() + AGENT_BATCH_SAVE_S * USEC_PER_SEC;
        return true;
}

bool episode_save(struct episode *episode)
{
        struct error err;
        if (!is_time_to_save(episode))
                return true;
        record_state(episode);
        int r = episode->folder ? folder_save_json(episode->folder, "trajectory.json", episode->trajectory, &err) : 0;
        if (r >= 0)
                return true;
        /* The disk is then the sandbox's, which the model may have filled and may yet clear. */
        if (workspace_is_here(&episode->workspace))
                return false;
        episode_note_fault(episode, r, &err);
        record_state(episode);
        return false;
}

static int fetch_answer(struct episode *episode, struct error *err)
{
        const char *output_dir = episode->task->layout.output_dir;
        if (!episode->submission || strcmp(output_dir, DEFAULT_OUTPUT_DIR) != 0) {
                cJSON_Delete(episode->submission);
                episode->submission = workspace_submit(&episode->workspace, output_dir, err);
        }
        json_set_copy(episode->metadata, "answer", json_get(episode->submission, "answer"));
        json_set_copy(episode->metadata, "files", json_get(episode->submission, "files"));
        return episode->submission ? 0 : -EIO;
}

static int fetch_files(struct episode *episode, struct error *err)
{
        struct workspace *workspace = &episode->workspace;
        const char *output_dir = episode->task->layout.output_dir;
        struct sbx_copied copied = { 0 };
        char files[PATH_MAX];

        if (FORMAT(files, "%s/files", episode->folder) < 0 || (mkdir(files, 0777) < 0 && errno != EEXIST))
                return error_errno(err, errno, "make %s/files", episode->folder);

        /* A model that has removed its output folder, or put something else there, has merely left no files. */
        cJSON *params = sbx_params(workspace->sandbox);
        json_set_text(params, "path", output_dir);
        AUTO_JSON cJSON *status = sbx_call(workspace->sbx, "stat", params, err);
        if (!status && err->kind != ERR_NOT_FOUND && err->kind != ERR_INVALID_PARAMS)
                return -EIO;
        if (strcmp(json_text(status, "type", ""), "folder") != 0) {
                display_warning("%s is no longer a folder, so there are no output files", output_dir);
                return 0;
        }

        int r = sbx_copy_out(workspace->sbx, workspace->sandbox, output_dir, files, &copied, err);
        if (r < 0)
                return r;
        if (copied.skipped > 0)
                display_warning("%" PRId64 " unsafe or special files were left out of %s", copied.skipped, files);
        return 0;
}

/* Only a record: a profile that forbids it, or a sandbox that has ended, is no fault of the run. */
static void fetch_changes(struct episode *episode)
{
        struct error err;
        cJSON *params = sbx_params(episode->workspace.sandbox);
        json_set_text(params, "path", episode->task->layout.working_dir);
        cJSON_AddTrueToObject(params, "patch");
        json_set_integer(params, "max_patch_bytes", AGENT_PATCH_BYTES);

        cJSON *diff = sbx_call(episode->workspace.sbx, "diff", params, &err);
        if (!diff)
                json_set_text(diff = cJSON_CreateObject(), "error", err.message);
        json_set(episode->trajectory, "diff", diff);
}

void episode_finish(struct episode *episode)
{
        struct error err;

        if (episode->workspace.sandbox[0]) {
                int r = fetch_answer(episode, &err);
                if (r < 0)
                        episode_note_fault(episode, r, &err);
                r = episode->folder ? fetch_files(episode, &err) : 0;
                if (r < 0)
                        episode_note_fault(episode, r, &err);
                if (episode->folder)
                        fetch_changes(episode);
        }
        workspace_close(&episode->workspace);
        if (episode->folder)
                json_set_copy(episode->trajectory, "input_files", episode->task->input_files);
        if (episode_save(episode) && episode->folder &&
            page_write(episode->folder, episode->trajectory, episode->pictures, &err) < 0)
                display_warning("%s", err.message);
}
