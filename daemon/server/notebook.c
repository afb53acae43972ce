/*
 * The script's stdout is the cell's output. Its stderr is the report: fields that each start with a record separator
 * and a letter. Text before the first is the script's own failure. All of it is the sandbox's word, and stays text.
 */
#include "server/notebook.h"

#include <string.h>

#include "base/clock.h"
#include "base/io.h"
#include "base/limit.h"
#include "notebook_script.h"
#include "server/observation.h"
#include "wire/guest.h"

#define SEPARATOR "\x1e"

enum report_field {
        REPORT_VALUE = 'v',
        REPORT_TRACEBACK = 't',
        REPORT_FIGURE = 'f',
        REPORT_LATE = 'l',
        REPORT_RESTARTED = 'r',
};

/* The script interrupts a late cell itself. Init's timeout is for when it cannot, and comes before the daemon's. */
#define BACKSTOP_S (GUEST_GRACE_S - 1)

void notebook_write_request(const cJSON *params, struct buffer *out)
{
        double timeout_s = json_number(params, "timeout_s", DEFAULT_TIMEOUT_S);
        char seconds[32];
        FORMAT(seconds, "%.3f", timeout_s);

        const char *const argv[] = { "python3", "-uc", notebook_script, seconds };
        for (size_t i = 0; i < ARRAY_SIZE(argv); i++)
                frame_put_text(out, "argv", argv[i]);
        /* So that no file in /testbed stands in for a module that the script imports. */
        frame_put_text(out, "cwd", "/");
        frame_put_number(out, "as_root", true);
        frame_put_number(out, "timeout_s", (int64_t)((timeout_s + BACKSTOP_S) * USEC_PER_SEC));
}

static void replace(cJSON *result, const char *key, cJSON *value)
{
        cJSON_DeleteItemFromObjectCaseSensitive(result, key);
        json_set(result, key, value);
}

static void read_report(char *report, cJSON *result)
{
        cJSON *figures = cJSON_AddArrayToObject(result, "figures");
        const char *failure = strsep(&report, SEPARATOR);

        json_set_text(result, "value", NULL);
        json_set_text(result, "traceback", failure && failure[0] ? failure : NULL);
        cJSON_AddFalseToObject(result, "restarted");
        for (const char *field; (field = strsep(&report, SEPARATOR));) {
                if (field[0] == REPORT_VALUE || field[0] == REPORT_TRACEBACK)
                        replace(result, field[0] == REPORT_VALUE ? "value" : "traceback",
                                cJSON_CreateString(field + 1));
                else if (field[0] == REPORT_LATE || field[0] == REPORT_RESTARTED)
                        replace(result, field[0] == REPORT_LATE ? "timed_out" : "restarted", cJSON_CreateTrue());
                else if (field[0] == REPORT_FIGURE && figures)
                        cJSON_AddItemToArray(figures, cJSON_CreateString(field + 1));
        }
}

static void add_lines(struct buffer *text, const char *lines)
{
        observation_append_clean(text, lines);
        if (text->size > 0 && text->data[text->size - 1] != '\n')
                buffer_append_text(text, "\n");
}

void notebook_observe(const cJSON *params, const struct allowance *limits, cJSON *result)
{
        AUTO_BUFFER struct buffer text = { 0 };
        AUTO_JSON cJSON *report = cJSON_DetachItemFromObjectCaseSensitive(result, "stderr");
        AUTO_JSON cJSON *output = cJSON_DetachItemFromObjectCaseSensitive(result, "stdout");
        const cJSON *figure;

        json_set(result, "output", TAKE_PTR(output));
        read_report(cJSON_GetStringValue(report), result);

        add_lines(&text, json_text(result, "output", ""));
        add_lines(&text, json_text(result, "value", ""));
        add_lines(&text, json_text(result, "traceback", ""));
        cJSON_ArrayForEach(figure, json_get(result, "figures")) {
                buffer_append_text(&text, "[figure saved as ");
                observation_append_clean(&text, figure->valuestring);
                add_lines(&text, "]");
        }
        if (json_flag(result, "oom_killed", false))
                add_lines(&text, "[a process was killed at the memory limit]");
        if (json_flag(result, "timed_out", false))
                buffer_printf(&text, "[interrupted after %g s]\n", json_number(params, "timeout_s", DEFAULT_TIMEOUT_S));
        if (json_flag(result, "cancelled", false))
                add_lines(&text, "[cancelled]");
        if (json_flag(result, "restarted", false))
                add_lines(&text, "[the interpreter was restarted, and its earlier variables are gone]");
        cJSON_AddStringToObject(result, "text", text.size > 0 ? text.data : "[no output]\n");
}
