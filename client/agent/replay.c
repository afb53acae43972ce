/*
 * Runs a trajectory's actions again, with no model. A trajectory may be a stranger's, so it chooses nothing on the
 * host: the input folder that it names is mentioned, and never copied.
 */
#include <inttypes.h>
#include <sys/stat.h>

#include "agent/bounds.h"
#include "agent/commands.h"
#include "agent/display.h"
#include "agent/text.h"

struct tally {
        size_t compared;
        size_t different;
};

cJSON *trajectory_load(const char *given, struct error *err)
{
        AUTO_BUFFER struct buffer path = { 0 };
        AUTO_BUFFER struct buffer text = { 0 };
        struct stat status;

        bool folder = stat(given, &status) == 0 && S_ISDIR(status.st_mode);
        buffer_printf(&path, "%s%s", given, folder ? "/trajectory.json" : "");
        if (text_load(buffer_text(&path), AGENT_DOCUMENT_BYTES, &text, err) < 0)
                return NULL;
        AUTO_JSON cJSON *trajectory = reply_parse(buffer_text(&text), text.size, err);
        if (cJSON_IsArray(json_get(trajectory, "steps")))
                return TAKE_PTR(trajectory);
        if (trajectory)
                error_format(err, ERR_INVALID_PARAMS, "this is no trajectory: it has no list of steps");
        error_prefix(err, "%s", buffer_text(&path));
        return NULL;
}

/* NULL if the step ran nothing. */
static cJSON *recorded_call(const cJSON *recorded)
{
        const cJSON *action = json_get(recorded, "action");
        const cJSON *metadata = json_get(recorded, "metadata");
        AUTO_BUFFER struct buffer arguments = { 0 };

        if (!*json_text(action, "function", "") || json_flag(metadata, "declined", false))
                return NULL;
        if (json_get(action, "parameters"))
                json_print(&arguments, json_get(action, "parameters"));
        cJSON *call = cJSON_CreateObject();
        json_set_text(call, "name", json_text(action, "function", ""));
        json_set_text(call, "arguments", json_text(metadata, "raw_arguments", arguments.data));
        return call;
}

static void compare(const cJSON *recorded, cJSON *step, struct tally *tally)
{
        const char *then = json_text(recorded, "observation", NULL);
        const char *now = json_text(step, "observation", "");

        tally->compared += then != NULL;
        if (!then || strcmp(then, now) == 0)
                return;
        tally->different++;
        json_set_text(json_get(step, "metadata"), "recorded_observation", then);
        display_difference(then, now);
}

static void replay_step(struct episode *episode, const cJSON *recorded, int64_t number, struct tally *tally)
{
        const cJSON *metadata = json_get(recorded, "metadata");
        AUTO_JSON cJSON *call = recorded_call(recorded);
        if (!call)
                return;

        number = json_integer(metadata, "step", number);
        cJSON *step = episode_add_step(episode, number, call);
        json_set_text(step, "thought", json_text(recorded, "thought", ""));
        display_heading("Step %" PRId64, number);
        if (*json_text(step, "thought", ""))
                display_block("Recorded remark", json_text(step, "thought", ""));
        episode_act(episode, step, call);
        if (episode->stop == STOP_RUNNING)
                compare(recorded, step, tally);

        /* Later steps may search an observation that was moved to a file. */
        const char *moved_to = json_text(metadata, "moved_to", NULL);
        struct error ignored;
        if (moved_to &&
            workspace_write(&episode->workspace, moved_to, json_text(step, "observation", ""), &ignored) == 0)
                json_set_text(json_get(step, "metadata"), "moved_to", moved_to);
        episode_save(episode);
}

int command_replay(const struct options *options, struct error *err)
{
        AUTO_JSON cJSON *trajectory = trajectory_load(options->trajectory, err);
        if (!trajectory)
                return -EINVAL;

        const cJSON *metadata = json_get(trajectory, "metadata");
        struct task task = {
                .problem = json_text(trajectory, "problem_statement", ""),
                .image = options->image ?: json_text(metadata, "image", NULL),
                .profile = options->profile ?: json_text(metadata, "profile", NULL),
                .host_input_dir = options->input_dir,
                .input_files = json_get(trajectory, "input_files"),
                .setup = json_text(metadata, "setup", NULL),
                .layout = layout_from(metadata, DEFAULT_INPUT_DIR),
        };
        if (!options->input_dir && json_get(metadata, "host_input_dir"))
                display_warning("the recorded run had the input folder %s; give it with --input_dir",
                                json_text(metadata, "host_input_dir", ""));

        char folder[PATH_MAX];
        AUTO_EPISODE struct episode episode;
        episode_init(&episode, options, &task);
        if (run_begin(&episode, folder, err) < 0)
                return -EIO;
        display_line("Replay: no model is asked. The recorded tool calls are executed for real in this new sandbox.");
        display_block("Task", task.problem);

        struct tally tally = { 0 };
        const cJSON *recorded = json_get(trajectory, "steps")->child;
        for (int64_t number = 1; recorded && episode.stop == STOP_RUNNING; recorded = recorded->next)
                replay_step(&episode, recorded, number++, &tally);
        if (episode.stop == STOP_RUNNING)
                episode.stop = episode.submitted ? STOP_SUBMITTED : STOP_END_OF_RECORDING;
        if (tally.compared > 0)
                display_heading("%zu of %zu observations differ from the recording", tally.different, tally.compared);

        int code = run_end(&episode, err);
        return code == EXIT_SUBMITTED && tally.different > 0 ? EXIT_DIFFERENT : code;
}
