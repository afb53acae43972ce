/*
 * The host's trajectory is rebuilt from known members of known types. What the host knew before the loop started, such
 * as the task, the image and the sandbox's name, is never taken from the sandbox, and nor are the answer and the files.
 */
#include "agent/report.h"

#include <inttypes.h>

#include "agent/bounds.h"
#include "agent/display.h"
#include "agent/inside.h"
#include "agent/text.h"

#define KEYS(...) ((const char *const[]){ __VA_ARGS__, NULL })
#define TOKEN_KEYS "prompt_tokens", "cached_tokens", "generated_tokens", "environment_tokens"

static void copy_members(cJSON *to, const cJSON *from, cJSON_bool (*has_type)(const cJSON *), const char *const *keys)
{
        for (; *keys; keys++)
                if (has_type(json_get(from, *keys)))
                        json_set_copy(to, *keys, json_get(from, *keys));
}

static void set_texts(cJSON *to, const cJSON *from, const char *const *keys)
{
        for (; *keys; keys++)
                json_set_text(to, *keys, json_text(from, *keys, ""));
}

static void copy_step(cJSON *step, const cJSON *given)
{
        const cJSON *given_metadata = json_get(given, "metadata");

        set_texts(step, given, KEYS("thought", "reasoning_content"));
        cJSON *action = cJSON_AddObjectToObject(step, "action");
        set_texts(action, json_get(given, "action"), KEYS("function"));
        cJSON_AddObjectToObject(action, "parameters");
        copy_members(action, json_get(given, "action"), cJSON_IsObject, KEYS("parameters"));
        set_texts(step, given, KEYS("observation"));

        cJSON *metadata = cJSON_AddObjectToObject(step, "metadata");
        copy_members(metadata, given_metadata, cJSON_IsNumber,
                     KEYS("step", "exec_time", TOKEN_KEYS, "tool_time", "exit_code", "picture"));
        copy_members(metadata, given_metadata, cJSON_IsString, KEYS("tool", "error", "raw_arguments", "moved_to"));
        copy_members(metadata, given_metadata, cJSON_IsBool, KEYS("ok"));
}

static void copy_pictures(struct episode *episode, const cJSON *pictures)
{
        const cJSON *picture;

        cJSON_Delete(episode->pictures);
        episode->pictures = cJSON_CreateArray();
        cJSON_ArrayForEach(picture, pictures) {
                cJSON *copy = json_append_object(episode->pictures);
                bool is_png = strcmp(json_text(picture, "media_type", ""), "image/png") == 0;
                json_set_text(copy, "media_type", is_png ? "image/png" : "image/jpeg");
                set_texts(copy, picture, KEYS("data"));
        }
}

static void show_steps(struct report *report)
{
        const cJSON *step = cJSON_GetArrayItem(report->episode->steps, report->shown_steps);

        for (; step; step = step->next) {
                int64_t number = json_integer(json_get(step, "metadata"), "step", 0);
                if (report->shown_steps++ == 0 || json_integer(json_get(step->prev, "metadata"), "step", 0) != number)
                        display_heading("Step %" PRId64, number);
                display_reply(json_text(step, "reasoning_content", ""), true);
                display_reply(json_text(step, "thought", ""), false);
                if (*json_text(json_get(step, "action"), "function", ""))
                        display_action(step);
                display_observation(step);
        }
}

static void take_trajectory(struct report *report, const cJSON *given)
{
        struct episode *episode = report->episode;
        const cJSON *metadata = json_get(given, "metadata");
        const cJSON *step;

        episode->steps = json_set(episode->trajectory, "steps", cJSON_CreateArray());
        cJSON_ArrayForEach(step, json_get(given, "steps"))
                copy_step(json_append_object(episode->steps), step);
        copy_members(episode->metadata, metadata, cJSON_IsNumber,
                     KEYS("total_steps", "turns", TOKEN_KEYS, "model_time", "tool_time", "cost"));
        copy_pictures(episode, json_get(given, "pictures"));

        bool is_first = !json_get(episode->trajectory, "prompts");
        cJSON *prompts = json_set(episode->trajectory, "prompts", cJSON_CreateObject());
        set_texts(prompts, json_get(given, "prompts"), KEYS("system", "instance"));
        if (is_first) {
                display_block("System prompt", json_text(prompts, "system", ""));
                display_block("Task prompt", json_text(prompts, "instance", ""));
        }

        report->stop = stop_from_name(json_text(metadata, "stop_reason", ""));
        error_format(&report->error, ERR_IO, "%s", json_text(metadata, "error", "the loop gave no reason"));
        show_steps(report);
}

static int take_record(struct report *report, const char *record, size_t size, struct error *err)
{
        if (*record == REPORT_WARNING) {
                display_warning("from the sandbox: %s", record + 1);
                return 0;
        }
        AUTO_JSON cJSON *given = *record == REPORT_TRAJECTORY ? document_parse(record + 1, size - 1, err) : NULL;
        if (!cJSON_IsArray(json_get(given, "steps")))
                return error_set(err, ERR_PARSE, "the trajectory in the sandbox has been damaged");
        take_trajectory(report, given);
        if (episode_save(report->episode))
                return 0;
        *err = report->episode->error;
        return -EIO;
}

int report_take(struct report *report, struct error *err)
{
        struct buffer *unread = &report->unread;

        while (unread->size > report->searched) {
                size_t size = report->searched += strlen(unread->data + report->searched);
                if (size > AGENT_REPORT_BYTES)
                        return error_set(err, ERR_LIMIT_EXCEEDED, "the trajectory in the sandbox is over %d MiB",
                                         (int)(AGENT_REPORT_BYTES / MIB));
                if (size == unread->size)
                        break;
                if (take_record(report, unread->data, size, err) < 0)
                        return -EINVAL;
                buffer_consume(unread, size + 1);
                report->searched = 0;
        }
        return 0;
}
