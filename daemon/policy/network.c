#include "policy/network.h"

#include <ctype.h>
#include <string.h>

#include "base/limit.h"
#include "policy/hosts.h"

#define ALPHANUMERIC "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"

const char *const network_modes[] = { "none", "proxy", "nat", NULL };

static const struct schema rule_item = { .type = SCHEMA_TEXT };

static const struct schema gateway_schema[] = {
        { "url", SCHEMA_TEXT, .required = true, .max = KIB },
        { "header", SCHEMA_TEXT, .required = true, .min = 1, .max = LIMIT_NAME_BYTES },
        { "prefix", SCHEMA_TEXT, .max = LIMIT_NAME_BYTES },
        { "secret_file", SCHEMA_TEXT, .required = true, .max = LIMIT_PATH_BYTES },
        { "variable", SCHEMA_TEXT, .required = true, .min = 1, .max = LIMIT_NAME_BYTES },
        { "max_requests", SCHEMA_INTEGER, .min = 1 },
        { 0 },
};
static const struct schema gateway_item = { .type = SCHEMA_OBJECT, .members = gateway_schema };

static const struct schema own_gateway_schema[] = {
        { "url", SCHEMA_TEXT, .max = KIB },
        { "header", SCHEMA_TEXT, .min = 1, .max = LIMIT_NAME_BYTES },
        { "prefix", SCHEMA_TEXT, .max = LIMIT_NAME_BYTES },
        { "secret", SCHEMA_TEXT, .max = LIMIT_GATEWAY_SECRET_BYTES },
        { "variable", SCHEMA_TEXT, .min = 1, .max = LIMIT_NAME_BYTES },
        { "max_requests", SCHEMA_INTEGER, .min = 1 },
        { 0 },
};
const struct schema own_gateway_item = { .type = SCHEMA_OBJECT, .members = own_gateway_schema };

const struct schema network_schema[] = {
        { "mode", SCHEMA_TEXT, .choices = network_modes },
        { "allow", SCHEMA_ARRAY, .max = LIMIT_HOST_RULES, .members = &rule_item },
        { "deny", SCHEMA_ARRAY, .max = LIMIT_HOST_RULES, .members = &rule_item },
        { "mirrors", SCHEMA_FLAG },
        { "gateways", SCHEMA_MAP, .max = LIMIT_GATEWAYS, .members = &gateway_item },
        { "gateway_hosts", SCHEMA_ARRAY, .max = LIMIT_HOST_RULES, .members = &rule_item },
        { 0 },
};

enum network_mode network_mode_from_name(const char *name)
{
        for (enum network_mode mode = 0; network_modes[mode]; mode++)
                if (strcmp(network_modes[mode], name) == 0)
                        return mode;
        return NETWORK_NONE;
}

static int check_rules(const cJSON *network, const char *key, bool is_for_the_proxy, struct error *err)
{
        const cJSON *rule;
        cJSON_ArrayForEach(rule, json_get(network, key)) {
                if (is_for_the_proxy && network_mode_from_name(json_text(network, "mode", "")) == NETWORK_NAT)
                        error_format(err, ERR_INVALID_PARAMS, "mode \"nat\" cannot keep to a list; use \"proxy\"");
                else if (host_rule_check(rule->valuestring, err) == 0)
                        continue;
                error_prefix(err, "key 'network.%s'", key);
                return -EINVAL;
        }
        return 0;
}

static bool is_made_of(const char *text, const char *characters)
{
        return !text[strspn(text, characters)];
}

static bool steers_request(const char *header)
{
        static const char *const names[] = { "Host",       "Content-Length", "Transfer-Encoding",
                                             "Connection", "Upgrade",        "Proxy-Authorization" };
        for (size_t i = 0; i < ARRAY_SIZE(names); i++)
                if (strcasecmp(header, names[i]) == 0)
                        return true;
        return false;
}

bool network_is_secret(const char *text)
{
        const char *end = text;
        while (isprint((unsigned char)*end))
                end++;
        return end > text && !*end;
}

int network_check_gateway(const cJSON *gateway, struct url *url, struct error *err)
{
        const char *variable = json_text(gateway, "variable", "");
        const char *secret = json_text(gateway, "secret", NULL);
        const char *secret_file = json_text(gateway, "secret_file", NULL);

        if (!is_valid_name(gateway->string))
                return error_set(err, ERR_INVALID_PARAMS, "a gateway's name must be letters, digits or \"._-:\"");
        if (url_parse(url, json_text(gateway, "url", ""), err) < 0)
                return -EINVAL;
        if (url->credentials || !is_made_of(url->path, ALPHANUMERIC "/-._~%:@+,="))
                return error_set(err, ERR_INVALID_PARAMS, "'url' may have a path, but no user, query or spaces");
        if (secret_file && !url->secure && !endpoint_is_loopback(&url->endpoint))
                return error_set(err, ERR_INVALID_PARAMS, "'url' must be https, unless it is on the host's loopback");
        if (!is_made_of(json_text(gateway, "header", ""), ALPHANUMERIC "-_") ||
            steers_request(json_text(gateway, "header", "")))
                return error_set(err, ERR_INVALID_PARAMS, "'header' must be a header's name, such as Authorization");
        if (!is_made_of(json_text(gateway, "prefix", ""), ALPHANUMERIC " -_=:"))
                return error_set(err, ERR_INVALID_PARAMS, "'prefix' must be plain text, such as \"Bearer \"");
        if (!secret_file && !secret != !json_get(gateway, "header"))
                return error_set(err, ERR_INVALID_PARAMS, "give both 'header' and 'secret', or neither");
        if (secret && !network_is_secret(secret))
                return error_set(err, ERR_INVALID_PARAMS, "'secret' must be one line of ASCII");
        if (secret_file && secret_file[0] != '/')
                return error_set(err, ERR_INVALID_PARAMS, "'secret_file' must be an absolute path");
        if (!is_made_of(variable, ALPHANUMERIC "_") || isdigit((unsigned char)variable[0]))
                return error_set(err, ERR_INVALID_PARAMS, "'variable' must be an environment variable's name");
        return 0;
}

int network_check(const cJSON *network, struct error *err)
{
        const cJSON *gateway;
        struct url url;

        cJSON_ArrayForEach(gateway, json_get(network, "gateways")) {
                if (network_check_gateway(gateway, &url, err) < 0) {
                        error_prefix(err, "key 'network.gateways.%.100s'", gateway->string);
                        return -EINVAL;
                }
        }
        if (check_rules(network, "allow", true, err) < 0 || check_rules(network, "deny", true, err) < 0)
                return -EINVAL;
        return check_rules(network, "gateway_hosts", false, err);
}
