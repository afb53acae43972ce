#include "ctl/output.h"

#include <stdarg.h>
#include <string.h>

#include "base/utf8.h"

enum {
        PAGE_COLUMNS = 80,
        ASCII_DELETE = 0x7f,
};

static bool printed_json;

bool is_capable_terminal(FILE *file)
{
        const char *terminal = getenv("TERM");
        return isatty(fileno(file)) && !(terminal && strcmp(terminal, "dumb") == 0);
}

void print_coloured(FILE *file, enum colour colour, const char *text)
{
        AUTO_BUFFER struct buffer escaped = { 0 };
        const char *no_colour = getenv("NO_COLOR");

        utf8_append_escaped(&escaped, text, strlen(text), false);
        if (colour != COLOUR_NONE && !(no_colour && *no_colour) && is_capable_terminal(file))
                fprintf(file, "\033[%dm%s\033[0m", (int)colour, buffer_text(&escaped));
        else
                fputs(buffer_text(&escaped), file);
}

PRINTF_LIKE(3, 0) static void print_escaped_line(FILE *file, const char *prefix, const char *format, va_list arguments)
{
        AUTO_BUFFER struct buffer escaped = { 0 };
        char *text;

        int size = vasprintf(&text, format, arguments);
        if (size < 0)
                return;
        utf8_append_escaped(&escaped, text, size, false);
        free(text);
        fprintf(file, "%s%s\n", prefix, buffer_text(&escaped));
}

void say(const char *format, ...)
{
        va_list arguments;
        va_start(arguments, format);
        fflush(stdout);
        print_escaped_line(stderr, "sbxctl: ", format, arguments);
        va_end(arguments);
}

void say_messages(const cJSON *list)
{
        const cJSON *each;
        cJSON_ArrayForEach(each, list)
                say("%s", json_text(each, "message", ""));
}

void print_line(const char *format, ...)
{
        va_list arguments;
        va_start(arguments, format);
        print_escaped_line(stdout, "", format, arguments);
        va_end(arguments);
}

/*
 * cJSON escapes only the controls below the space. The others can occur only inside strings, where our escape for them,
 * \uNNNN, is also JSON's.
 */
static void print_json_text(const char *text)
{
        AUTO_BUFFER struct buffer escaped = { 0 };
        const char stops[] = { ASCII_DELETE, '\0' };

        while (text && *text) {
                size_t size = strcspn(text, stops);
                utf8_append_escaped(&escaped, text, size, true);
                text += size;
                if (*text)
                        buffer_printf(&escaped, "\\u%04x", *text++);
        }
        puts(buffer_text(&escaped));
        printed_json = true;
}

void print_json_indented(const cJSON *json)
{
        AUTO_FREE char *text = cJSON_Print(json);
        AUTO_BUFFER struct buffer spaced = { 0 };

        /* cJSON lays out with tabs, which it never leaves in a string. */
        for (const char *at = text; at && *at; at++) {
                if (*at != '\t')
                        buffer_append(&spaced, at, 1);
                else
                        buffer_append_text(&spaced, at > text && at[-1] == ':' ? " " : "  ");
        }
        print_json_text(buffer_text(&spaced));
}

void print_json(const cJSON *json)
{
        if (isatty(STDOUT_FILENO)) {
                print_json_indented(json);
                return;
        }
        AUTO_FREE char *text = cJSON_PrintUnformatted(json);
        print_json_text(text);
}

void print_json_error(const struct error *err)
{
        if (printed_json)
                return;
        AUTO_JSON cJSON *report = cJSON_CreateObject();
        cJSON *error = cJSON_AddObjectToObject(report, "error");
        json_set_text(error, "name", error_kind_name(err->kind));
        json_set_text(error, "message", err->message);
        cJSON_AddBoolToObject(error, "retry", err->retry);
        print_json(report);
}

void print_folded(FILE *file, size_t column, size_t indent, const char *text)
{
        for (bool starts_line = true; *text;) {
                size_t size = strcspn(text, " \n");
                if (!starts_line && column + 1 + size > PAGE_COLUMNS) {
                        fprintf(file, "\n%*s", (int)indent, "");
                        column = indent;
                        starts_line = true;
                }
                column += fprintf(file, "%s%.*s", starts_line ? "" : " ", (int)size, text);
                text += size;
                starts_line = *text == '\n';
                if (starts_line) {
                        fprintf(file, "\n%*s", (int)indent, "");
                        column = indent;
                }
                text += *text != '\0';
        }
        fputc('\n', file);
}
