/*
 * A client's line, from the strict scan through its method's schema to the frame for sbx-init. The same bytes are also
 * what a sandbox sends on its tool channel.
 */
#include "base/base64.h"
#include "base/utf8.h"
#include "fuzz.h"
#include "server/channel.h"
#include "server/parser.h"
#include "server/translate.h"
#include "wire/channel.h"

/* For read_arguments(), which method_tool_call() reaches only with a live sandbox. */
#include "server/tools.c"

/* What the scan lets through, cJSON must read to its end. */
static void check_scan(const char *line, size_t size, const struct parsed *parsed)
{
        struct json_scan scan = { .max_depth = LIMIT_JSON_DEPTH, .max_values = LIMIT_JSON_VALUES };
        struct error err;
        const char *end;

        if (json_scan(&scan, line, size, &err) < 0) {
                REQUIRE(!parsed->request && scan.fault_offset <= size && err.message[0]);
                return;
        }
        REQUIRE(utf8_is_text(line, size));
        AUTO_JSON cJSON *json = cJSON_ParseWithLengthOpts(line, size, &end, false);
        REQUIRE(json);
        for (; end < line + size; end++)
                REQUIRE(strchr(" \t\r\n", *end));
        REQUIRE(parsed->request || strstr(parsed->err.message, "duplicate key"));
}

static void check_frame(const struct method *method, const cJSON *params)
{
        AUTO_BUFFER struct buffer out = { 0 };
        struct field field;

        if (method->guest->write_request)
                method->guest->write_request(params, &out);
        else
                translate_params(method->params, params, &out);

        struct fields rest = { buffer_text(&out), out.size };
        while (fields_next(&rest, &field)) {
                const cJSON *given = method->guest->write_request ? NULL : json_get(params, field.name);
                REQUIRE(strcmp(field.name, "sandbox") != 0);
                if (cJSON_IsString(given))
                        REQUIRE(field.size == strlen(given->valuestring) && !strcmp(field.data, given->valuestring));
                if (cJSON_IsNumber(given) && schema_find(method->params, field.name)->type == SCHEMA_INTEGER)
                        REQUIRE((double)field_number(&field) == given->valuedouble);
        }
        REQUIRE(rest.size == 0);
}

static void check_limits_only_narrow(const cJSON *limits)
{
        struct allowance allowance = { .memory_bytes = GIB, .pids = 100, .microcpus = MILLION, .idle_usec = MILLION };
        struct error err;

        allowance_narrow(&allowance, limits, &err);
        REQUIRE(allowance.memory_bytes > 0 && allowance.memory_bytes <= GIB);
        REQUIRE(allowance.pids > 0 && allowance.pids <= 100);
        REQUIRE(allowance.microcpus > 0 && allowance.microcpus <= MILLION);
        REQUIRE(allowance.idle_usec > 0 && allowance.idle_usec <= MILLION);
}

static void check_base64(const char *text)
{
        AUTO_BUFFER struct buffer bytes = { 0 };
        AUTO_BUFFER struct buffer again = { 0 };

        if (base64_decode(&bytes, text, strlen(text)) < 0)
                return;
        base64_encode(&again, buffer_text(&bytes), bytes.size);
        /* The last digit may hold bits that no byte uses. */
        size_t digits = strcspn(text, "=");
        REQUIRE(again.size == strlen(text) && strncmp(buffer_text(&again), text, digits - (digits > 0)) == 0);
}

static void check_call(const struct method *method, const cJSON *params)
{
        struct error err;

        if (schema_check(method->params, params, "parameter", &err) < 0) {
                REQUIRE(err.kind == ERR_INVALID_PARAMS && err.message[0]);
                return;
        }
        for (const struct schema *shape = method->params; shape->key; shape++)
                REQUIRE(!shape->required || json_get(params, shape->key));
        check_limits_only_narrow(json_get(params, "limits"));
        check_base64(json_text(params, "content_base64", ""));
        if (translate_check_env(json_get(params, "env"), &err) == 0 && method->guest)
                check_frame(method, params);
}

/* Returns the parameters that the tool would run with, or NULL if it is refused. */
static cJSON *check_tool_call(const cJSON *given, bool from_inside)
{
        const struct model_tool *tool = find_tool(json_text(given, "name", ""));
        AUTO_JSON cJSON *params = cJSON_CreateObject();
        struct error err;

        if (!tool)
                return NULL;
        struct call call = { .params = given, .method = method_find(tool->name), .from_inside = from_inside };
        json_set_text(params, "sandbox", "own");
        if (read_arguments(&call, tool, params, &err) < 0)
                return NULL;
        REQUIRE(strcmp(json_text(params, "sandbox", ""), "own") == 0 && !json_get(params, "stream"));
        REQUIRE(json_number(params, "timeout_s", 0) <= LIMIT_MODEL_TIMEOUT_S);
        check_call(call.method, params);
        return schema_check(call.method->params, params, "argument", &err) < 0 ? NULL : TAKE_PTR(params);
}

static struct call running;
static cJSON *last_started;

void __wrap_call_start(struct connection *connection, struct parsed *parsed, size_t size);

/* Whatever a sandbox sends, it gets one bounded tool_call at a time, on itself. */
void __wrap_call_start(struct connection *connection, struct parsed *parsed, size_t size)
{
        const cJSON *params = json_get(parsed->request, "params");
        const cJSON *arguments = json_get(params, "arguments");
        const cJSON *argument, *item;

        REQUIRE(LIST_EMPTY(&connection->calls) && size <= connection->port.in.size);
        REQUIRE(strcmp(json_text(parsed->request, "method", ""), "tool_call") == 0);
        REQUIRE(cJSON_GetArraySize(params) == 3 && strcmp(json_text(params, "sandbox", ""), "own") == 0);
        REQUIRE(cJSON_GetArraySize(arguments) <= LIMIT_CHANNEL_VALUES);
        cJSON_ArrayForEach(argument, arguments) {
                REQUIRE(cJSON_GetArraySize(argument) <= LIMIT_CHANNEL_VALUES);
                cJSON_ArrayForEach(item, argument)
                        REQUIRE(!item->child);
        }
        require_strict_json(parsed->request);
        require_strict_json(parsed->summary);
        cJSON_Delete(TAKE_VALUE(last_started, check_tool_call(params, true)));
        LIST_INSERT_HEAD(&connection->calls, &running, link);
}

static void end_running(struct call *call)
{
        LIST_REMOVE(call, link);
}

/* Returns as check_tool_call() does, for the last call. A call lasts until it is cancelled. */
static cJSON *check_channel(const void *data, size_t size)
{
        struct user user = { .quota = &(struct quota){ .buffered_bytes = GIB } };
        struct connection connection = { .user = &user, .port.watch.fd = -1, .pinned = "own" };
        struct buffer *in = &connection.port.in;
        struct sandbox sandbox = { 0 };
        struct frame frame;
        struct error err;

        REQUIRE(channel_request(&sandbox, &err) == 0);
        connection.channel = sandbox.channel;
        running.cancel = end_running;
        buffer_append(in, data, size);
        for (size_t before = size; channel_serve(&connection); before = in->size)
                REQUIRE(in->size < before);
        REQUIRE(connection.port.ended ? in->size == 0 : frame_peek(in, LIMIT_CHANNEL_CALL_BYTES, &frame) == 0);
        channel_close(&sandbox);
        buffer_free(in);
        return TAKE_PTR(last_started);
}

static void check_plain_values_arrive(const cJSON *sent, const struct buffer *bytes)
{
        const cJSON *value;
        struct frame frame;

        REQUIRE(frame_peek(bytes, SIZE_MAX, &frame) == 1 && frame_size(&frame) == bytes->size);
        AUTO_JSON cJSON *params = channel_read_call(frame.fields);
        cJSON_ArrayForEach(value, sent) {
                if (!value->string || !is_valid_name(value->string) || value->child || !isfinite(value->valuedouble))
                        continue;
                const cJSON *arrived = cJSON_GetObjectItemCaseSensitive(json_get(params, "arguments"), value->string);
                REQUIRE(cJSON_Compare(value, arrived, true));
        }
}

/* A model's call means the same from inside as from outside. */
static void check_both_ways(const cJSON *given)
{
        const cJSON *arguments = json_get(given, "arguments");
        AUTO_JSON cJSON *outside = check_tool_call(given, false);
        AUTO_BUFFER struct buffer text = { 0 };
        AUTO_BUFFER struct buffer frame = { 0 };
        struct error err;

        if (cJSON_IsString(arguments))
                buffer_append_text(&text, arguments->valuestring);
        else if (arguments)
                return;
        channel_write_call(&frame, 1, json_text(given, "name", ""), buffer_text(&text));
        AUTO_JSON cJSON *inside = check_channel(frame.data, frame.size);
        AUTO_JSON cJSON *parsed = json_parse(buffer_text(&text), text.size, &err);
        if (cJSON_GetArraySize(parsed) > LIMIT_CHANNEL_VALUES)
                return;
        check_plain_values_arrive(parsed, &frame);
        REQUIRE(outside ? cJSON_Compare(inside, outside, true) : !inside);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
        CLEANUP(parsed_free) struct parsed parsed = { 0 };

        parse_request((const char *)data, size, &parsed);
        check_scan((const char *)data, size, &parsed);
        const cJSON *sent_on[] = { parsed.request, parsed.id, parsed.summary };
        for (size_t i = 0; i < ARRAY_SIZE(sent_on); i++)
                if (sent_on[i])
                        require_strict_json(sent_on[i]);

        const struct method *method = method_find(json_text(parsed.request, "method", ""));
        cJSON *params = json_get(parsed.request, "params");
        if (method)
                check_call(method, params);
        if (method && method->run == method_tool_call)
                check_both_ways(params);
        cJSON_Delete(check_channel(data, size));
        return 0;
}
