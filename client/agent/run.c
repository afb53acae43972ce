#include <inttypes.h>

#include "agent/commands.h"
#include "agent/display.h"
#include "agent/folder.h"
#include "agent/inside.h"
#include "agent/interrupt.h"
#include "agent/loop.h"
#include "agent/prompt.h"
#include "agent/text.h"

static const struct {
        const char *headline;
        enum exit_code code;
} endings[] = {
        [STOP_SUBMITTED] = { "Submitted", EXIT_SUBMITTED },
        [STOP_STEP_LIMIT] = { "Out of steps (--max_steps)", EXIT_OUT_OF_BUDGET },
        [STOP_TOKEN_LIMIT] = { "Out of tokens (--max_token_limit)", EXIT_OUT_OF_BUDGET },
        [STOP_REQUEST_LIMIT] = { "Out of requests at the gateway (--max_requests)", EXIT_OUT_OF_BUDGET },
        [STOP_END_OF_RECORDING] = { "Reached the end of the recording", EXIT_SUBMITTED },
        [STOP_INTERRUPTED] = { "Interrupted", EXIT_INTERRUPTED },
        [STOP_ERROR] = { "Failed", EXIT_FAILED },
};

int run_begin(struct episode *episode, char folder[PATH_MAX], struct error *err)
{
        episode->shown = true;
        if (task_check(episode->task, episode->options, err) < 0 ||
            folder_make_dated(episode->options->output_dir, folder, err) < 0)
                return -EIO;
        if (!episode_open(episode)) {
                rmdir(folder);
                *err = episode->error;
                return episode->stop == STOP_INTERRUPTED ? error_interrupted(err) : -EIO;
        }
        episode->folder = folder;
        display_line("Sandbox %s: image %s, profile %s", episode->workspace.sandbox, image_name(episode->task->image),
                     episode->workspace.profile);
        return 0;
}

int run_end(struct episode *episode, struct error *err)
{
        episode_finish(episode);
        return run_show_end(episode, err);
}

int run_show_end(const struct episode *episode, struct error *err)
{
        AUTO_BUFFER struct buffer costs = { 0 };

        int64_t turns = json_integer(episode->metadata, "turns", 0);
        display_heading("%s after %" PRId64 " step%s", endings[episode->stop].headline, turns, turns == 1 ? "" : "s");
        describe_costs(&costs, episode->metadata);
        if (json_integer(episode->metadata, "prompt_tokens", 0) > 0)
                display_line("%s", buffer_text(&costs));
        display_line("Saved in %s: files/, trajectory.json, report.html", episode->folder);
        if (episode->workspace.kept)
                display_line(
                        "The sandbox is kept: enter it with 'sbxctl shell %s', and end it with 'sbxctl destroy %s'",
                        episode->workspace.sandbox, episode->workspace.sandbox);
        if (json_get(episode->metadata, "answer"))
                display_block("Answer", json_text(episode->metadata, "answer", ""));

        *err = episode->error;
        return episode->stop == STOP_ERROR ? -EIO : (int)endings[episode->stop].code;
}

int command_run(const struct options *options, struct error *err)
{
        AUTO_MODEL struct model model = { 0 };
        char folder[PATH_MAX];

        if (!options->inside && model_init(&model, options, err) < 0)
                return -EINVAL;
        AUTO_JSON cJSON *prompts = prompt_load(options->prompt_config, err);
        if (!prompts)
                return -EINVAL;

        struct task task = {
                .problem = options->query,
                .image = options->image,
                .profile = options->profile,
                .host_input_dir = options->input_dir,
                .layout = layout_from(prompts, DEFAULT_INPUT_DIR),
        };
        if (options->inside)
                return launch_run(options, &task, prompts, err);

        AUTO_EPISODE struct episode episode;
        episode_init(&episode, options, &task);
        if (run_begin(&episode, folder, err) < 0)
                return -EIO;
        display_line("Model %s at %s", model.name, buffer_text(&model.shown_url));
        if (options->settings)
                display_line("Settings from %s", options->settings);

        CLEANUP(http_close) struct http http = { 0 };
        loop_run(&episode, &model, &http, prompts);
        return run_end(&episode, err);
}
