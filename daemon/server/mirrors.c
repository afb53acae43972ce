#include "server/mirrors.h"

#include <string.h>

#include "base/install.h"
#include "base/io.h"
#include "base/log.h"
#include "policy/endpoint.h"
#include "server/pool.h"

#define SAVED_FILE "mirrors.json"

static void add_once(cJSON *list, const char *text)
{
        if (!json_array_has_text(list, text) && cJSON_GetArraySize(list) < LIMIT_HOST_RULES)
                cJSON_AddItemToArray(list, cJSON_CreateString(text));
}

/* A plain mirror often redirects to its https twin. */
static void add_host(cJSON *allow, const char *text)
{
        struct url url;
        struct endpoint twin;
        struct error ignored;

        if (url_parse(&url, text, &ignored) < 0)
                return;
        add_once(allow, url.endpoint.text);
        if (url.endpoint.port == 80 &&
            endpoint_set(&twin, url.endpoint.host, strlen(url.endpoint.host), 443, &ignored) == 0)
                add_once(allow, twin.text);
}

static cJSON *parse_report(char *text)
{
        AUTO_BUFFER struct buffer sources = { 0 };
        cJSON *found = cJSON_CreateObject();
        cJSON *allow = cJSON_AddArrayToObject(found, "allow");
        cJSON *env = cJSON_AddObjectToObject(found, "env");

        for (char *value; (value = strsep(&text, "\n"));) {
                const char *key = strsep(&value, " ");
                if (!value)
                        continue;
                if (strcmp(key, "url") == 0) {
                        add_host(allow, value);
                } else if (strcmp(key, "apt_source") == 0) {
                        buffer_printf(&sources, "%s\n", value);
                } else if (strcmp(key, "apt_release") == 0) {
                        json_set_text(found, key, value);
                } else if (strcmp(key, "env") == 0) {
                        const char *name = strsep(&value, "=");
                        json_set_text(env, name, value ? value : "");
                }
        }
        json_set_text(found, "apt_sources", buffer_text(&sources));
        return found;
}

static void on_report(struct port *port)
{
        struct server *server = CONTAINER_OF(port, struct server, mirrors.port);
        struct mirrors *mirrors = &server->mirrors;
        struct error err;

        if (!port->ended && port->in.size < LIMIT_CONFIG_FILE_BYTES)
                return;
        AUTO_JSON cJSON *old = TAKE_VALUE(mirrors->found, parse_report(port->in.data));
        port_close(port);
        if (cJSON_GetArraySize(json_get(mirrors->found, "allow")) == 0)
                log_warning("the host's apt, pip and npm name no mirror; list the hosts in the profile's \"allow\"");
        if (old && !cJSON_Compare(json_get(old, "env"), json_get(mirrors->found, "env"), true))
                pools_drop(server);
        if (json_save_at(server->state_fd, SAVED_FILE, mirrors->found, &err) < 0)
                log_warning("%s", err.message);
}

static void search(struct server *server)
{
        struct crew like = server->builders;
        struct error err;

        like.role = "search for mirrors";
        if (install_path(like.program, INSTALL_HELPERS "/sbx-mirrors", &err) < 0 ||
            crew_spawn(&like, &server->mirrors.port, on_report, &err) < 0)
                log_error("%s", err.message);
}

static bool uses_mirrors(const struct profile *profile)
{
        return profile && json_flag(json_get(profile->json, "network"), "mirrors", false);
}

bool mirrors_are_awaited(struct server *server, const struct profile *profile)
{
        struct mirrors *mirrors = &server->mirrors;
        if (!uses_mirrors(profile))
                return false;
        if (!port_is_open(&mirrors->port) && !TAKE_VALUE(mirrors->is_fresh, true))
                search(server);
        return !mirrors->found && port_is_open(&mirrors->port);
}

const cJSON *mirrors_of(const struct server *server, const struct profile *profile)
{
        return uses_mirrors(profile) ? server->mirrors.found : NULL;
}

int mirrors_open(struct server *server, struct error *err)
{
        struct error ignored;
        server->mirrors.found = json_load_at(server->state_fd, SAVED_FILE, &ignored);
        return 0;
}

void mirrors_close(struct mirrors *mirrors)
{
        port_close(&mirrors->port);
        cJSON_Delete(TAKE_PTR(mirrors->found));
}
