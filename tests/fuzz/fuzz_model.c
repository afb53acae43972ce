/*
 * A byte that picks the dialect and the status, a byte for the size of each piece, and the body that a model's server
 * sends. This file stands in for libcurl's transfers, so nothing is connected to.
 */
#define CURL_DISABLE_TYPECHECK
#include <stdarg.h>

#include "agent/bounds.h"
#include "agent/model.h"
#include "agent/secret.h"
#include "base/utf8.h"
#include "fuzz.h"

#define KEY "sk-12345678"
#define TOOLS \
        "[{\"function\":{\"parameters\":{\"properties\":{\"command\":{\"type\":\"string\"}," \
        "\"view_range\":{\"type\":\"array\"}}}}}]"

static struct {
        struct input body;
        size_t piece_size;
        long status;
        curl_write_callback receive;
        void *context;
        CURLMsg ending;
} server;

CURLcode(curl_easy_setopt)(CURL *easy, CURLoption option, ...)
{
        va_list values;
        va_start(values, option);
        if (option == CURLOPT_WRITEFUNCTION)
                server.receive = va_arg(values, curl_write_callback);
        if (option == CURLOPT_WRITEDATA)
                server.context = va_arg(values, void *);
        va_end(values);
        return CURLE_OK;
}

CURLcode(curl_easy_getinfo)(CURL *easy, CURLINFO info, ...)
{
        va_list values;
        va_start(values, info);
        if (info == CURLINFO_RESPONSE_CODE)
                *va_arg(values, long *) = server.status;
        va_end(values);
        return CURLE_OK;
}

CURLMcode curl_multi_perform(CURLM *multi, int *running)
{
        server.ending.data.result = CURLE_OK;
        for (size_t done = 0; done < server.body.size && server.ending.data.result == CURLE_OK;) {
                size_t size = MIN(server.piece_size, server.body.size - done);
                if (server.receive((char *)server.body.data + done, 1, size, server.context) != size)
                        server.ending.data.result = CURLE_WRITE_ERROR;
                done += size;
        }
        *running = 0;
        return CURLM_OK;
}

CURLMsg *curl_multi_info_read(CURLM *multi, int *left)
{
        return &server.ending;
}

/* Requires a reply that can be acted on, and describes it without the ids, which may be made up. */
static void check_reply(const struct reply *reply, struct buffer *outcome)
{
        const cJSON *call;

        REQUIRE(utf8_is_text(buffer_text(&reply->text), reply->text.size));
        REQUIRE(cJSON_GetArraySize(reply->calls) <= AGENT_CALLS_PER_REPLY);
        require_strict_json(reply->calls);
        buffer_printf(outcome, "%s\n%s\n", buffer_text(&reply->text), buffer_text(&reply->reasoning));
        cJSON_ArrayForEach(call, reply->calls) {
                REQUIRE(json_text(call, "name", NULL) && json_text(call, "arguments", NULL));
                buffer_printf(outcome, "%s\n%s\n", json_text(call, "name", ""), json_text(call, "arguments", ""));
        }
        REQUIRE(!strstr(buffer_text(outcome), KEY));
}

static void check_next_request(const struct model *model, struct conversation *conversation, struct reply *reply)
{
        conversation_add_reply(conversation, reply);
        REQUIRE(reply->prompt_tokens >= 0 && reply->generated_tokens >= 0 && reply->cached_tokens >= 0);
        REQUIRE(conversation_tokens(conversation) > 0);
        conversation_add_text(conversation, "Go on.");
        AUTO_JSON cJSON *request = model->dialect->build(&(struct request){ "m", "", conversation->turns });
        require_strict_json(request);
}

static struct buffer ask_once(const struct dialect *dialect, size_t piece_size)
{
        static const struct options options = { .request_timeout = 60 };
        static struct http http;
        struct model model = { .options = &options, .dialect = dialect, .name = "m" };
        struct line line = { .model = &model, .http = &http, .max_tokens = 1100 };
        AUTO_JSON cJSON *tools = cJSON_Parse(TOOLS);
        AUTO_JSON cJSON *turns = cJSON_CreateArray();
        struct conversation conversation = { "", tools, turns };
        AUTO_REPLY struct reply reply = { 0 };
        struct buffer outcome = { 0 };
        struct error err;

        server.piece_size = piece_size;
        conversation_add_text(&conversation, "Start.");
        if (model_ask(&line, &conversation, &reply, &err) < 0) {
                REQUIRE(err.message[0] && !strstr(err.message, KEY));
                return outcome;
        }
        check_reply(&reply, &outcome);
        check_next_request(&model, &conversation, &reply);
        return outcome;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
        static const long statuses[] = { 200, 400, 401, 404, 413, 429, 500, 200 };

        server.body = (struct input){ (const char *)data, size };
        uint8_t selector = input_byte(&server.body);
        size_t piece_size = input_byte(&server.body) + 1;
        const struct dialect *dialect = selector % 2 ? &anthropic_dialect : &openai_dialect;
        server.status = statuses[selector / 2 % ARRAY_SIZE(statuses)];
        secret_set(KEY);

        /* How the network cuts the body up makes no difference. */
        AUTO_BUFFER struct buffer whole = ask_once(dialect, SIZE_MAX);
        AUTO_BUFFER struct buffer pieces = ask_once(dialect, piece_size);
        REQUIRE(same_bytes(&whole, &pieces));
        return 0;
}
