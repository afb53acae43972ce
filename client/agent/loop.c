/*
 * The loop: tell the model how many steps it has left, ask it, run its calls, show it what they printed.
 *
 * The conversation is kept within the token limit by moving old observations to files in the sandbox, where the model
 * can still search them. Many move at once, since each change to the past costs the server's prompt cache. When that
 * no longer makes room, the model is given one last turn.
 */
#include "agent/loop.h"

#include <inttypes.h>

#include "agent/bounds.h"
#include "agent/display.h"
#include "agent/prompt.h"
#include "agent/secret.h"
#include "agent/text.h"
#include "base/clock.h"
#include "base/io.h"

/* In per cent of the token limit. */
#define MOVE_ABOVE 80
#define MOVE_DOWN_TO 50
#define LAST_TURN_ABOVE 90

#define SMALLEST_MOVED_TOKENS 100
#define MOVED_FOLDER "/tmp/observations"
#define FAILURES_BEFORE_NUDGE 3

struct loop {
        struct episode *episode;
        struct line line;
        struct conversation conversation;
        int64_t token_limit; /* lowered if the server's own turns out to be */
        int64_t turn;
        enum stop stop_after_turn;
        cJSON *failed_action;
        int failures; /* of that action, in a row */
};

static void loop_free(struct loop *loop)
{
        cJSON_Delete(loop->conversation.turns);
        cJSON_Delete(loop->failed_action);
}

static struct loop loop_start(struct episode *episode, struct model *model, struct http *http, int64_t max_tokens)
{
        return (struct loop){
                .episode = episode,
                .line = { .model = model,
                          .http = http,
                          .max_tokens = max_tokens,
                          .log_folder = episode->options->save_responses ? episode->folder : NULL },
                .conversation = { .system = "", .turns = cJSON_CreateArray() },
                .token_limit = episode->options->max_token_limit,
                .turn = 1,
        };
}

static int64_t tokens_over(const struct loop *loop, int percent)
{
        return conversation_tokens(&loop->conversation) - loop->token_limit * percent / 100;
}

/* Returns the tokens saved. An observation that cannot be written, as on a full disk, stays. */
static int64_t move_observation(struct loop *loop, cJSON *turn)
{
        struct episode *episode = loop->episode;
        int64_t index = json_integer(turn, "step", -1);
        int64_t tokens = estimate_tokens(json_text(turn, "text", ""));
        char path[64];
        char pointer[256];
        struct error ignored;

        FORMAT(path, MOVED_FOLDER "/%" PRId64 ".txt", index + 1);
        if (index < 0 || tokens < SMALLEST_MOVED_TOKENS ||
            workspace_write(&episode->workspace, path, json_text(turn, "text", ""), &ignored) < 0)
                return 0;
        FORMAT(pointer, "[To save room, this output was moved to %s. Search that file if you need it.]", path);
        json_set_text(turn, "text", pointer);
        json_set_text(json_get(cJSON_GetArrayItem(episode->steps, (int)index), "metadata"), "moved_to", path);
        return tokens - estimate_tokens(pointer);
}

static void move_observations(struct loop *loop, const cJSON *end, int percent)
{
        int64_t excess = tokens_over(loop, percent);
        for (cJSON *turn = loop->conversation.turns->child; turn != end && excess > 0; turn = turn->next)
                excess -= move_observation(loop, turn);
}

static void make_room(struct loop *loop)
{
        static const char no_room[] = "The picture was removed to save room; view it again if you need it.";
        const cJSON *last_reply = NULL;
        const cJSON *turn;

        conversation_drop_pictures(&loop->conversation, AGENT_PICTURES_IN_CONTEXT, no_room);
        int64_t before = conversation_tokens(&loop->conversation);
        if (tokens_over(loop, MOVE_ABOVE) <= 0)
                return;

        /* What the model has not read yet goes only if it must. */
        cJSON_ArrayForEach(turn, loop->conversation.turns)
                if (json_get(turn, "message"))
                        last_reply = turn;
        conversation_drop_pictures(&loop->conversation, 1, no_room);
        move_observations(loop, last_reply, MOVE_DOWN_TO);
        move_observations(loop, NULL, LAST_TURN_ABOVE);

        int64_t saved = before - conversation_tokens(&loop->conversation);
        if (saved > 0 && loop->episode->shown)
                display_line("Moved about %" PRId64 " tokens of output to " MOVED_FOLDER " in the sandbox.", saved);
}

static void tell_budget(struct loop *loop)
{
        int64_t remaining = loop->episode->options->max_steps - loop->turn + 1;
        char note[PATH_MAX + 256];

        if (remaining == 1)
                loop->stop_after_turn = STOP_STEP_LIMIT;
        else if (loop->turn > 1 && tokens_over(loop, LAST_TURN_ABOVE) > 0)
                loop->stop_after_turn = STOP_TOKEN_LIMIT;

        if (loop->stop_after_turn == STOP_RUNNING)
                FORMAT(note, "Steps Remaining: %" PRId64, remaining);
        else
                FORMAT(note,
                       "Steps Remaining: 1. This is your last turn: write your best answer to %s/answer.txt if you "
                       "have "
                       "not, and call submit, in this one reply.",
                       loop->episode->task->layout.output_dir);
        conversation_add_note(&loop->conversation, note);
}

static bool fail_with_model(struct episode *episode, int code)
{
        if (code == MODEL_CONTEXT_FULL) {
                if (episode->shown)
                        display_warning("%s", episode->error.message);
                episode->stop = STOP_TOKEN_LIMIT;
                return false;
        }
        if (code == MODEL_OUT_OF_REQUESTS) {
                episode->stop = STOP_REQUEST_LIMIT;
                return false;
        }
        episode->key_refused = episode->error.kind == ERR_DENIED;
        return episode_fail(episode);
}

static bool ask(struct loop *loop, struct reply *reply)
{
        struct episode *episode = loop->episode;
        for (;;) {
                int r = model_ask(&loop->line, &loop->conversation, reply, &episode->error);
                if (r != MODEL_CONTEXT_FULL)
                        return r >= 0 || fail_with_model(episode, r);

                int64_t refused = conversation_tokens(&loop->conversation);
                loop->token_limit = MIN(loop->token_limit, refused);
                loop->line.max_tokens = episode->options->max_tokens_per_call;
                make_room(loop);
                if (conversation_tokens(&loop->conversation) >= refused)
                        return fail_with_model(episode, r);
        }
}

/* A reply's words and costs go with the first of its steps. */
static void record_reply(struct episode *episode, cJSON *step, const struct reply *reply, int64_t usec)
{
        json_set_text(step, "thought", buffer_text(&reply->text));
        json_set_text(step, "reasoning_content", buffer_text(&reply->reasoning));
        episode_count_time(episode, step, "exec_time", "model_time", usec);
        episode_count(episode, step, "prompt_tokens", reply->prompt_tokens);
        episode_count(episode, step, "cached_tokens", reply->cached_tokens);
        episode_count(episode, step, "generated_tokens", reply->generated_tokens);
}

static void nudge_if_stuck(struct loop *loop, const cJSON *step)
{
        const cJSON *action = json_get(step, "action");
        bool failed = !json_flag(json_get(step, "metadata"), "ok", true);

        loop->failures = failed && cJSON_Compare(action, loop->failed_action, true) ? loop->failures + 1 : 1;
        cJSON_Delete(loop->failed_action);
        loop->failed_action = failed ? cJSON_Duplicate(action, true) : NULL;
        if (loop->failures >= FAILURES_BEFORE_NUDGE)
                conversation_add_note(&loop->conversation,
                                      "You keep repeating one action, and it keeps failing. Read the error, find its "
                                      "cause, and try a different way.");
}

static void take_step(struct loop *loop, cJSON *step, const cJSON *call)
{
        struct episode *episode = loop->episode;

        if (call)
                episode_act(episode, step, call);
        else
                episode_observe(
                        episode, step,
                        "Your reply called no tool, so nothing happened. Call a tool to go on; once your results "
                        "are saved, call submit.");

        cJSON *turn = conversation_add_text(&loop->conversation, json_text(step, "observation", ""));
        json_set_integer(turn, "step", json_integer(episode->metadata, "total_steps", 0) - 1);
        json_set_copy(turn, "id", json_get(call, "id"));
        json_set_copy(turn, "picture", episode->picture);
        cJSON_Delete(TAKE_PTR(episode->picture));
        nudge_if_stuck(loop, step);
        episode_save(episode);
}

static void take_turn(struct loop *loop)
{
        struct episode *episode = loop->episode;
        AUTO_REPLY struct reply reply = { .listener = episode->shown ? display_reply : NULL };

        if (episode->shown)
                display_heading("Step %" PRId64 " of %" PRId64, loop->turn, episode->options->max_steps);
        make_room(loop);
        tell_budget(loop);
        int64_t start = now_usec();
        if (!ask(loop, &reply))
                return;
        int64_t usec = now_usec() - start;
        conversation_add_reply(&loop->conversation, &reply);

        const cJSON *call = cJSON_GetArrayItem(reply.calls, 0);
        cJSON *first = episode_add_step(episode, loop->turn, call);
        record_reply(episode, first, &reply, usec);
        take_step(loop, first, call);
        while (call && (call = call->next) && episode->stop == STOP_RUNNING)
                take_step(loop, episode_add_step(episode, loop->turn, call), call);

        if (reply.cut)
                conversation_add_note(&loop->conversation,
                                      "Your reply was cut off at its length limit; write less at once.");
        if (episode->stop == STOP_RUNNING)
                episode->stop = episode->submitted ? STOP_SUBMITTED : loop->stop_after_turn;
}

static void check_first_prompt(struct loop *loop)
{
        if (tokens_over(loop, 100) <= 0)
                return;
        error_format(&loop->episode->error, ERR_LIMIT_EXCEEDED,
                     "the prompt alone is about %" PRId64
                     " tokens, more than --max_token_limit; put long text in files",
                     conversation_tokens(&loop->conversation));
        fail_with_model(loop->episode, MODEL_CONTEXT_FULL);
}

static void record_prompts(struct episode *episode, const char *system, const char *instance)
{
        cJSON *prompts = cJSON_AddObjectToObject(episode->trajectory, "prompts");
        json_set_text(prompts, "system", system);
        json_set_text(prompts, "instance", instance);
        if (!episode->shown)
                return;
        display_block("System prompt", system);
        display_block("Task prompt", instance);
}

void loop_run(struct episode *episode, struct model *model, struct http *http, const cJSON *prompts)
{
        AUTO_JSON cJSON *tools = workspace_tools(&episode->workspace, model->dialect->tool_format,
                                                 episode->options->run_code, &episode->error);
        AUTO_JSON cJSON *policy = tools ? workspace_policy(&episode->workspace, &episode->error) : NULL;
        if (!policy) {
                episode_fail(episode);
                return;
        }

        AUTO_BUFFER struct buffer system = { 0 };
        AUTO_BUFFER struct buffer instance = { 0 };
        prompt_system(&system, prompts, episode->task, policy);
        prompt_instance(&instance, prompts, episode->task);
        secret_mask(system.data);
        secret_mask(instance.data);
        record_prompts(episode, buffer_text(&system), buffer_text(&instance));

        CLEANUP(loop_free) struct loop loop = loop_start(episode, model, http, episode->options->max_tokens_per_call);
        loop.conversation.system = buffer_text(&system);
        loop.conversation.tools = json_get(tools, "tools");
        conversation_add_text(&loop.conversation, buffer_text(&instance));
        check_first_prompt(&loop);
        episode_save(episode);
        for (; episode->stop == STOP_RUNNING; loop.turn++)
                take_turn(&loop);
}

void loop_run_plain(struct episode *episode, struct model *model, struct http *http)
{
        const struct options *options = episode->options;
        CLEANUP(loop_free)
        struct loop loop = loop_start(episode, model, http, options->max_response_len ?: options->max_tokens_per_call);
        AUTO_BUFFER struct buffer prompt = { 0 };
        AUTO_REPLY struct reply reply = { 0 };

        prompt_plain(&prompt, episode->task);
        secret_mask(prompt.data);
        conversation_add_text(&loop.conversation, buffer_text(&prompt));
        int64_t start = now_usec();
        if (!ask(&loop, &reply))
                return;
        conversation_add_reply(&loop.conversation, &reply);
        record_reply(episode, episode_add_step(episode, 1, NULL), &reply, now_usec() - start);
        json_set_text(episode->metadata, "answer", buffer_text(&reply.text));
        episode->stop = reply.cut ? STOP_TOKEN_LIMIT : STOP_SUBMITTED;
}
