/*
 * Servers disagree on what a request may hold, and their names do not say which they are. So a request starts in the
 * most usual form, and a refusal that names a member changes the form for good. Faults that may pass are retried.
 */
#include "agent/model.h"

#include <ctype.h>
#include <inttypes.h>
#include <sys/random.h>

#include "agent/bounds.h"
#include "agent/display.h"
#include "agent/folder.h"
#include "agent/interrupt.h"
#include "agent/secret.h"
#include "agent/text.h"
#include "agent/text_calls.h"
#include "base/io.h"
#include "base/utf8.h"
#include "wire/egress.h"

#define FEWEST_REPLY_TOKENS 1024 /* with less room than this, the prompt is what must shrink */
#define FIRST_BACKOFF_MSEC INT64_C(500)
#define RETRIES_IF_NEVER_REACHED 2 /* the address is more likely wrong than the server busy */
#define COMPLAINT_BYTES 600

struct attempt {
        const struct dialect *dialect;
        struct reply *reply;
        struct exchange exchange;
        unsigned quirks;
        struct buffer complaint; /* what the server said was wrong */
        size_t events;
};

static const struct remedy {
        enum quirk quirk;
        const char *phrases[4];
        const char *notice;
} remedies[] = {
        { QUIRK_COMPLETION_TOKENS, { "use 'max_completion_tokens'", "use max_completion_tokens" } },
        { QUIRK_NO_TEMPERATURE, { "temperature" }, "the server refuses the temperature, so its own is used" },
        { QUIRK_NO_STREAM_OPTIONS, { "stream_options", "include_usage" } },
        { QUIRK_NO_STREAM, { " stream", "'stream'", "\"stream\"" } },
};

/* GPT-5 and later, and the o-series. */
static bool is_reasoning_model(const char *name)
{
        if (starts_with(name, "gpt-"))
                return name[4] >= '5' && name[4] <= '9';
        return name[0] == 'o' && isdigit((unsigned char)name[1]);
}

static void add_header(struct model *model, const char *header)
{
        if (header)
                model->headers = curl_slist_append(model->headers, header) ?: model->headers;
}

int model_init(struct model *model, const struct options *options, struct error *err)
{
        const struct provider *provider = provider_find(options->llm_name);
        const char *base_url = options->llm_base_url ?: provider->default_url;
        AUTO_BUFFER struct buffer key = { 0 };

        model->options = options;
        model->dialect = provider->dialect;
        model->name = provider_model(provider, options->llm_name);
        model->quirks = is_reasoning_model(model->name) ? QUIRK_COMPLETION_TOKENS | QUIRK_NO_TEMPERATURE : 0;
        if (!base_url)
                return error_set(err, ERR_INVALID_PARAMS, "%s needs --llm_base_url", options->llm_name);
        if (!options->llm_base_url && !options->api_key)
                return error_set(err, ERR_INVALID_PARAMS,
                                 "%s needs a key: give --api_key or %s, or name another server with --llm_base_url",
                                 base_url, provider->key_variables[0]);

        if (options->api_key)
                buffer_printf(&key, "%s %s", provider->key_header, options->api_key);
        add_header(model, key.data);
        add_header(model, "Content-Type: application/json");
        add_header(model, "Expect:");
        add_header(model, provider->dialect->header);
        return provider_url(provider, base_url, model->name, &model->url, &model->shown_url, err);
}

void model_use_gateway(struct model *model, const char *url, const char *shown_url)
{
        model->has_gateway = true;
        buffer_truncate(&model->url, 0);
        buffer_append_text(&model->url, url);
        buffer_truncate(&model->shown_url, 0);
        buffer_append_text(&model->shown_url, shown_url);
}

void model_free(struct model *model)
{
        curl_slist_free_all(TAKE_PTR(model->headers));
        buffer_free(&model->url);
        buffer_free(&model->shown_url);
}

static void attempt_free(struct attempt *attempt)
{
        buffer_free(&attempt->exchange.body);
        buffer_free(&attempt->complaint);
}

static cJSON *build_body(const struct line *line, const struct conversation *conversation, unsigned quirks)
{
        const struct model *model = line->model;
        const cJSON *member;
        struct request request = {
                .model = model->name,
                .system = conversation->system,
                .turns = conversation->turns,
                .tools = conversation->tools,
                .max_tokens = line->max_tokens,
                .temperature = model->options->temperature,
                .quirks = quirks,
        };

        cJSON *body = model->dialect->build(&request);
        cJSON_ArrayForEach(member, model->options->extra_body) {
                cJSON_DeleteItemFromObjectCaseSensitive(body, member->string);
                if (!cJSON_IsNull(member))
                        json_set_copy(body, member->string, member);
        }
        if (!json_flag(body, "stream", false))
                cJSON_DeleteItemFromObjectCaseSensitive(body, "stream_options");
        return body;
}

/* Each server has its own shape of error; Gemini's comes in a list. */
static void read_complaint(struct attempt *attempt, const char *text, size_t size)
{
        struct error ignored;
        AUTO_JSON cJSON *json = reply_parse(text, size, &ignored);
        const cJSON *top = cJSON_IsArray(json) ? json->child : json;
        const cJSON *error = json_get(top, "error") ?: top;
        const char *message = cJSON_GetStringValue(error) ?: json_text(error, "message", NULL);
        const char *code = json_text(error, "code", NULL);
        struct buffer *complaint = &attempt->complaint;

        buffer_append_text(complaint, message ?: skip_space(text));
        if (message && code)
                buffer_printf(complaint, " (%s)", code);
        /* An error that comes after a 200 may carry the status that it would have had. */
        if (attempt->exchange.status == 200)
                attempt->exchange.status = json_integer(error, "code", 200);
        secret_mask(complaint->data);
        if (complaint->size > COMPLAINT_BYTES)
                buffer_truncate(complaint, utf8_trim_end(complaint->data, COMPLAINT_BYTES));
}

static bool read_event(void *context, const char *data, size_t size)
{
        struct attempt *attempt = context;
        struct error ignored;

        if (starts_with(data, "[DONE]")) {
                attempt->reply->complete |= attempt->events > 0;
                return true;
        }
        AUTO_JSON cJSON *event = reply_parse(data, size, &ignored);
        if (!event || json_get(event, "error")) {
                attempt->reply->complete = false;
                read_complaint(attempt, data, size);
                return false;
        }
        attempt->events++;
        attempt->dialect->read_event(attempt->reply, event);
        return true;
}

static void read_body(struct attempt *attempt)
{
        const struct buffer *body = &attempt->exchange.body;
        struct error ignored;

        if (attempt->exchange.status == 200) {
                AUTO_JSON cJSON *json = reply_parse(buffer_text(body), body->size, &ignored);
                attempt->dialect->read_whole(attempt->reply, json);
        }
        if (!attempt->reply->complete)
                read_complaint(attempt, buffer_text(body), body->size);
}

static const char *key_advice(const struct model *model)
{
        if (model->has_gateway)
                return "it refused the gateway's key; check --api_key, or the profile's secret_file";
        return model->options->api_key ? "it refused the key; check --api_key" : "it wants a key; give --api_key";
}

/* The request has then not reached the server. */
static int describe_gateways_refusal(struct attempt *attempt, struct error *err)
{
        const char *text = buffer_text(&attempt->exchange.body) + strlen(EGRESS_SIGNATURE);
        attempt->exchange.unreachable = true;
        return error_set(err, attempt->exchange.status >= 500 ? ERR_UNAVAILABLE : ERR_DENIED, "the gateway: %.*s",
                         (int)strcspn(text, "\n"), text);
}

static int describe_refusal(const struct line *line, const struct attempt *attempt, struct error *err)
{
        const char *complaint = buffer_text(&attempt->complaint);
        long status = attempt->exchange.status;

        /* Gemini answers a bad key with 400, and OpenAI an empty account with 429. */
        if (status == 401 || status == 403 || (status == 400 && MENTIONS(complaint, "api key", "api_key_invalid")))
                return error_set(err, ERR_DENIED, "%s (HTTP %ld): %s", key_advice(line->model), status, complaint);
        if (status == 402 || MENTIONS(complaint, "insufficient_quota"))
                return error_set(err, ERR_DENIED, "the key's account has no credit (HTTP %ld): %s", status, complaint);
        if (status == 404 || status == 405 || status / 100 == 3)
                return error_set(err, ERR_NOT_FOUND,
                                 "check --llm_name and --llm_base_url, which usually ends in /v1 (HTTP %ld): %s",
                                 status, complaint);
        if (status == 200 && attempt->exchange.streamed)
                return error_set(err, ERR_UNAVAILABLE, "its reply broke off%s%s", *complaint ? ": " : "", complaint);
        if (status == 200)
                return error_set(err, ERR_UNAVAILABLE, "it sent no model's reply: %s", complaint);

        bool passing = status == 408 || status == 409 || status == 429 || status >= 500;
        return error_set(err, passing ? ERR_UNAVAILABLE : ERR_INVALID_REQUEST, "HTTP %ld: %s", status, complaint);
}

static int log_json(const struct line *line, const char *kind, const cJSON *json, struct error *err)
{
        char name[64];
        FORMAT(name, "%s_%03zu.json", kind, line->logged);
        return line->log_folder ? folder_save_json(line->log_folder, name, json, err) : 0;
}

static int log_reply(const struct line *line, const struct reply *reply, struct error *err)
{
        AUTO_JSON cJSON *json = cJSON_CreateObject();
        cJSON_AddItemReferenceToObject(json_append_object(json_array_at(json, "choices")), "message", reply->message);
        cJSON *usage = cJSON_AddObjectToObject(json, "usage");
        json_set_integer(usage, "prompt_tokens", reply->prompt_tokens);
        json_set_integer(usage, "completion_tokens", reply->generated_tokens);
        return log_json(line, "response", json, err);
}

static int try_once(struct line *line, const struct conversation *conversation, struct attempt *attempt,
                    struct error *err)
{
        struct model *model = line->model;
        AUTO_JSON cJSON *body = build_body(line, conversation, attempt->quirks);
        AUTO_BUFFER struct buffer request = { 0 };

        json_print(&request, body);
        if (request.failed)
                return error_errno(err, ENOMEM, "make a request");
        if (log_json(line, "request", body, err) < 0)
                return -EIO;

        reply_clear(attempt->reply);
        attempt->reply->message = cJSON_CreateObject();
        attempt->reply->calls = cJSON_CreateArray();
        attempt->exchange = (struct exchange){
                .url = buffer_text(&model->url),
                .headers = model->headers,
                .request = &request,
                .silence_s = model->options->request_timeout,
                .on_event = read_event,
                .context = attempt,
        };
        int r = http_post(line->http, &attempt->exchange, err);
        attempt->exchange.request = NULL;
        if (r < 0)
                return r;
        if (model->has_gateway && attempt->exchange.status != 200 &&
            starts_with(buffer_text(&attempt->exchange.body), EGRESS_SIGNATURE))
                return describe_gateways_refusal(attempt, err);
        model->reached = true;
        if (!attempt->exchange.streamed)
                read_body(attempt);
        return attempt->reply->complete ? 0 : describe_refusal(line, attempt, err);
}

static bool learn_quirk(struct model *model, const struct attempt *attempt)
{
        for (const struct remedy *remedy = remedies; remedy < remedies + ARRAY_SIZE(remedies); remedy++) {
                if ((attempt->quirks & remedy->quirk) || !mentions(buffer_text(&attempt->complaint), remedy->phrases))
                        continue;
                bool known = atomic_fetch_or(&model->quirks, remedy->quirk) & remedy->quirk;
                if (!known && remedy->notice)
                        display_warning("%s", remedy->notice);
                return true;
        }
        return false;
}

/* Takes the highest lower limit that the complaint names, or half if that is more. */
static bool lower_max_tokens(struct line *line, const char *complaint)
{
        int64_t next = MAX(line->max_tokens / 2, FEWEST_REPLY_TOKENS);
        bool named = MENTIONS(complaint, "max_tokens", "max_completion_tokens", "max_new_tokens", "maxOutputTokens");

        for (const char *at = complaint; (at = strpbrk(at, "0123456789"));) {
                char *end;
                int64_t number = strtoll(at, &end, 10);
                named |= number == line->max_tokens && MENTIONS(complaint, "completion");
                if (number > next && number < line->max_tokens)
                        next = number;
                at = end;
        }
        if (!named || line->max_tokens <= FEWEST_REPLY_TOKENS)
                return false;
        /* Always by a good step, or a server that quotes our own number less one would be asked without end. */
        line->max_tokens = MIN(next, line->max_tokens - line->max_tokens / 64);
        return true;
}

/* Returns whether the request has changed so that it is worth sending again. */
static bool adapt(struct line *line, struct conversation *conversation, const struct attempt *attempt,
                  const struct error *err)
{
        const char *complaint = buffer_text(&attempt->complaint);
        bool refused = err->kind == ERR_INVALID_REQUEST;

        /* llama.cpp refuses pictures with 500, and OpenRouter with 404. */
        if ((MENTIONS(complaint, "image", "multimodal", "multi-modal", " vision") || attempt->exchange.status == 413) &&
            conversation_drop_pictures(conversation, 0, "The server refused the picture; examine the file with code."))
                return true;
        return refused && (learn_quirk(line->model, attempt) || lower_max_tokens(line, complaint));
}

static bool is_context_full(const struct attempt *attempt, const struct error *err)
{
        return err->kind == ERR_INVALID_REQUEST &&
               (attempt->exchange.status == 413 ||
                MENTIONS(buffer_text(&attempt->complaint), "context length", "context_length", "context size",
                         "context window", "context limit", "prompt is too long", "maximum model length",
                         "input token count"));
}

/* With jitter, so that the episodes of a batch do not all return at once. */
static int64_t backoff_msec(const struct attempt *attempt, int64_t failures)
{
        uint16_t noise = 0;
        int64_t wait = MIN(FIRST_BACKOFF_MSEC << MIN(failures, 16), AGENT_BACKOFF_MAX_S * INT64_C(1000));
        if (getrandom(&noise, sizeof(noise), GRND_NONBLOCK) > 0)
                wait += noise % (wait / 4);
        return MAX(wait, MIN(attempt->exchange.retry_after_s, AGENT_RETRY_AFTER_MAX_S) * 1000);
}

static int finish_reply(const struct line *line, const struct conversation *conversation, struct reply *reply,
                        struct error *err)
{
        line->model->dialect->finish(reply);
        if (conversation->tools && !json_last(reply->calls))
                text_calls_extract(reply, conversation->tools);
        if (cJSON_GetArraySize(reply->calls) > AGENT_CALLS_PER_REPLY)
                return error_set(err, ERR_LIMIT_EXCEEDED, "the model made more than %d calls in one reply",
                                 AGENT_CALLS_PER_REPLY);

        secret_mask_json(reply->message);
        secret_mask_json(reply->calls);
        secret_mask(reply->text.data);
        secret_mask(reply->reasoning.data);
        reply->prompt_tokens = MIN(reply->prompt_tokens, AGENT_MAX_TOKENS);
        reply->generated_tokens = MIN(reply->generated_tokens, AGENT_MAX_TOKENS);
        reply->cached_tokens = MIN(MAX(reply->cached_tokens, 0), AGENT_MAX_TOKENS);
        return log_reply(line, reply, err);
}

int model_ask(struct line *line, struct conversation *conversation, struct reply *reply, struct error *err)
{
        struct model *model = line->model;

        line->logged++;
        for (int64_t failures = 0; !interrupted();) {
                CLEANUP(attempt_free)
                struct attempt attempt = { .dialect = model->dialect, .reply = reply, .quirks = model->quirks };
                if (try_once(line, conversation, &attempt, err) == 0)
                        return finish_reply(line, conversation, reply, err);
                if (err->kind == ERR_CANCELLED)
                        break;
                if (model->has_gateway && strstr(err->message, EGRESS_CAP_REACHED))
                        return MODEL_OUT_OF_REQUESTS;
                /* Nothing listens while the daemon is away, which the sandbox outlasts. */
                if (model->has_gateway && attempt.exchange.unreachable && attempt.exchange.status == 0) {
                        interrupt_wait(-1, 0, AGENT_DAEMON_RETRY_MSEC);
                        continue;
                }
                if (adapt(line, conversation, &attempt, err))
                        continue;

                error_prefix(err, "the model's server at %s", buffer_text(&model->shown_url));
                if (is_context_full(&attempt, err))
                        return MODEL_CONTEXT_FULL;
                if (!err->retry || failures >= model->options->max_retries ||
                    (attempt.exchange.unreachable && !model->reached && failures >= RETRIES_IF_NEVER_REACHED))
                        return -EIO;
                int64_t wait = backoff_msec(&attempt, failures++);
                display_warning("%s; trying again in %.1f s", err->message, (double)wait / 1000);
                interrupt_wait(-1, 0, (int)wait);
        }
        return error_interrupted(err);
}
