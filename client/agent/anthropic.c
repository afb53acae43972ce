/* Anthropic's Messages API. Content blocks are kept whole, so signed thinking goes back as it came. */
#include "agent/bounds.h"
#include "agent/conversation.h"
#include "agent/text.h"

#define DEFAULT_TEMPERATURE 1.0

static bool has_type(const cJSON *object, const char *type)
{
        return strcmp(json_text(object, "type", ""), type) == 0;
}

static cJSON *add_block(cJSON *blocks, const char *type)
{
        cJSON *block = json_append_object(blocks);
        json_set_text(block, "type", type);
        return block;
}

/* The server caches the prompt up to a marked block, and finds the previous request's mark by itself. */
static void mark_for_cache(cJSON *block)
{
        json_set_text(cJSON_AddObjectToObject(block, "cache_control"), "type", "ephemeral");
}

static void add_turn(cJSON *blocks, const cJSON *turn)
{
        AUTO_BUFFER struct buffer text = { 0 };
        const cJSON *picture = json_get(turn, "picture");

        if (json_get(turn, "id")) {
                cJSON *result = add_block(blocks, "tool_result");
                json_set_copy(result, "tool_use_id", json_get(turn, "id"));
                blocks = json_array_at(result, "content");
        }
        turn_print(&text, turn);
        json_set_text(add_block(blocks, "text"), "text", *skip_space(buffer_text(&text)) ? text.data : "(nothing)");
        if (picture) {
                cJSON *source = json_set(add_block(blocks, "image"), "source", cJSON_Duplicate(picture, true));
                json_set_text(source, "type", "base64");
        }
}

static void add_messages(cJSON *messages, const cJSON *turns, bool cached)
{
        cJSON *blocks = NULL;
        const cJSON *turn;

        cJSON_ArrayForEach(turn, turns) {
                cJSON *reply = json_get(turn, "message");
                if (reply && !json_last(json_get(reply, "content")))
                        continue; /* the server sends empty replies, but refuses them */
                if (reply) {
                        cJSON_AddItemReferenceToArray(messages, reply);
                        blocks = NULL;
                        continue;
                }
                if (!blocks) {
                        cJSON *message = json_append_object(messages);
                        json_set_text(message, "role", "user");
                        blocks = json_array_at(message, "content");
                }
                add_turn(blocks, turn);
        }
        if (cached)
                mark_for_cache(json_last(blocks));
}

static cJSON *build(const struct request *request)
{
        /* Writing to the cache costs extra, and without tools no second request follows. */
        bool cached = request->tools != NULL;
        cJSON *body = cJSON_CreateObject();

        json_set_text(body, "model", request->model);
        json_set_integer(body, "max_tokens", request->max_tokens);
        if (*skip_space(request->system)) {
                cJSON *block = add_block(json_array_at(body, "system"), "text");
                json_set_text(block, "text", request->system);
                if (cached)
                        mark_for_cache(block);
        }
        add_messages(json_array_at(body, "messages"), request->turns, cached);
        if (request->tools)
                json_set(body, "tools", cJSON_CreateArrayReference(request->tools->child));
        if (!(request->quirks & QUIRK_NO_TEMPERATURE) && request->temperature != DEFAULT_TEMPERATURE)
                cJSON_AddNumberToObject(body, "temperature", request->temperature);
        if (!(request->quirks & QUIRK_NO_STREAM))
                cJSON_AddTrueToObject(body, "stream");
        return body;
}

static int64_t token_count(const cJSON *usage, const char *key)
{
        return MIN(MAX(json_integer(usage, key, 0), 0), AGENT_MAX_TOKENS);
}

/* Counts are running totals, and a later event may leave some out. */
static void read_usage(struct reply *reply, const cJSON *usage)
{
        int64_t cached = token_count(usage, "cache_read_input_tokens");
        int64_t prompt =
                token_count(usage, "input_tokens") + token_count(usage, "cache_creation_input_tokens") + cached;
        reply->prompt_tokens = MAX(reply->prompt_tokens, prompt);
        reply->cached_tokens = MAX(reply->cached_tokens, cached);
        reply->generated_tokens = MAX(reply->generated_tokens, token_count(usage, "output_tokens"));
}

static void read_stop_reason(struct reply *reply, const cJSON *object)
{
        reply->cut |= MENTIONS(json_text(object, "stop_reason", ""), "max_tokens", "model_context_window_exceeded");
}

static void read_text(struct reply *reply, const cJSON *object)
{
        reply_add_text(reply, json_text(object, "thinking", NULL), true);
        reply_add_text(reply, json_text(object, "text", NULL), false);
}

static void read_block(struct reply *reply, const cJSON *block)
{
        if (!cJSON_IsObject(block))
                return;
        cJSON_AddItemToArray(json_array_at(reply->message, "content"), cJSON_Duplicate(block, true));
        read_text(reply, block);
}

static void read_delta(struct reply *reply, const cJSON *event)
{
        cJSON *block = cJSON_GetArrayItem(json_get(reply->message, "content"), (int)json_integer(event, "index", 0));
        const cJSON *delta = json_get(event, "delta");
        const cJSON *member;

        read_text(reply, delta);
        if (!block)
                return;
        cJSON_ArrayForEach(member, delta)
                if (member->string && cJSON_IsString(member) && strcmp(member->string, "type") != 0)
                        json_extend_text(block, member->string, member->valuestring);
        if (json_get(delta, "citation"))
                cJSON_AddItemToArray(json_array_at(block, "citations"),
                                     cJSON_Duplicate(json_get(delta, "citation"), true));
}

static void read_event(struct reply *reply, const cJSON *event)
{
        if (has_type(event, "message_start")) {
                read_usage(reply, json_get(json_get(event, "message"), "usage"));
        } else if (has_type(event, "content_block_start")) {
                read_block(reply, json_get(event, "content_block"));
        } else if (has_type(event, "content_block_delta")) {
                read_delta(reply, event);
        } else if (has_type(event, "message_delta")) {
                read_usage(reply, json_get(event, "usage"));
                read_stop_reason(reply, json_get(event, "delta"));
        } else if (has_type(event, "message_stop")) {
                reply->complete = true;
        }
}

static void read_whole(struct reply *reply, const cJSON *body)
{
        const cJSON *blocks = json_get(body, "content");
        const cJSON *block;

        reply->complete = cJSON_IsArray(blocks);
        read_usage(reply, json_get(body, "usage"));
        read_stop_reason(reply, body);
        cJSON_ArrayForEach(block, blocks)
                read_block(reply, block);
}

static void finish_input(struct reply *reply, cJSON *block)
{
        AUTO_BUFFER struct buffer arguments = { 0 };
        buffer_append_text(&arguments, json_text(block, "partial_json", ""));
        cJSON_DeleteItemFromObjectCaseSensitive(block, "partial_json");
        if (!arguments.size && json_get(block, "input"))
                json_print(&arguments, json_get(block, "input"));

        json_set(block, "input", object_parse(buffer_text(&arguments)) ?: cJSON_CreateObject());
        if (has_type(block, "tool_use"))
                reply_add_call(reply, json_text(block, "id", ""), json_text(block, "name", ""),
                               buffer_text(&arguments));
}

static void finish(struct reply *reply)
{
        cJSON *blocks = json_array_at(reply->message, "content");
        cJSON *next;

        json_set_text(reply->message, "role", "assistant");
        for (cJSON *block = blocks ? blocks->child : NULL; block; block = next) {
                next = block->next;
                if (has_type(block, "tool_use") || json_get(block, "partial_json"))
                        finish_input(reply, block);
                else if (has_type(block, "text") && !*skip_space(json_text(block, "text", "")))
                        cJSON_Delete(cJSON_DetachItemViaPointer(blocks, block));
        }
}

const struct dialect anthropic_dialect = {
        .tool_format = "anthropic",
        .header = "anthropic-version: 2023-06-01",
        .build = build,
        .read_event = read_event,
        .read_whole = read_whole,
        .finish = finish,
};
