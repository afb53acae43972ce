#include "agent/options.h"

#include <inttypes.h>
#include <limits.h>
#include <math.h>

#include "agent/bounds.h"
#include "agent/provider.h"
#include "agent/secret.h"
#include "agent/text.h"
#include "agent/yaml_json.h"
#include "base/io.h"

#define CURLY_HINT "retype its curly quotes as plain ones (\" or ')"

enum flag_type {
        FLAG_PROSE, /* text that may start with any character */
        FLAG_TEXT,
        FLAG_PATH,
        FLAG_KEY,
        FLAG_INTEGER,
        FLAG_NUMBER,
        FLAG_SWITCH,
        FLAG_OBJECT,
};

struct flag {
        const char *name;
        unsigned commands;
        enum flag_type type;
        size_t offset;
        const char *value_name;
        const char *help;
        const char *fallback;
        double min, max;
        const char *variable;
        bool setting; /* also a key of the settings file */
};

#define AT(member) offsetof(struct options, member)
#define MODEL (COMMAND_RUN | COMMAND_BATCH)
#define LOOP (MODEL | COMMAND_INSIDE)
#define SINGLE (COMMAND_RUN | COMMAND_REPLAY)
#define SANDBOX (MODEL | COMMAND_REPLAY)
#define ALL (SANDBOX | COMMAND_COLLECT | COMMAND_BUILD)

static const struct flag flags[] = {
        { "query", COMMAND_RUN, FLAG_PROSE, AT(query), "TEXT", "the task" },
        { "trajectory", COMMAND_REPLAY, FLAG_PATH, AT(trajectory), "FILE", "a trajectory.json, or its folder" },
        { "trajectory", COMMAND_COLLECT, FLAG_PATH, AT(trajectory), "DIR", "the run's folder" },
        { "tasks", COMMAND_BATCH, FLAG_PATH, AT(tasks), "FILE", "tasks, one JSON object a line" },
        { "out", COMMAND_BATCH, FLAG_PATH, AT(out), "FILE", "results, one a line; run again to resume" },
        { "mode", COMMAND_BATCH, FLAG_TEXT, AT(mode), "MODE", "llm for no sandbox", "llm-in-sandbox" },
        { "num_workers", COMMAND_BATCH, FLAG_INTEGER, AT(num_workers), "N", "episodes at once", "1", 1,
          AGENT_MAX_WORKERS, "LLM_NUM_WORKERS" },
        { "start_id", COMMAND_BATCH, FLAG_INTEGER, AT(start_id), "N", "the first row to do", "0", 0, INT_MAX },
        { "end_id", COMMAND_BATCH, FLAG_INTEGER, AT(end_id), "N", "the row to stop before", NULL, 0, INT_MAX },
        { "llm_name", LOOP, FLAG_TEXT, AT(llm_name), "NAME", "the model, such as gpt-5 or anthropic/NAME",
          .variable = "LLM_NAME", .setting = true },
        { "llm_base_url", MODEL, FLAG_TEXT, AT(llm_base_url), "URL", "its server, such as http://localhost:8000/v1",
          .variable = "LLM_BASE_URL", .setting = true },
        { "api_key", MODEL, FLAG_KEY, AT(api_key), "KEY", "the server's key", .variable = "LLM_API_KEY",
          .setting = true },
        { "temperature", LOOP, FLAG_NUMBER, AT(temperature), "X", "for sampling", "1.0", 0, 100, "LLM_TEMPERATURE" },
        { "extra_body", LOOP, FLAG_OBJECT, AT(extra_body), "JSON", "more members for each request" },
        { "max_steps", LOOP, FLAG_INTEGER, AT(max_steps), "N", "replies of the model", "100", 1, AGENT_MAX_STEPS },
        { "max_token_limit", LOOP, FLAG_INTEGER, AT(max_token_limit), "N", "tokens in the conversation", "65536", 1,
          AGENT_MAX_TOKENS },
        { "max_tokens_per_call", LOOP, FLAG_INTEGER, AT(max_tokens_per_call), "N", "tokens in a reply", "65536", 1,
          AGENT_MAX_TOKENS },
        { "max_response_len", COMMAND_BATCH, FLAG_INTEGER, AT(max_response_len), "N", "the same, for --mode llm", NULL,
          1, AGENT_MAX_TOKENS },
        { "max_retries", LOOP, FLAG_INTEGER, AT(max_retries), "N", "of a failed request", "6", 0, AGENT_MAX_RETRIES },
        { "request_timeout", LOOP, FLAG_INTEGER, AT(request_timeout), "S", "seconds that the server may stay silent",
          "1200", 1, LIMIT_TIMEOUT_S },
        { "price_input", LOOP, FLAG_NUMBER, AT(price_input), "X", "of a million prompt tokens", NULL, 0, 1e9 },
        { "price_cached", LOOP, FLAG_NUMBER, AT(price_cached), "X", "of a million cached ones", NULL, 0, 1e9 },
        { "price_output", LOOP, FLAG_NUMBER, AT(price_output), "X", "of a million generated ones", NULL, 0, 1e9 },
        { "prompt_config", MODEL, FLAG_PATH, AT(prompt_config), "FILE", "prompts, in YAML", .setting = true },
        { "settings", MODEL, FLAG_PATH, AT(settings), "FILE", "settings, in YAML",
          .variable = "LLM_IN_SANDBOX_CONFIG" },
        { "save_litellm_response", LOOP, FLAG_SWITCH, AT(save_responses), "", "save each request and reply" },
        { "input_dir", SINGLE, FLAG_PATH, AT(input_dir), "DIR", "copied to /testbed/input" },
        { "output_dir", SINGLE, FLAG_PATH, AT(output_dir), "DIR", "gets a new folder for this run", "output" },
        { "output_dir", COMMAND_BATCH, FLAG_PATH, AT(output_dir), "DIR", "gets a folder of files for each task" },
        { "image", SANDBOX, FLAG_TEXT, AT(image), "NAME", "the sandbox's image; see 'sbxctl image list'" },
        { "docker_image", SANDBOX, FLAG_TEXT, AT(image), "NAME", "the same" },
        { "profile", SANDBOX, FLAG_TEXT, AT(profile), "NAME", "else the first permitted of web, packages, offline" },
        { "run_code", LOOP, FLAG_SWITCH, AT(run_code), "", "also offer the model a lasting IPython" },
        { "confirm", SINGLE, FLAG_SWITCH, AT(confirm), "", "ask before each action" },
        { "keep", SANDBOX, FLAG_SWITCH, AT(keep), "", "leave the sandbox running" },
        { "inside", COMMAND_RUN, FLAG_SWITCH, AT(inside), "", "run the loop itself in the sandbox, without the key" },
        { "detach", COMMAND_RUN, FLAG_SWITCH, AT(detach), "",
          "with --inside: return at once; see 'sbx-agent collect'" },
        { "gateway", COMMAND_RUN, FLAG_TEXT, AT(gateway), "NAME", "with --inside: the profile's gateway to the model" },
        { "max_requests", COMMAND_RUN, FLAG_INTEGER, AT(max_requests), "N",
          "with --inside: the gateway's cap; else twice the steps, and 20", NULL, 1, INT_MAX },
        { "stop", COMMAND_COLLECT, FLAG_SWITCH, AT(stop), "", "interrupt the run instead of waiting for it" },
        { "image_name", COMMAND_BUILD, FLAG_TEXT, AT(image), "NAME", "the image to build" },
        { "force", COMMAND_BUILD, FLAG_SWITCH, AT(force), "", "build it even if it exists" },
        { "socket", ALL, FLAG_PATH, AT(socket), "PATH", "the daemon's socket" },
        { "help", ALL, FLAG_SWITCH, AT(help), "", "show this" },
};

static const char *const settings_places[] = {
        "llm-in-sandbox.yaml",
        "llm_in_sandbox.yaml",
        "~/.llm-in-sandbox/config.yaml",
        "~/.llm-in-sandbox.yaml",
};

struct parser {
        struct options *options;
        enum command command;
        bool given[ARRAY_SIZE(flags)];
};

/* The command's flag after `flag`, or its first for NULL. */
static const struct flag *next_flag(const struct flag *flag, enum command command)
{
        for (flag = flag ? flag + 1 : flags; flag < flags + ARRAY_SIZE(flags); flag++)
                if (flag->commands & command)
                        return flag;
        return NULL;
}

static const cJSON *keep_json(struct options *options, cJSON *json)
{
        cJSON_AddItemToArray(options->storage, json);
        return json;
}

static const char *keep_text(struct options *options, const char *text)
{
        return cJSON_GetStringValue(keep_json(options, cJSON_CreateString(text)));
}

/* A shell leaves the tilde alone in --flag=~/x, and a settings file has no shell. */
static const char *keep_path(struct options *options, const char *path)
{
        const char *home = getenv("HOME");
        AUTO_BUFFER struct buffer expanded = { 0 };
        if (!home || !starts_with(path, "~/"))
                return keep_text(options, path);
        buffer_printf(&expanded, "%s%s", home, path + 1);
        return keep_text(options, buffer_text(&expanded));
}

static int keep_key(struct options *options, const char *text, struct error *err)
{
        text = skip_space(text);
        size_t size = 0;
        while (text[size] > ' ' && text[size] <= '~')
                size++;
        if (*skip_space(text + size))
                return error_set(err, ERR_INVALID_PARAMS, "the key holds a space or a character that is not ASCII");
        AUTO_FREE char *key = strndup(text, size);
        options->api_key = size > 0 && key ? keep_text(options, key) : NULL;
        secret_set(options->api_key);
        return 0;
}

static int parse_number(const struct flag *flag, const char *text, double *number, struct error *err)
{
        char *end;
        *number = strtod(text, &end);
        bool whole = flag->type == FLAG_INTEGER;
        if (end != text && !*end && *number >= flag->min && *number <= flag->max &&
            (!whole || *number == floor(*number)))
                return 0;
        return error_set(err, ERR_INVALID_PARAMS, "expected a %snumber from %.0f to %.0f, not '%.40s'",
                         whole ? "whole " : "", flag->min, flag->max, text);
}

static int parse_switch(const char *text, bool *on)
{
        *on = strcasecmp(text, "true") == 0 || strcmp(text, "1") == 0;
        return *on || strcasecmp(text, "false") == 0 || strcmp(text, "0") == 0 ? 0 : -EINVAL;
}

/* llm-in-sandbox turns the strings "true" and "false" into booleans, and commands written for it rely on that. */
static void unquote_booleans(cJSON *json)
{
        cJSON *child;
        cJSON_ArrayForEach(child, json)
                unquote_booleans(child);

        const char *text = cJSON_GetStringValue(json);
        if (text && (strcasecmp(text, "true") == 0 || strcasecmp(text, "false") == 0))
                json->type = strcasecmp(text, "true") == 0 ? cJSON_True : cJSON_False;
}

/* A Python dictionary, with its True and its single quotes, is YAML. */
static int parse_object(struct options *options, const char *text, const cJSON **object, struct error *err)
{
        cJSON *json = object_parse(text);
        if (!json && has_curly_quote(text))
                return error_set(err, ERR_INVALID_PARAMS, CURLY_HINT);
        if (!json)
                json = yaml_json_parse(text, err);
        *object = keep_json(options, json);
        if (!cJSON_IsObject(json) || *skip_space(text) != '{')
                return error_set(err, ERR_INVALID_PARAMS, "expected a JSON object, such as '{\"top_p\": 0.9}'");
        unquote_booleans(json);
        return 0;
}

static bool starts_with_curly_quote(const char *text)
{
        char first[sizeof("“")];
        snprintf(first, sizeof(first), "%s", text);
        return has_curly_quote(first);
}

static int store(struct options *options, const struct flag *flag, const char *text, struct error *err)
{
        void *member = (char *)options + flag->offset;
        double number;

        if (flag->type != FLAG_PROSE && starts_with_curly_quote(text))
                return error_set(err, ERR_INVALID_PARAMS, CURLY_HINT);
        switch (flag->type) {
        case FLAG_PROSE:
        case FLAG_TEXT:
                *(const char **)member = keep_text(options, text);
                return 0;
        case FLAG_PATH:
                *(const char **)member = keep_path(options, text);
                return 0;
        case FLAG_KEY:
                return keep_key(options, text, err);
        case FLAG_INTEGER:
                if (parse_number(flag, text, &number, err) < 0)
                        return -EINVAL;
                *(int64_t *)member = (int64_t)number;
                return 0;
        case FLAG_NUMBER:
                return parse_number(flag, text, member, err);
        case FLAG_SWITCH:
                return parse_switch(text, member) < 0 ? error_set(err, ERR_INVALID_PARAMS, "expected true or false")
                                                      : 0;
        default:
                return parse_object(options, text, member, err);
        }
}

/* An empty value counts as none, as an unset variable in a script gives one. */
static int give(struct parser *parser, const struct flag *flag, const char *text, const char *source, struct error *err)
{
        if (!text || !*text)
                return 0;
        parser->given[flag - flags] = true;
        if (store(parser->options, flag, text, err) >= 0)
                return 0;
        if (source)
                error_prefix(err, "%s in %s", flag->name, source);
        else
                error_prefix(err, "--%s", flag->name);
        return -EINVAL;
}

static const struct flag *find_flag(enum command command, const char *argument)
{
        char name[32];
        if (strcmp(argument, "-h") == 0)
                argument = "--help";
        if (!starts_with(argument, "--") || FORMAT(name, "%.*s", (int)strcspn(argument + 2, "="), argument + 2) < 0)
                return NULL;
        for (char *dash = strchr(name, '-'); dash; dash = strchr(dash, '-'))
                *dash = '_';
        for (const struct flag *flag = NULL; (flag = next_flag(flag, command));)
                if (strcmp(flag->name, name) == 0)
                        return flag;
        return NULL;
}

/* Returns how many arguments the flag took. */
static int parse_flag(struct parser *parser, char **arguments, struct error *err)
{
        const struct flag *flag = find_flag(parser->command, arguments[0]);
        if (!flag)
                return error_set(err, ERR_INVALID_PARAMS, "unknown flag %.*s; see --help",
                                 (int)strcspn(arguments[0], "= "), arguments[0]);

        char *equals = strchr(arguments[0], '=');
        char *value = equals ? equals + 1 : arguments[1];
        bool on;
        if (!equals && flag->type == FLAG_SWITCH && (!value || parse_switch(value, &on) < 0))
                return give(parser, flag, "true", NULL, err) ?: 1;
        if (!value || (!equals && find_flag(parser->command, value)))
                return error_set(err, ERR_INVALID_PARAMS, "--%s needs a value", flag->name);

        int r = give(parser, flag, value, NULL, err);
        if (flag->type == FLAG_KEY)
                explicit_bzero(value, strlen(value));
        return r ?: (equals ? 1 : 2);
}

/* A stray word is never quoted, since it may be the key. */
static int parse_word(struct parser *parser, char **arguments, size_t index, struct error *err)
{
        const char *word = arguments[index];
        const struct flag *flag = find_flag(parser->command, "--query") ?: find_flag(parser->command, "--trajectory");

        if (starts_with(word, "—") || starts_with(word, "–"))
                return error_set(err, ERR_INVALID_PARAMS, "argument %zu starts with a long dash; retype it as --",
                                 index + 1);
        if (flag && !parser->given[flag - flags])
                return give(parser, flag, word, NULL, err) ?: 1;
        for (size_t i = 0; arguments[i]; i++)
                if (has_curly_quote(arguments[i]))
                        return error_set(err, ERR_INVALID_PARAMS, "the shell split the command; " CURLY_HINT);
        return error_set(err, ERR_INVALID_PARAMS, "argument %zu belongs to no flag; quote a value that has spaces",
                         index + 1);
}

static int read_variables(struct parser *parser, struct error *err)
{
        for (const struct flag *flag = NULL; (flag = next_flag(flag, parser->command));)
                if (flag->variable && !parser->given[flag - flags] &&
                    give(parser, flag, getenv(flag->variable), "the environment", err) < 0)
                        return -EINVAL;
        return 0;
}

static int read_settings(struct parser *parser, struct error *err)
{
        struct options *options = parser->options;
        for (size_t i = 0; !options->settings && i < ARRAY_SIZE(settings_places); i++) {
                const char *path = keep_path(options, settings_places[i]);
                if (path && access(path, F_OK) == 0)
                        options->settings = path;
        }
        if (!options->settings)
                return 0;

        AUTO_JSON cJSON *settings = yaml_json_load(options->settings, err);
        if (!settings)
                return -EINVAL;
        options->key_in_settings = *json_text(settings, "api_key", "");
        for (const struct flag *flag = NULL; (flag = next_flag(flag, parser->command));) {
                const cJSON *value = flag->setting ? json_get(settings, flag->name) : NULL;
                if (!value || parser->given[flag - flags])
                        continue;
                if (!cJSON_IsString(value))
                        return error_set(err, ERR_INVALID_PARAMS, "%s in %s: expected text", flag->name,
                                         options->settings);
                if (give(parser, flag, value->valuestring, options->settings, err) < 0)
                        return -EINVAL;
        }
        return 0;
}

static const char *first_variable(const char *const *names)
{
        for (; *names; names++) {
                const char *value = getenv(*names);
                if (value && *value)
                        return value;
        }
        return NULL;
}

/* Each provider has variables of its own, so that one's key is never sent to another. */
static int read_provider_variables(struct options *options, struct error *err)
{
        if (!options->llm_name)
                return error_set(err, ERR_INVALID_PARAMS, "name a model with --llm_name, LLM_NAME or a settings file");

        const struct provider *provider = provider_find(options->llm_name);
        const char *key = first_variable(provider->key_variables);
        if (!options->llm_base_url)
                options->llm_base_url = first_variable(provider->url_variables);
        return !options->api_key && key ? keep_key(options, key, err) : 0;
}

/* `ps e` shows the environment as it was at the start, so the bytes themselves must go. */
static void wipe_key_variables(void)
{
        for (char **entry = environ; *entry; entry++) {
                char *equals = strchr(*entry, '=');
                if (equals && memmem(*entry, equals + 1 - *entry, "_API_KEY=", strlen("_API_KEY=")))
                        explicit_bzero(equals + 1, strlen(equals + 1));
        }
}

int options_parse(struct options *options, enum command command, char **arguments, struct error *err)
{
        struct parser parser = { .options = options, .command = command };
        *options = (struct options){ .end_id = INT_MAX, .price_cached = -1, .storage = cJSON_CreateArray() };
        for (const struct flag *flag = NULL; (flag = next_flag(flag, command));)
                if (flag->fallback && store(options, flag, flag->fallback, err) < 0)
                        return -EINVAL;

        for (size_t i = 0; arguments[i];) {
                int taken = arguments[i][0] == '-' ? parse_flag(&parser, arguments + i, err)
                                                   : parse_word(&parser, arguments, i, err);
                if (taken < 0)
                        return taken;
                i += taken;
        }
        if (options->help || !(command & MODEL))
                return 0;
        if (read_variables(&parser, err) < 0 || read_settings(&parser, err) < 0 ||
            read_provider_variables(options, err) < 0)
                return -EINVAL;
        wipe_key_variables();
        return 0;
}

cJSON *options_export(const struct options *options)
{
        cJSON *exported = cJSON_CreateObject();

        for (const struct flag *flag = NULL; (flag = next_flag(flag, COMMAND_INSIDE));) {
                const void *member = (const char *)options + flag->offset;
                AUTO_BUFFER struct buffer text = { 0 };

                if (flag->type == FLAG_TEXT)
                        buffer_append_text(&text, *(const char *const *)member ?: "");
                else if (flag->type == FLAG_INTEGER)
                        buffer_printf(&text, "%" PRId64, *(const int64_t *)member);
                else if (flag->type == FLAG_NUMBER && *(const double *)member >= flag->min)
                        buffer_printf(&text, "%.17g", *(const double *)member);
                else if (flag->type == FLAG_SWITCH)
                        buffer_printf(&text, "%d", *(const bool *)member);
                else if (flag->type == FLAG_OBJECT && *(const cJSON *const *)member)
                        json_print(&text, *(const cJSON *const *)member);
                json_set_text(exported, flag->name, buffer_text(&text));
        }
        return exported;
}

int options_import(struct options *options, const cJSON *exported, struct error *err)
{
        struct parser parser = { .options = options, .command = COMMAND_INSIDE };

        if (options_parse(options, COMMAND_INSIDE, (char *[]){ NULL }, err) < 0)
                return -EINVAL;
        for (const struct flag *flag = NULL; (flag = next_flag(flag, COMMAND_INSIDE));)
                if (give(&parser, flag, json_text(exported, flag->name, NULL), NULL, err) < 0)
                        return -EINVAL;
        return 0;
}

void options_free(struct options *options)
{
        secret_set(NULL);
        cJSON_Delete(TAKE_PTR(options->storage));
}

void options_print_flags(enum command command)
{
        for (const struct flag *flag = NULL; (flag = next_flag(flag, command));) {
                char left[40];
                FORMAT(left, "--%s %s", flag->name, flag->value_name);
                printf("  %-25s %s", left, flag->help);
                if (flag->fallback)
                        printf(" (%s)", flag->fallback);
                if (flag->variable)
                        printf(" [$%s]", flag->variable);
                putchar('\n');
        }
}

const char *image_name(const char *given)
{
        if (!given || starts_with(given, "cdx123/llm-in-sandbox") || starts_with(given, "llm-in-sandbox:"))
                return "default";
        return given;
}
