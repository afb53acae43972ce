#include "server/tools.h"

#include <math.h>
#include <string.h>

#include "server/registry.h"

#define SPACE " \t\r\n"

const char *const tool_formats[] = { "openai", "anthropic", "mcp", NULL };
const char *const editor_commands[] = { "view", "create", "str_replace", "insert", "undo_edit", NULL };

struct argument {
        const char *name; /* a parameter of the tool's method, which gives its type */
        const char *description;
        const char *alias;
};

/* Each is the method of the same name. */
static const struct model_tool {
        const char *name;
        const char *aliases[2];
        const char *description;
        struct argument arguments[8];
        bool on_request; /* listed only if `tools` has a true parameter of its name */
} model_tools[] = {
        {
                "bash",
                { "execute_bash" },
                "Run a command in a bash shell, as root, starting in /testbed. The folder, variables, functions and "
                "background jobs carry over from call to call. There is no terminal and no input, so use "
                "non-interactive "
                "flags. Long output keeps its start and its end. Start servers and other long work in the background "
                "with &, "
                "and send their output to a file.",
                {
                        { "command", "The command. It may have several lines.", "cmd" },
                        { "timeout_s", "Seconds until the command is killed. The default is 120.", "timeout" },
                },
        },
        {
                "editor",
                { "str_replace_editor", "file_editor" },
                "View, create and edit text files. view shows a file with line numbers, or lists a folder. create "
                "writes a "
                "whole file. str_replace replaces old_str, which must occur exactly once, with new_str. insert adds "
                "new_str "
                "after a line. undo_edit takes back the last edit of a file.",
                {
                        { "command", "What to do." },
                        { "path", "The file or folder. A relative path starts at /testbed." },
                        { "file_text", "For create: the whole contents." },
                        { "old_str", "For str_replace: the exact text to replace, white space included." },
                        { "new_str", "For str_replace and insert: the new text.", "insert_text" },
                        { "insert_line", "For insert: the line to insert after; 0 is the top." },
                        { "view_range", "For view: the first and last line, from 1; -1 is the end." },
                },
        },
        {
                "submit",
                { "finish" },
                "End the task. Call it once the answer and all other results are in the files that the task asks for.",
        },
        {
                "run_code",
                { NULL },
                "Run Python in a lasting IPython, like a notebook's cell. Variables and imports carry over from call "
                "to call. It shows what the code prints and the value of its last line. Matplotlib figures are saved "
                "as files.",
                {
                        { "code", "The code. It may have several lines." },
                        { "timeout_s", "Seconds until the code is interrupted. The default is 120.", "timeout" },
                },
                .on_request = true,
        },
};

static cJSON *describe_argument(const struct schema *shape, const char *description)
{
        static const char *const type_names[] = {
                [SCHEMA_TEXT] = "string",
                [SCHEMA_INTEGER] = "integer",
                [SCHEMA_NUMBER] = "number",
                [SCHEMA_ARRAY] = "array",
        };

        cJSON *json = cJSON_CreateObject();
        json_set_text(json, "type", type_names[shape->type]);
        if (description)
                json_set_text(json, "description", description);
        if (shape->type == SCHEMA_ARRAY)
                json_set(json, "items", describe_argument(shape->members, NULL));

        int count = 0;
        while (shape->choices && shape->choices[count])
                count++;
        if (count > 0)
                json_set(json, "enum", cJSON_CreateStringArray(shape->choices, count));
        return json;
}

static cJSON *describe_arguments(const struct model_tool *tool)
{
        const struct schema *params = method_find(tool->name)->params;
        cJSON *json = cJSON_CreateObject();
        json_set_text(json, "type", "object");
        cJSON *properties = cJSON_AddObjectToObject(json, "properties");
        cJSON *required = cJSON_AddArrayToObject(json, "required");

        for (const struct argument *argument = tool->arguments; required && argument->name; argument++) {
                const struct schema *shape = schema_find(params, argument->name);
                json_set(properties, argument->name, describe_argument(shape, argument->description));
                if (shape->required)
                        cJSON_AddItemToArray(required, cJSON_CreateString(argument->name));
        }
        return json;
}

static void describe_tool(cJSON *json, const struct model_tool *tool, const char *format)
{
        const char *key = strcmp(format, "mcp") == 0 ? "inputSchema" : "input_schema";
        if (strcmp(format, "openai") == 0) {
                json_set_text(json, "type", "function");
                json = cJSON_AddObjectToObject(json, "function");
                key = "parameters";
        }
        json_set_text(json, "name", tool->name);
        json_set_text(json, "description", tool->description);
        json_set(json, key, describe_arguments(tool));
}

static bool is_listed(const struct model_tool *tool, const cJSON *params, const struct profile *profile)
{
        return (!tool->on_request || json_flag(params, tool->name, false)) &&
               json_array_has_text(json_get(profile->json, "tools"), tool_name(method_find(tool->name)->guest->tool));
}

int method_tools(struct call *call, struct error *err)
{
        const struct profile *profile =
                policy_select(&call->server->policy, json_text(call->params, "profile", DEFAULT_PROFILE),
                              &call->connection->caller, err);
        if (!profile)
                return -EINVAL;

        cJSON *result = cJSON_CreateObject();
        cJSON *list = cJSON_AddArrayToObject(result, "tools");
        for (size_t i = 0; i < ARRAY_SIZE(model_tools); i++)
                if (is_listed(&model_tools[i], call->params, profile))
                        describe_tool(json_append_object(list), &model_tools[i],
                                      json_text(call->params, "format", "openai"));
        return call_reply(call, result);
}

cJSON *tools_explain_failure(const struct error *err)
{
        if (err->kind == ERR_SANDBOX_ENDED || err->kind == ERR_CANCELLED || err->kind == ERR_INTERNAL)
                return NULL;

        AUTO_BUFFER struct buffer text = { 0 };
        buffer_printf(&text, "Error: %s\n", err->message);
        cJSON *result = cJSON_CreateObject();
        json_set_text(result, "tool", NULL);
        cJSON_AddFalseToObject(result, "ok");
        json_set_text(result, "error", error_kind_name(err->kind));
        json_set_text(result, "text", buffer_text(&text));
        return result;
}

static const struct model_tool *find_tool(const char *name)
{
        for (const struct model_tool *tool = model_tools; tool < model_tools + ARRAY_SIZE(model_tools); tool++) {
                const char *names[] = { tool->name, tool->aliases[0], tool->aliases[1] };
                for (size_t i = 0; i < ARRAY_SIZE(names); i++)
                        if (names[i] && strcmp(names[i], name) == 0)
                                return tool;
        }
        return NULL;
}

static cJSON *spell_number(const char **text)
{
        const char *start = *text + strspn(*text, SPACE);
        char *end;
        double number = strtod(start, &end);

        *text = end + strspn(end, SPACE);
        bool is_decimal = end > start && strspn(start, "0123456789+-.eE") >= (size_t)(end - start);
        return is_decimal && isfinite(number) ? cJSON_CreateNumber(number) : NULL;
}

/* The number, list of numbers or null that a text spells, else NULL. A sandbox may have written it: no JSON parser. */
static cJSON *spell(const char *text)
{
        AUTO_JSON cJSON *value = NULL;

        text += strspn(text, SPACE);
        if (strcmp(text, "null") == 0)
                return cJSON_CreateNull();
        if (*text != '[') {
                value = spell_number(&text);
                return *text ? NULL : TAKE_PTR(value);
        }
        value = cJSON_CreateArray();
        for (int i = 0; value && i < LIMIT_CHANNEL_VALUES && *text == (i == 0 ? '[' : ','); i++) {
                text++;
                if (!cJSON_AddItemToArray(value, spell_number(&text)) && (i > 0 || *text != ']'))
                        return NULL;
        }
        return *text == ']' && !text[1 + strspn(text + 1, SPACE)] ? TAKE_PTR(value) : NULL;
}

/* Models write numbers and arrays as strings, and fill unused arguments with "" or []. Returns NULL for those. */
static cJSON *coerce(const struct schema *shape, const cJSON *value)
{
        const char *text = cJSON_GetStringValue(value);

        if (shape->type == SCHEMA_TEXT)
                return cJSON_Duplicate(value, true);
        if ((text && !text[0]) || (cJSON_IsArray(value) && !value->child))
                return NULL;
        cJSON *parsed = text ? spell(text) : NULL;
        return parsed ? parsed : cJSON_Duplicate(value, true);
}

/* Takes only the arguments that the model was told of, so that it cannot reach the method's other parameters. */
static int read_arguments(const struct call *call, const struct model_tool *tool, cJSON *params, struct error *err)
{
        const cJSON *arguments = json_get(call->params, "arguments");
        const char *text = cJSON_GetStringValue(arguments);
        AUTO_JSON cJSON *parsed = NULL;

        /* A sandbox parses its model's text itself, and sends only what was wrong with it. */
        if (text && call->from_inside)
                return error_set(err, *text ? ERR_PARSE : ERR_INVALID_PARAMS,
                                 "the arguments of %s must be a JSON object%s%s", tool->name, *text ? ": " : "", text);
        if (text && text[strspn(text, SPACE)] && !(parsed = json_parse(text, strlen(text), err))) {
                error_prefix(err, "the arguments of %s must be a JSON object", tool->name);
                return -EINVAL;
        }
        arguments = text ? parsed : arguments;
        if (arguments && !cJSON_IsObject(arguments) && !cJSON_IsNull(arguments))
                return error_set(err, ERR_INVALID_PARAMS, "the arguments of %s must be a JSON object", tool->name);

        for (const struct argument *argument = tool->arguments; argument->name; argument++) {
                const cJSON *value = json_get(arguments, argument->name) ?: json_get(arguments, argument->alias);
                cJSON *coerced = value ? coerce(schema_find(call->method->params, argument->name), value) : NULL;
                if (coerced)
                        json_set(params, argument->name, coerced);
        }
        if (json_number(params, "timeout_s", 0) > LIMIT_MODEL_TIMEOUT_S)
                json_set_integer(params, "timeout_s", LIMIT_MODEL_TIMEOUT_S);
        return 0;
}

int method_tool_call(struct call *call, struct error *err)
{
        const char *name = json_text(call->params, "name", "");
        const struct model_tool *tool = find_tool(name);
        const struct sandbox *sandbox = registry_find(call, err);
        if (!sandbox || sandbox_check_alive(sandbox, err) < 0)
                return -ENOENT;

        /* From here on, a failure is explained to the model. */
        call->tool = tool ? tool->name : "";
        if (!tool)
                return error_set(err, ERR_NOT_FOUND, "there is no tool '%.100s'; the tools are bash, editor and submit",
                                 name);

        AUTO_JSON cJSON *params = cJSON_CreateObject();
        json_set_text(params, "sandbox", sandbox->id);
        call->method = method_find(tool->name);
        if (read_arguments(call, tool, params, err) < 0 ||
            schema_check(call->method->params, params, "argument", err) < 0)
                return -EINVAL;
        call->params = json_set(call->request, "params", TAKE_PTR(params));
        return call->method->run(call, err);
}
