#include "server/gateways.h"

#include <ctype.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

#include "base/io.h"
#include "base/utf8.h"
#include "sandbox/site.h"
#include "server/network.h"

static const cJSON *of_profile(const struct sandbox *sandbox)
{
        return json_get(network_of(sandbox), "gateways");
}

static struct host_lists lists_of(const cJSON *network)
{
        bool has_proxy = network_mode_from_name(json_text(network, "mode", "")) == NETWORK_PROXY;
        return (struct host_lists){
                .allow = json_get(network, "gateway_hosts"),
                .mirrors = has_proxy ? json_get(network, "allow") : NULL,
                .deny = json_get(network, "deny"),
        };
}

struct host_lists gateways_lists_of(const struct sandbox *sandbox)
{
        return lists_of(network_of(sandbox));
}

int gateways_read_secret(const cJSON *gateway, struct buffer *secret, struct error *err)
{
        const char *path = json_text(gateway, "secret_file", NULL);
        AUTO_BUFFER struct buffer text = { 0 };

        if (!path) {
                buffer_append_text(secret, json_text(gateway, "secret", ""));
                return secret->failed ? error_errno(err, ENOMEM, "read a gateway's secret") : 0;
        }
        AUTO_CLOSE int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
        int r = fd < 0 ? -errno : read_to_end(fd, LIMIT_GATEWAY_SECRET_BYTES, &text);
        if (r < 0)
                return error_errno(err, r, "read %s, the secret of gateway '%s'", path, gateway->string);
        while (text.size > 0 && isspace((unsigned char)text.data[text.size - 1]))
                buffer_truncate(&text, text.size - 1);

        const char *line = utf8_skip_bom(buffer_text(&text));
        if (!network_is_secret(line) || strlen(buffer_text(&text)) != text.size)
                return error_set(err, ERR_INVALID_PARAMS, "%s, the secret of gateway '%s', must be one line of ASCII",
                                 path, gateway->string);
        buffer_append_text(secret, line);
        return secret->failed ? error_errno(err, ENOMEM, "read %s", path) : 0;
}

static int check_cap(const cJSON *gateway, const cJSON *original, struct error *err)
{
        int64_t most = json_integer(original, "max_requests", INT64_MAX);
        const cJSON *member;

        cJSON_ArrayForEach(member, gateway)
                if (!cJSON_IsNull(member) && strcmp(member->string, "max_requests") != 0)
                        return error_set(err, ERR_EXISTS,
                                         "the profile has a gateway of that name, so give only max_requests");
        if (json_integer(gateway, "max_requests", 0) > most)
                return error_set(err, ERR_DENIED, "the profile permits at most %" PRId64 " requests", most);
        return 0;
}

static int check_own(const cJSON *gateway, const struct profile *profile, uid_t owner, struct error *err)
{
        struct host_lists lists = lists_of(json_get(profile->json, "network"));
        struct url url;

        if (!json_get(gateway, "url"))
                return error_set(err, ERR_NOT_FOUND, "profile '%s' has no gateway of that name, so it needs a url",
                                 profile->name);
        if (network_check_gateway(gateway, &url, err) < 0)
                return -EINVAL;
        if (owner == 0 || hosts_check_name(&lists, &url.endpoint, err) == 0)
                return 0;
        error_prefix(err,
                     "root can add \"%s\" to network.gateway_hosts of profile '%s', which lets no gateway of yours "
                     "lead there",
                     url.endpoint.text, profile->name);
        return -EACCES;
}

int gateways_check(const struct profile *profile, const cJSON *requested, uid_t owner, struct error *err)
{
        const cJSON *promised = json_get(json_get(profile->json, "network"), "gateways");
        const cJSON *gateway;

        cJSON_ArrayForEach(gateway, promised) {
                AUTO_BUFFER struct buffer secret = { 0 };
                if (gateways_read_secret(gateway, &secret, err) < 0)
                        return -EINVAL;
        }
        cJSON_ArrayForEach(gateway, requested) {
                const cJSON *original = json_get(promised, gateway->string);
                if ((original ? check_cap(gateway, original, err) : check_own(gateway, profile, owner, err)) < 0) {
                        error_prefix(err, "gateway '%.100s'", gateway->string);
                        return -EINVAL;
                }
        }
        return 0;
}

bool gateways_exist(const struct sandbox *sandbox)
{
        return cJSON_GetArraySize(of_profile(sandbox)) + cJSON_GetArraySize(sandbox->gateways) > 0;
}

const cJSON *gateways_find(const struct sandbox *sandbox, const char *name)
{
        const cJSON *own = json_get(sandbox->gateways, name);
        return json_get(own, "url") ? own : json_get(of_profile(sandbox), name);
}

bool gateways_is_restricted(const struct sandbox *sandbox, const cJSON *gateway)
{
        return !json_get(gateway, "secret_file") && sandbox->blueprint.owner->uid != 0;
}

/* The count is the size of a file in the sandbox's folder, and so outlives the daemon as the sandbox does. */
int gateways_count(const struct sandbox *sandbox, const cJSON *gateway, struct error *err)
{
        int64_t most = MIN(json_integer(gateway, "max_requests", INT64_MAX),
                           json_integer(json_get(sandbox->gateways, gateway->string), "max_requests", INT64_MAX));
        char path[PATH_MAX];
        struct stat status;

        if (most == INT64_MAX)
                return 0;
        FORMAT(path, "%s/" SANDBOX_GATEWAY_PREFIX "%s", sandbox->place, gateway->string);
        AUTO_CLOSE int fd = openat(sandbox->server->sandboxes_fd, path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
        if (fd < 0 || fstat(fd, &status) < 0 || (status.st_size < most && ftruncate(fd, status.st_size + 1) < 0))
                return error_errno(err, errno, "count the request");
        if (status.st_size >= most)
                return error_set(err, ERR_DENIED, EGRESS_CAP_REACHED " %" PRId64 " requests to gateway '%s'", most,
                                 gateway->string);
        return 0;
}

void gateways_add_variables(const struct sandbox *sandbox, cJSON *env)
{
        const cJSON *const sources[] = { of_profile(sandbox), sandbox->gateways };
        const cJSON *gateway;
        char url[128];

        for (size_t i = 0; i < ARRAY_SIZE(sources); i++) {
                cJSON_ArrayForEach(gateway, sources[i]) {
                        FORMAT(url, EGRESS_GATEWAY_URL "%s", gateway->string);
                        if (json_get(gateway, "variable"))
                                json_set_text(env, json_text(gateway, "variable", ""), url);
                }
        }
}
