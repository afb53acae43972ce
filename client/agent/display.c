#include "agent/display.h"

#include <inttypes.h>
#include <stdarg.h>

#include "agent/bounds.h"
#include "agent/secret.h"
#include "agent/text.h"
#include "base/clip.h"
#include "base/line_diff.h"
#include "base/log.h"
#include "base/utf8.h"

#define GUTTER "  | "
#define LONGEST_HELD_WORD 1024

/* Parameters of the terminal's SGR sequence. */
#define PLAIN "0"
#define BOLD "1"
#define DIM "2"
#define RED "31"
#define GREEN "32"
#define CYAN "36"
#define HEADING "1;34"

static struct {
        bool streaming;
        bool reasoning;
        bool inside_line;
        struct buffer held; /* the last word, which may yet turn out to be the key */
} screen;

static void print(const char *style, const char *text, size_t size)
{
        const char *terminal = getenv("TERM") ?: "dumb";
        bool styled = isatty(STDOUT_FILENO) && !getenv("NO_COLOR") && strcmp(terminal, "dumb") != 0;
        AUTO_BUFFER struct buffer escaped = { 0 };

        utf8_append_escaped(&escaped, text, size, true);
        secret_mask(escaped.data);
        if (styled)
                printf("\033[%sm%s\033[m", style, buffer_text(&escaped));
        else
                fputs(buffer_text(&escaped), stdout);
}

static void print_indented(const char *style, const char *text, size_t size)
{
        for (const char *end = text + size; text < end;) {
                const char *feed = memchr(text, '\n', end - text);
                if (!screen.inside_line)
                        print(DIM, GUTTER, strlen(GUTTER));
                print(style, text, (feed ?: end) - text);
                screen.inside_line = !feed;
                if (feed)
                        putchar('\n');
                text = feed ? feed + 1 : end;
        }
}

static void end_line(void)
{
        if (TAKE_VALUE(screen.inside_line, false))
                putchar('\n');
        fflush(stdout);
}

static void end_reply(void)
{
        if (!screen.streaming)
                return;
        print_indented(screen.reasoning ? DIM : PLAIN, buffer_text(&screen.held), screen.held.size);
        end_line();
        buffer_free(&screen.held);
        screen.streaming = false;
}

static void print_line(const char *style, const char *text)
{
        AUTO_BUFFER struct buffer line = { 0 };
        end_reply();
        utf8_append_escaped(&line, text, strlen(text), false);
        print(style, buffer_text(&line), line.size);
        putchar('\n');
        fflush(stdout);
}

static void print_block(const char *style, const char *text)
{
        print_indented(style, text, strlen(text));
        end_line();
}

void display_line(const char *format, ...)
{
        char text[2 * LIMIT_PATH_BYTES];
        va_list arguments;
        va_start(arguments, format);
        vsnprintf(text, sizeof(text), format, arguments);
        va_end(arguments);
        print_line(PLAIN, text);
}

void display_heading(const char *format, ...)
{
        char text[256];
        va_list arguments;
        va_start(arguments, format);
        vsnprintf(text, sizeof(text), format, arguments);
        va_end(arguments);
        print_line(PLAIN, "");
        print_line(HEADING, text);
}

void display_warning(const char *format, ...)
{
        char text[2048];
        va_list arguments;
        va_start(arguments, format);
        vsnprintf(text, sizeof(text), format, arguments);
        va_end(arguments);
        end_reply();
        secret_mask(text);
        log_warning("%s", text);
}

void display_block(const char *title, const char *text)
{
        print_line(BOLD, title);
        print_block(PLAIN, text);
}

void display_reply(const char *text, bool reasoning)
{
        if (!screen.streaming || screen.reasoning != reasoning) {
                text = skip_space(text);
                if (!*text)
                        return;
                print_line(BOLD, reasoning ? "Reasoning" : "Model");
                screen.streaming = true;
                screen.reasoning = reasoning;
        }
        buffer_append_text(&screen.held, text);

        /* A key is printable ASCII without spaces. */
        size_t ready = screen.held.size;
        while (ready > 0 && screen.held.data[ready - 1] > ' ' && screen.held.data[ready - 1] <= '~')
                ready--;
        if (screen.held.size - ready > LONGEST_HELD_WORD)
                ready = screen.held.size;
        print_indented(reasoning ? DIM : PLAIN, screen.held.data, ready);
        buffer_consume(&screen.held, ready);
        fflush(stdout);
}

void display_action(const cJSON *step)
{
        const cJSON *action = json_get(step, "action");
        const cJSON *parameters = json_get(action, "parameters");
        const cJSON *parameter;
        AUTO_BUFFER struct buffer text = { 0 };

        buffer_printf(&text, "Action: %s", json_text(action, "function", ""));
        print_line(BOLD, buffer_text(&text));
        print_block(CYAN, json_text(json_get(step, "metadata"), "raw_arguments", ""));
        cJSON_ArrayForEach(parameter, parameters) {
                const char *value = cJSON_GetStringValue(parameter);
                buffer_truncate(&text, 0);
                buffer_printf(&text, "%s:%s%s", parameter->string, value && strchr(value, '\n') ? "\n" : " ",
                              value ?: "");
                if (!value)
                        json_print(&text, parameter);
                print_block(CYAN, buffer_text(&text));
        }
}

void display_observation(const cJSON *step)
{
        const char *observation = json_text(step, "observation", "");
        CLEANUP(clip_free) struct clip clip = { .limit = AGENT_SHOWN_BYTES };
        AUTO_BUFFER struct buffer text = { 0 };

        clip_append(&clip, observation, strlen(observation));
        clip_render(&clip, &text);
        display_block("Observation", buffer_text(&text));
}

void display_difference(const char *recorded, const char *now)
{
        AUTO_BUFFER struct buffer diff = { 0 };
        diff_lines(&diff, recorded, now);
        print_line(BOLD, "This differs from the recording (- recorded, + now)");
        for (const char *line = buffer_text(&diff), *end; (end = strchr(line, '\n')); line = end + 1)
                if (*line != ' ')
                        print_indented(*line == '-' ? RED : GREEN, line, end + 1 - line);
        end_line();
}

void describe_costs(struct buffer *out, const cJSON *metadata)
{
        buffer_printf(out,
                      "%" PRId64 " prompt tokens (%" PRId64 " cached), %" PRId64 " generated, %" PRId64
                      " from the environment; %.1f s in the model, %.2f s in tools",
                      json_integer(metadata, "prompt_tokens", 0), json_integer(metadata, "cached_tokens", 0),
                      json_integer(metadata, "generated_tokens", 0), json_integer(metadata, "environment_tokens", 0),
                      json_number(metadata, "model_time", 0), json_number(metadata, "tool_time", 0));
        if (json_get(metadata, "cost"))
                buffer_printf(out, "; cost %.4f", json_number(metadata, "cost", 0));
}
