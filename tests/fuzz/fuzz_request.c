/* A client's line, from the strict scan through its method's schema to the frame for sbx-init. */
#include "base/base64.h"
#include "base/utf8.h"
#include "fuzz.h"
#include "server/parser.h"
#include "server/translate.h"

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

static void check_tool_call(cJSON *given)
{
        const struct model_tool *tool = find_tool(json_text(given, "name", ""));
        AUTO_JSON cJSON *params = cJSON_CreateObject();
        struct error err;

        if (!tool)
                return;
        struct call call = { .params = given, .method = method_find(tool->name) };
        json_set_text(params, "sandbox", "own");
        if (read_arguments(&call, tool, params, &err) < 0)
                return;
        REQUIRE(strcmp(json_text(params, "sandbox", ""), "own") == 0 && !json_get(params, "stream"));
        REQUIRE(json_number(params, "timeout_s", 0) <= LIMIT_MODEL_TIMEOUT_S);
        check_call(call.method, params);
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
                check_tool_call(params);
        return 0;
}
