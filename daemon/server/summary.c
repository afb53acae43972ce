#include "server/summary.h"

#include <string.h>

#include "base/limit.h"
#include "base/mask.h"
#include "base/sha256.h"
#include "base/utf8.h"
#include "server/secrets.h"

enum {
        START_BYTES = 256,
        VALUE_COST = 16
};

static cJSON *digest_of(const char *text, size_t size, bool with_start)
{
        char hash[SHA256_HEX_SIZE];
        cJSON *digest = cJSON_CreateObject();

        sha256_hex(text, size, hash);
        json_set_integer(digest, "bytes", (int64_t)size);
        json_set_text(digest, "sha256", hash);
        if (with_start)
                json_set_bytes(digest, SUMMARY_START, text, utf8_trim_end(text, MIN(size, START_BYTES)));
        return digest;
}

static size_t weight_of(const cJSON *value)
{
        size_t weight = VALUE_COST + (value->string ? strlen(value->string) : 0);
        const cJSON *child;

        if (cJSON_IsString(value))
                weight += strlen(value->valuestring);
        cJSON_ArrayForEach(child, value)
                weight += weight_of(child);
        return weight;
}

/* Base64 could hide a secret from the mask, and says little to a reader. */
static bool is_encoded(const char *key)
{
        return key && (strstr(key, "_base64") || strcmp(key, "data") == 0);
}

static cJSON *summarise(const cJSON *value)
{
        if (weight_of(value) <= LIMIT_AUDIT_VALUE_BYTES && !is_encoded(value->string))
                return cJSON_Duplicate(value, true);
        if (cJSON_IsString(value))
                return digest_of(value->valuestring, strlen(value->valuestring), !is_encoded(value->string));

        /* Printed JSON has no start either, since escaping would hide a secret too. */
        AUTO_BUFFER struct buffer text = { 0 };
        json_print(&text, value);
        return digest_of(buffer_text(&text), text.size, false);
}

static cJSON *names_of(const cJSON *secrets)
{
        AUTO_JSON cJSON *names = cJSON_CreateObject();
        const cJSON *secret;
        cJSON_ArrayForEach(secret, secrets)
                if (secret->string)
                        cJSON_AddStringToObject(names, secret->string, MASK_TEXT);
        return names ? summarise(names) : NULL;
}

/* Only what is known to hold no secret is kept, since this comes before any check of the request. */
static cJSON *without_secrets(const cJSON *gateways)
{
        AUTO_JSON cJSON *shown = cJSON_CreateObject();
        const cJSON *gateway = gateways->child;

        for (int i = 0; gateway && gateway->string && i < LIMIT_GATEWAYS; i++, gateway = gateway->next) {
                cJSON *entry = json_set(shown, gateway->string, cJSON_CreateObject());
                const char *url = json_text(gateway, "url", NULL);
                if (url && !strpbrk(url, "@?"))
                        json_set_text(entry, "url", url);
                if (cJSON_IsNumber(json_get(gateway, "max_requests")))
                        json_set_integer(entry, "max_requests", json_integer(gateway, "max_requests", 0));
        }
        return shown ? summarise(shown) : NULL;
}

static cJSON *summarise_param(const cJSON *param)
{
        if (strcmp(param->string, "secrets") == 0)
                return names_of(param);
        return strcmp(param->string, "gateways") == 0 ? without_secrets(param) : summarise(param);
}

cJSON *summary_of_params(const cJSON *params)
{
        AUTO_BUFFER struct buffer secrets = { 0 };
        const cJSON *param;
        int count = 0;

        if (!cJSON_IsObject(params))
                return NULL;
        cJSON *summary = cJSON_CreateObject();
        cJSON_ArrayForEach(param, params)
                if (count++ < LIMIT_AUDIT_PARAMS && strlen(param->string) <= LIMIT_NAME_BYTES)
                        json_set(summary, param->string, summarise_param(param));
        secrets_collect(&secrets, json_get(params, "secrets"));
        secrets_mask_json(&secrets, summary);
        return summary;
}
