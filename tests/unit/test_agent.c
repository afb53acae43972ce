/* The parts of sbx-agent that need no server. Providers' own addresses are checked here, where nothing is dialled. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "agent/model.h"
#include "agent/prompt.h"
#include "agent/secret.h"
#include "agent/text.h"
#include "agent/text_calls.h"
#include "base/line_diff.h"

static void addresses_are_completed_for_each_provider(void **state)
{
        static const char *const cases[][4] = {
                { "gpt-5", NULL, "gpt-5", "https://api.openai.com/v1/chat/completions" },
                { "anthropic/c", NULL, "c", "https://api.anthropic.com/v1/messages" },
                { "anthropic/c", "http://h/v1/", "c", "http://h/v1/messages" },
                { "Qwen/Qwen3-4B", "http://h:8000/v1", "Qwen/Qwen3-4B", "http://h:8000/v1/chat/completions" },
                { "openai/openai/x", "http://h/v1/chat/completions", "openai/x", "http://h/v1/chat/completions" },
                { "azure/d", "https://h", "d", "https://h/openai/v1/chat/completions" },
                { "azure/d", "https://h/openai/deployments/d?api-version=1", "d",
                  "https://h/openai/deployments/d/chat/completions?api-version=1" },
        };
        struct error err;

        unsetenv("AZURE_API_VERSION");
        for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
                struct options options = { .llm_name = cases[i][0], .llm_base_url = cases[i][1], .api_key = "k" };
                AUTO_MODEL struct model model = { 0 };
                assert_int_equal(model_init(&model, &options, &err), 0);
                assert_string_equal(model.name, cases[i][2]);
                assert_string_equal(model.url.data, cases[i][3]);
        }
}

static void a_model_that_cannot_work_is_refused(void **state)
{
        static const char *const cases[][3] = {
                { "gpt-5", NULL, "OPENAI_API_KEY" },
                { "hosted_vllm/m", NULL, "--llm_base_url" },
                { "m", "localhost:8000", "http://" },
                { "m", "file:///etc/passwd", "http://" },
        };
        struct error err;

        for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
                struct options options = { .llm_name = cases[i][0], .llm_base_url = cases[i][1] };
                AUTO_MODEL struct model model = { 0 };
                assert_true(model_init(&model, &options, &err) < 0);
                assert_non_null(strstr(err.message, cases[i][2]));
        }
}

static void the_papers_image_is_our_default(void **state)
{
        assert_string_equal(image_name("cdx123/llm-in-sandbox:v0.1"), "default");
        assert_string_equal(image_name(NULL), "default");
        assert_string_equal(image_name("minimal"), "minimal");
}

static void the_model_is_told_what_it_can_reach(void **state)
{
        static const char *const cases[][2] = {
                { "{}", "no network" },
                { "{\"network\": {\"mode\": \"proxy\", \"allow\": []}}", "no network" },
                { "{\"network\": {\"mode\": \"proxy\", \"allow\": [\"a.test:443\", \"b.test\"]}}",
                  "a.test:443 b.test" },
                { "{\"network\": {\"mode\": \"proxy\", \"allow\": [\"a.test\", \"*\"]}}", "public internet" },
                { "{\"network\": {\"mode\": \"nat\"}}", "public internet" },
        };
        struct task task = { .problem = "", .layout = layout_from(NULL, DEFAULT_INPUT_DIR) };

        for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
                AUTO_JSON cJSON *policy = object_parse(cases[i][0]);
                AUTO_BUFFER struct buffer prompt = { 0 };
                prompt_system(&prompt, NULL, &task, policy);
                assert_non_null(strstr(prompt.data, cases[i][1]));
        }
}

static void a_key_is_masked_but_a_stand_in_is_not(void **state)
{
        char text[] = "placeholder sk-12345678sk-12345678.";
        secret_set("placeholder");
        secret_mask(text);
        secret_set("sk-12345678");
        secret_mask(text);
        secret_set(NULL);
        assert_string_equal(text, "placeholder **********************.");
}

static void assert_calls(const char *text, const char *expected)
{
        AUTO_JSON cJSON *tools =
                cJSON_Parse("[{\"input_schema\": {\"properties\": {\"n\": {\"type\": \"integer\"}}}}]");
        AUTO_REPLY struct reply reply = { .calls = cJSON_CreateArray() };
        AUTO_BUFFER struct buffer found = { 0 };
        const cJSON *call;

        reply_add_text(&reply, text, false);
        text_calls_extract(&reply, tools);
        cJSON_ArrayForEach(call, reply.calls)
                buffer_printf(&found, "%s%s", json_text(call, "name", ""), json_text(call, "arguments", ""));
        assert_string_equal(buffer_text(&found), expected);
}

static void only_what_is_meant_as_a_call_is_one(void **state)
{
        assert_calls(
                "<tool_call>{\"name\":\"a\"}</tool_call> <tool_call>{\"name\":\"b\",\"arguments\":{\"x\":\"1\n\"}}",
                "a{}b{\"x\":\"1\\n\"}");
        assert_calls("<function=f><parameter=n>\n3\n</parameter><parameter=s>\n 3\n\n</parameter></function>",
                     "f{\"n\":3,\"s\":\" 3\\n\"}");
        assert_calls("```bash\nrm -rf x\n```", "");
        assert_calls("```json\n{\"name\": \"Ada\"}\n```", "");
        assert_calls("<think>Perhaps <tool_call>{\"name\":\"a\"}</tool_call>", "");
        assert_calls("<function=f><parameter=s>cut off", "");
}

static void append_random_lines(struct buffer *out, unsigned *seed)
{
        for (int count = rand_r(seed) % 8; count > 0; count--)
                buffer_printf(out, "%c\n", 'a' + rand_r(seed) % 3);
}

static void a_diff_holds_both_of_its_texts(void **state)
{
        for (unsigned round = 0; round < 2000; round++) {
                AUTO_BUFFER struct buffer before = { 0 }, after = { 0 }, diff = { 0 }, old = { 0 }, new = { 0 };
                unsigned seed = round;
                append_random_lines(&before, &seed);
                append_random_lines(&after, &seed);
                diff_lines(&diff, buffer_text(&before), buffer_text(&after));
                for (const char *line = buffer_text(&diff); *line; line += strlen("+a\n")) {
                        if (*line != '+')
                                buffer_append(&old, line + 1, 2);
                        if (*line != '-')
                                buffer_append(&new, line + 1, 2);
                }
                assert_string_equal(buffer_text(&old), buffer_text(&before));
                assert_string_equal(buffer_text(&new), buffer_text(&after));
        }
}

static cJSON *random_json(unsigned *seed, int depth)
{
        static const char *const words[] = { "choices",
                                             "delta",
                                             "tool_calls",
                                             "function",
                                             "name",
                                             "id",
                                             "index",
                                             "arguments",
                                             "content",
                                             "message",
                                             "type",
                                             "tool_use",
                                             "text",
                                             "content_block",
                                             "partial_json",
                                             "input",
                                             "content_block_start",
                                             "content_block_delta" };
        int kind = rand_r(seed) % (depth > 0 ? 8 : 3);
        if (kind < 3)
                return kind ? cJSON_CreateString(words[rand_r(seed) % ARRAY_SIZE(words)]) : cJSON_CreateNumber(0);

        cJSON *json = kind == 3 ? cJSON_CreateArray() : cJSON_CreateObject();
        for (int count = rand_r(seed) % 8; count > 0; count--) {
                if (kind == 3)
                        cJSON_AddItemToArray(json, random_json(seed, depth - 1));
                else
                        json_set(json, words[rand_r(seed) % ARRAY_SIZE(words)], random_json(seed, depth - 1));
        }
        return json;
}

static cJSON *random_event(unsigned *seed)
{
        cJSON *event = cJSON_CreateObject();
        cJSON *choice = json_append_object(json_array_at(event, "choices"));
        json_set(json_set(choice, "delta", random_json(seed, 2)), "tool_calls", random_json(seed, 3));
        json_set_copy(choice, "message", json_get(choice, "delta"));
        json_set_text(event, "type", rand_r(seed) % 2 ? "content_block_start" : "content_block_delta");
        json_set(event, "content_block", random_json(seed, 2));
        json_set(event, "content", random_json(seed, 2));
        json_set(event, "delta", random_json(seed, 1));
        return event;
}

static void events_of_any_shape_make_a_message_that_can_go_back(void **state)
{
        for (unsigned round = 0; round < 2000; round++) {
                const struct dialect *dialect = round % 2 ? &openai_dialect : &anthropic_dialect;
                AUTO_REPLY struct reply reply = { .message = cJSON_CreateObject(), .calls = cJSON_CreateArray() };
                unsigned seed = round;
                for (int i = 0; i < 4; i++) {
                        AUTO_JSON cJSON *event = random_event(&seed);
                        (round % 10 < 2 ? dialect->read_whole : dialect->read_event)(&reply, event);
                }
                dialect->finish(&reply);

                AUTO_BUFFER struct buffer text = { 0 };
                json_print(&text, reply.message);
                AUTO_JSON cJSON *again = object_parse(text.data);
                assert_string_equal(json_text(again, "role", ""), "assistant");
        }
}

int main(void)
{
        const struct CMUnitTest tests[] = {
                cmocka_unit_test(addresses_are_completed_for_each_provider),
                cmocka_unit_test(a_model_that_cannot_work_is_refused),
                cmocka_unit_test(the_papers_image_is_our_default),
                cmocka_unit_test(the_model_is_told_what_it_can_reach),
                cmocka_unit_test(a_key_is_masked_but_a_stand_in_is_not),
                cmocka_unit_test(only_what_is_meant_as_a_call_is_one),
                cmocka_unit_test(a_diff_holds_both_of_its_texts),
                cmocka_unit_test(events_of_any_shape_make_a_message_that_can_go_back),
        };
        return cmocka_run_group_tests(tests, NULL, NULL);
}
