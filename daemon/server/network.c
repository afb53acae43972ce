#include "server/network.h"

#include <string.h>

#include "sandbox/network.h"
#include "server/gateways.h"
#include "server/translate.h"

#define PROXY_URL "http://" EGRESS_PROXY
#define SUDO_SETTINGS "/etc/sudoers.d/sbx-network"
#define RESOLVER_SETTINGS "/etc/resolv.conf"

struct variable {
        const char *name, *value;
};

static const struct variable proxy_variables[] = {
        { "http_proxy", PROXY_URL },
        { "https_proxy", PROXY_URL },
        { "all_proxy", PROXY_URL },
        { "HTTP_PROXY", PROXY_URL },
        { "HTTPS_PROXY", PROXY_URL },
        { "ALL_PROXY", PROXY_URL },
        { "NODE_USE_ENV_PROXY", "1" },
        { "NODE_OPTIONS", "--require=" NETWORK_FILES "/node-fetch.cjs" },
        { 0 },
};

static const struct variable certificate_variables[] = {
        { "SSL_CERT_FILE", NETWORK_CERTIFICATES },   { "CURL_CA_BUNDLE", NETWORK_CERTIFICATES },
        { "GIT_SSL_CAINFO", NETWORK_CERTIFICATES },  { "REQUESTS_CA_BUNDLE", NETWORK_CERTIFICATES },
        { "PIP_CERT", NETWORK_CERTIFICATES },        { "NODE_EXTRA_CA_CERTS", NETWORK_CERTIFICATES },
        { "APT_CONFIG", NETWORK_FILES "/apt.conf" }, { 0 },
};

static const struct profile *profile_of(const struct sandbox *sandbox)
{
        return policy_find(&sandbox->server->policy, sandbox->blueprint.profile);
}

const cJSON *network_of(const struct sandbox *sandbox)
{
        const struct profile *profile = profile_of(sandbox);
        return profile ? json_get(profile->json, "network") : NULL;
}

static const cJSON *network_mirrors_of(const struct sandbox *sandbox)
{
        return mirrors_of(sandbox->server, profile_of(sandbox));
}

struct host_lists network_lists_of(const struct sandbox *sandbox)
{
        const cJSON *network = network_of(sandbox);
        if (sandbox->blueprint.network != NETWORK_PROXY ||
            network_mode_from_name(json_text(network, "mode", "")) != NETWORK_PROXY)
                return (struct host_lists){ 0 };
        return (struct host_lists){
                .allow = json_get(network, "allow"),
                .mirrors = json_get(network_mirrors_of(sandbox), "allow"),
                .deny = json_get(network, "deny"),
        };
}

static void add_variables(cJSON *env, const struct variable *variable)
{
        for (; variable->name; variable++)
                json_set_text(env, variable->name, variable->value);
}

/* A name of the loopback means the sandbox's own, unless the operator listed it to mean the host's. */
static void add_proxy_variables(cJSON *env, const struct sandbox *sandbox)
{
        static const char *const names[] = { "localhost", "127.0.0.1", "::1", "0.0.0.0" };
        struct host_lists lists = network_lists_of(sandbox);
        AUTO_BUFFER struct buffer direct = { 0 };

        for (size_t i = 0; i < ARRAY_SIZE(names); i++)
                if (!hosts_list_in_full(&lists, names[i]))
                        buffer_printf(&direct, "%s,", names[i]);
        buffer_append_text(&direct, GUEST_HOSTNAME);
        add_variables(env, proxy_variables);
        json_set_text(env, "no_proxy", buffer_text(&direct));
        json_set_text(env, "NO_PROXY", buffer_text(&direct));
}

static void put_file(struct buffer *out, const char *path, const char *text)
{
        size_t mark = frame_begin_record(out, "files");
        frame_put_text(out, "path", path);
        frame_put_text(out, "text", text);
        frame_end_record(out, mark);
}

/* sudo would drop the variables, and `sudo apt-get install` is a habit. */
static void put_sudo_settings(struct buffer *out, const cJSON *env)
{
        AUTO_BUFFER struct buffer text = { 0 };
        const cJSON *variable;

        buffer_append_text(&text, "Defaults env_keep += \"");
        cJSON_ArrayForEach(variable, env)
                buffer_printf(&text, "%s%s", variable->string, variable->next ? " " : "\"\n");
        if (cJSON_GetArraySize(env) > 0)
                put_file(out, SUDO_SETTINGS, buffer_text(&text));
}

static void put_apt_sources(struct buffer *out, const cJSON *mirrors)
{
        AUTO_BUFFER struct buffer release = { 0 };
        const char *sources = json_text(mirrors, "apt_sources", "");
        const char *mirror = strstr(sources, "://");
        if (!mirror)
                return;

        buffer_printf(&release, "VERSION_CODENAME=%s\n", json_text(mirrors, "apt_release", ""));
        size_t mark = frame_begin_record(out, "apt");
        frame_put_text(out, "release", buffer_text(&release));
        frame_put_bytes(out, "mirror", mirror, strlen("://") + strcspn(mirror + strlen("://"), "/ "));
        frame_put_text(out, "sources", sources);
        frame_end_record(out, mark);
}

void network_configure(struct sandbox *sandbox)
{
        enum network_mode mode = sandbox->blueprint.network;
        const cJSON *mirrors = mode == NETWORK_NONE ? NULL : network_mirrors_of(sandbox);
        struct buffer *out = &sandbox->port.out;

        if (mode == NETWORK_NONE && !gateways_exist(sandbox))
                return;
        AUTO_JSON cJSON *env = cJSON_Duplicate(json_get(mirrors, "env"), true) ?: cJSON_CreateObject();
        if (mode == NETWORK_PROXY)
                add_proxy_variables(env, sandbox);
        if (mode != NETWORK_NONE && network_host_certificates())
                add_variables(env, certificate_variables);
        gateways_add_variables(sandbox, env);

        size_t mark = frame_begin(out, GUEST_CONFIGURE, 0, 0);
        frame_put_number(out, "of_network", true);
        translate_env("env", env, out);
        put_sudo_settings(out, env);
        put_apt_sources(out, mirrors);
        if (mode == NETWORK_NAT)
                put_file(out, RESOLVER_SETTINGS, "nameserver " EGRESS_DNS_ADDRESS "\n");
        frame_end(out, mark);
        port_flush(&sandbox->port);
}

void network_list_files(const struct sandbox *sandbox, struct buffer *out)
{
        frame_put_text(out, "omitted", SUDO_SETTINGS);
        if (sandbox->blueprint.network == NETWORK_NAT)
                frame_put_text(out, "omitted", RESOLVER_SETTINGS);
}

void network_note_refusal(struct sandbox *sandbox, const char *message)
{
        if (sandbox->refusals.size < LIMIT_REFUSAL_NOTES_BYTES && !strstr(buffer_text(&sandbox->refusals), message))
                buffer_printf(&sandbox->refusals, "[network: %s]\n", message);
}

void network_report_refusals(struct sandbox *sandbox, cJSON *result)
{
        AUTO_BUFFER struct buffer refusals = TAKE_VALUE(sandbox->refusals, (struct buffer){ 0 });
        AUTO_BUFFER struct buffer text = { 0 };
        const char *said = json_text(result, "text", NULL);

        if (!said || refusals.size == 0)
                return;
        buffer_printf(&text, "%s%s%s", said, said[0] && said[strlen(said) - 1] != '\n' ? "\n" : "", refusals.data);
        if (!text.failed)
                json_set_text(result, "text", text.data);
}

void network_show_mirrors(const struct server *server, const struct profile *profile, cJSON *shown)
{
        cJSON *network = json_get(shown, "network");
        const cJSON *host;

        if (network_mode_from_name(json_text(network, "mode", "")) != NETWORK_PROXY)
                return;
        cJSON *allow = json_get(network, "allow") ?: json_set(network, "allow", cJSON_CreateArray());
        cJSON_ArrayForEach(host, json_get(mirrors_of(server, profile), "allow"))
                if (allow && !json_array_has_text(allow, host->valuestring))
                        cJSON_AddItemToArray(allow, cJSON_CreateString(host->valuestring));
}
