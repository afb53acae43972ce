/*
 * Everything variable goes through put_text(), which leaves no markup and no hidden character. The page has no script
 * and no link, and its content security policy forbids both a script and a fetch in case one ever got in.
 */
#include "agent/page.h"

#include <fcntl.h>
#include <fts.h>
#include <inttypes.h>

#include "agent/bounds.h"
#include "agent/folder.h"
#include "agent/secret.h"
#include "agent/text.h"
#include "base/base64.h"
#include "base/io.h"
#include "base/line_diff.h"
#include "base/utf8.h"
#include "lib/picture.h"

#define OPEN_BELOW_BYTES 2000

static const char head[] =
        "<!doctype html>\n<html lang=en>\n<meta charset=utf-8>\n"
        "<meta http-equiv=Content-Security-Policy content=\"default-src 'none'; img-src data:; style-src "
        "'unsafe-inline'\">\n"
        "<meta name=viewport content=\"width=device-width, initial-scale=1\">\n"
        "<title>sbx-agent run</title>\n<style>\n"
        ":root { color-scheme: light dark; --line: #8885; --soft: #8881; --good: #1a8a45; --bad: #d23f31 }\n"
        "body { font: 15px/1.5 system-ui, sans-serif; max-width: 62rem; margin: 2rem auto; padding: 0 1rem }\n"
        "h1 { font-size: 1.5rem } h2 { font-size: 1.15rem; margin: 1.8rem 0 .5rem } h3 { font-size: 1rem; margin: 0 }\n"
        "pre, .prose { white-space: pre-wrap; overflow-wrap: anywhere; unicode-bidi: plaintext; margin: .3rem 0 }\n"
        "pre { font: 13px/1.45 ui-monospace, monospace; background: var(--soft); padding: .5rem .7rem;"
        " border-radius: 5px; max-height: 32rem; overflow: auto }\n"
        "section { border: 1px solid var(--line); border-left: 4px solid var(--good); border-radius: 6px;"
        " padding: .7rem 1rem; margin: .8rem 0; overflow-wrap: anywhere }\n"
        "section.failed { border-left-color: var(--bad) } .good { color: var(--good) } .bad { color: var(--bad) }\n"
        "small, summary, dt { color: #808080; font-size: 13px; font-weight: normal } summary { cursor: pointer }\n"
        "dl { display: flex; flex-wrap: wrap; gap: .6rem 2rem } dd { margin: 0; overflow-wrap: anywhere }\n"
        "ins, del { display: block; text-decoration: none } ins { background: #2ea04333 } del { background: #f8514933 "
        "}\n"
        "img { max-width: 100%; border: 1px solid var(--line); margin: .3rem 0 }\n"
        "</style>\n";

static void put(struct buffer *page, const char *markup)
{
        buffer_append_text(page, markup);
}

static void put_bytes(struct buffer *page, const char *text, size_t size)
{
        AUTO_BUFFER struct buffer shown = { 0 };
        utf8_append_escaped(&shown, text, size, true);
        secret_mask(shown.data);
        for (size_t i = 0; i < shown.size; i++) {
                if (strchr("<>&\"'", shown.data[i]))
                        buffer_printf(page, "&#%d;", shown.data[i]);
                else
                        buffer_append(page, shown.data + i, 1);
        }
}

static void put_text(struct buffer *page, const char *before, const char *text, const char *after)
{
        if (!text || !*text)
                return;
        put(page, before);
        put_bytes(page, text, strlen(text));
        put(page, after);
}

static void put_details(struct buffer *page, const char *title, const char *text, bool open)
{
        if (!text || !*text)
                return;
        buffer_printf(page, "<details%s><summary>%s</summary>", open ? " open" : "", title);
        put_text(page, "<pre>\n", text, "</pre></details>\n");
}

static void put_picture(struct buffer *page, const char *media_type, const char *base64)
{
        put_text(page, "<img alt=\"A picture from the sandbox\" src=\"data:", media_type, ";base64,");
        put_bytes(page, base64, strlen(base64));
        put(page, "\">\n");
}

static void put_signed_lines(struct buffer *page, const char *lines)
{
        put(page, "<pre>");
        for (const char *line = lines, *end; (end = strchr(line, '\n')); line = end + 1) {
                const char *tag = *line == '+' ? "ins" : *line == '-' ? "del" : "span";
                buffer_printf(page, "<%s>", tag);
                put_bytes(page, line, end + 1 - line);
                buffer_printf(page, "</%s>", tag);
        }
        put(page, "</pre>\n");
}

static void put_diff(struct buffer *page, const char *before, const char *after)
{
        AUTO_BUFFER struct buffer diff = { 0 };
        diff_lines(&diff, before, after);
        put_signed_lines(page, buffer_text(&diff));
}

static void put_changes(struct buffer *page, const cJSON *diff)
{
        AUTO_BUFFER struct buffer list = { 0 };
        const cJSON *entry;

        cJSON_ArrayForEach(entry, json_get(diff, "changes"))
                buffer_printf(&list, "%-10s  %s\n", json_text(entry, "change", ""), json_text(entry, "path", ""));
        cJSON_ArrayForEach(entry, json_get(diff, "left_out"))
                buffer_printf(&list, "left out    %s (%s)\n", json_text(entry, "path", ""),
                              json_text(entry, "reason", ""));
        if (json_flag(diff, "truncated", false))
                buffer_append_text(&list, "and more\n");
        put_text(page, "<h2>Changes</h2><pre>\n", json_text(diff, "error", list.data), "</pre>\n");
        if (json_text(diff, "patch", "")[0])
                put_signed_lines(page, json_text(diff, "patch", ""));
}

static void put_summary(struct buffer *page, const cJSON *trajectory)
{
        static const struct {
                const char *key;
                const char *title;
                int decimals;
        } facts[] = {
                { "llm_name", "Model" },
                { "image", "Image" },
                { "profile", "Profile" },
                { "turns", "Steps" },
                { "prompt_tokens", "Prompt tokens" },
                { "cached_tokens", "Of those, cached" },
                { "generated_tokens", "Generated" },
                { "environment_tokens", "From the environment" },
                { "model_time", "Model, s", 1 },
                { "tool_time", "Tools, s", 2 },
                { "cost", "Cost", 4 },
        };
        const cJSON *metadata = json_get(trajectory, "metadata");
        const char *stop = json_text(metadata, "stop_reason", "");

        buffer_printf(page, "<h1>sbx-agent run: <span class=%s>", strcmp(stop, "submitted") == 0 ? "good" : "bad");
        put_text(page, "", stop, "</span></h1>\n<dl>");
        for (size_t i = 0; i < ARRAY_SIZE(facts); i++) {
                const cJSON *value = json_get(metadata, facts[i].key);
                if (!value)
                        continue;
                buffer_printf(page, "<div><dt>%s<dd>", facts[i].title);
                if (cJSON_IsNumber(value))
                        buffer_printf(page, "%.*f", facts[i].decimals, value->valuedouble);
                put_text(page, "", cJSON_GetStringValue(value), "");
                put(page, "</div>");
        }
        put(page, "</dl>\n");
        put_text(page, "<h2>Error</h2><pre class=bad>\n", json_text(metadata, "error", NULL), "</pre>\n");
        put_text(page, "<h2>Task</h2><pre>\n", json_text(trajectory, "problem_statement", NULL), "</pre>\n");
        put_details(page, "System prompt", json_text(json_get(trajectory, "prompts"), "system", NULL), false);
        put_details(page, "Task prompt", json_text(json_get(trajectory, "prompts"), "instance", NULL), false);
        put_text(page, "<h2>Answer</h2><pre>\n", json_text(metadata, "answer", NULL), "</pre>\n");
}

static bool is_edited_text(const cJSON *parameter)
{
        const char *key = parameter->string;
        return cJSON_IsString(parameter) &&
               (strcmp(key, "old_str") == 0 || strcmp(key, "new_str") == 0 || strcmp(key, "file_text") == 0);
}

static void put_action(struct buffer *page, const cJSON *step)
{
        const cJSON *parameters = json_get(json_get(step, "action"), "parameters");
        const cJSON *parameter;
        AUTO_BUFFER struct buffer text = { 0 };
        bool edits = false;

        buffer_append_text(&text, json_text(json_get(step, "metadata"), "raw_arguments", ""));
        cJSON_ArrayForEach(parameter, parameters) {
                edits |= is_edited_text(parameter);
                if (is_edited_text(parameter))
                        continue;
                if (text.size)
                        buffer_append_text(&text, "\n");
                if (strcmp(parameter->string, "command") != 0)
                        buffer_printf(&text, "%s: ", parameter->string);
                if (cJSON_IsString(parameter))
                        buffer_append_text(&text, parameter->valuestring);
                else
                        json_print(&text, parameter);
        }
        put_text(page, "<pre>\n", text.data, "</pre>\n");
        if (edits)
                put_diff(page, json_text(parameters, "old_str", ""),
                         json_text(parameters, "file_text", json_text(parameters, "new_str", "")));
}

static void put_step(struct buffer *page, const cJSON *step, const cJSON *pictures)
{
        const cJSON *metadata = json_get(step, "metadata");
        const cJSON *picture = cJSON_GetArrayItem(pictures, (int)json_integer(metadata, "picture", -1));
        const char *observation = json_text(step, "observation", "");
        const char *recorded = json_text(metadata, "recorded_observation", NULL);
        bool failed = !json_flag(metadata, "ok", true) || json_flag(metadata, "declined", false);

        buffer_printf(page, "<section%s><h3>Step %" PRId64, failed ? " class=failed" : "",
                      json_integer(metadata, "step", 0));
        put_text(page, ": ", json_text(json_get(step, "action"), "function", NULL), "");
        put(page, " <small>");
        if (json_get(metadata, "prompt_tokens"))
                buffer_printf(page, "%" PRId64 " tokens in, %" PRId64 " out, model %.1f s, ",
                              json_integer(metadata, "prompt_tokens", 0), json_integer(metadata, "generated_tokens", 0),
                              json_number(metadata, "exec_time", 0));
        buffer_printf(page, "tool %.3f s</small></h3>\n", json_number(metadata, "tool_time", 0));

        put_details(page, "Reasoning", json_text(step, "reasoning_content", NULL), false);
        put_text(page, "<p class=prose>", json_text(step, "thought", NULL), "</p>\n");
        put_action(page, step);
        put_details(page, "Observation", observation, strlen(observation) < OPEN_BELOW_BYTES);
        if (picture)
                put_picture(page, json_text(picture, "media_type", ""), json_text(picture, "data", ""));
        if (recorded) {
                put(page, "<div class=bad>This differs from the recording (- recorded, + now)</div>");
                put_diff(page, recorded, observation);
        }
        put(page, "</section>\n");
}

static void put_contents(struct buffer *page, const struct buffer *file, bool whole)
{
        const char *data = buffer_text(file);
        bool png = starts_with(data, "\x89PNG\r\n");

        if (whole && (png || starts_with(data, "\xff\xd8\xff"))) {
                AUTO_BUFFER struct buffer base64 = { 0 };
                base64_encode(&base64, data, file->size);
                put_picture(page, png ? "image/png" : "image/jpeg", buffer_text(&base64));
                return;
        }

        size_t size = utf8_trim_end(data, MIN(file->size, (size_t)AGENT_PAGE_PREVIEW_BYTES));
        if (size == 0 || !utf8_is_text(data, size))
                return;
        buffer_printf(page, "<details%s><summary>%s</summary><pre>\n", size < OPEN_BELOW_BYTES ? " open" : "",
                      whole && size == file->size ? "Contents" : "The start");
        for (const char *end = data + size, *crlf; data < end; data = crlf ? crlf + 1 : end) {
                crlf = memmem(data, end - data, "\r\n", 2);
                put_bytes(page, data, (crlf ?: end) - data);
        }
        put(page, "</pre></details>\n");
}

static void put_file(struct buffer *page, const FTSENT *entry, const char *name, size_t room)
{
        size_t size = entry->fts_statp->st_size;
        size_t wanted =
                size <= MIN(room, (size_t)PICTURE_BYTES_MAX) ? size : MIN(size, (size_t)AGENT_PAGE_PREVIEW_BYTES);
        AUTO_CLOSE int fd = open(entry->fts_path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
        AUTO_BUFFER struct buffer file = { 0 };
        char *data = buffer_reserve(&file, wanted);

        put_text(page, "<section><h3>", name, "");
        buffer_printf(page, " <small>%zu bytes</small></h3>\n", size);
        if (fd >= 0 && data && wanted <= room && read_exactly(fd, data, wanted) == 0) {
                buffer_commit(&file, wanted);
                put_contents(page, &file, wanted == size);
        }
        put(page, "</section>\n");
}

static int compare_names(const FTSENT **left, const FTSENT **right)
{
        return strcmp((*left)->fts_name, (*right)->fts_name);
}

static void put_files(struct buffer *page, const char *folder)
{
        char top[PATH_MAX];
        size_t full = page->size + AGENT_PAGE_EMBEDDED_BYTES;
        size_t count = 0;

        if (FORMAT(top, "%s/files", folder) < 0)
                return;
        FTS *walk = fts_open((char *[]){ top, NULL }, FTS_PHYSICAL | FTS_NOCHDIR, compare_names);
        if (!walk)
                return;
        for (const FTSENT *entry; (entry = fts_read(walk));) {
                if (entry->fts_info != FTS_F || entry->fts_level == FTS_ROOTLEVEL || ++count > AGENT_PAGE_FILES)
                        continue;
                if (count == 1)
                        put(page, "<h2>Files</h2>\n");
                put_file(page, entry, entry->fts_path + strlen(top) + 1, full - MIN(full, page->size));
        }
        fts_close(walk);
        if (count > AGENT_PAGE_FILES)
                buffer_printf(page, "<p>And %zu more.</p>\n", count - AGENT_PAGE_FILES);
}

int page_write(const char *folder, const cJSON *trajectory, const cJSON *pictures, struct error *err)
{
        AUTO_BUFFER struct buffer page = { 0 };
        const cJSON *steps = json_get(trajectory, "steps");
        const cJSON *step;

        put(&page, head);
        put_summary(&page, trajectory);
        put(&page, "<h2>Steps</h2>\n");
        cJSON_ArrayForEach(step, steps)
                put_step(&page, step, pictures);
        put_changes(&page, json_get(trajectory, "diff"));
        put_files(&page, folder);
        return folder_save(folder, "report.html", &page, err);
}
