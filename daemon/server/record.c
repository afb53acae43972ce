#include "server/record.h"

#include <fcntl.h>
#include <string.h>
#include <sys/socket.h>

#include "base/fs.h"
#include "base/io.h"
#include "base/log.h"
#include "sandbox/site.h"
#include "server/channel.h"
#include "server/registry.h"

int record_print(const struct sandbox *sandbox, const cJSON *params, struct buffer *out, struct error *err)
{
        const struct blueprint *blueprint = &sandbox->blueprint;
        AUTO_JSON cJSON *json = cJSON_CreateObject();

        json_set_text(json, "id", sandbox->id);
        json_set_integer(json, "rollbacks", sandbox->rollbacks);
        json_set_text(json, "name", sandbox->name);
        json_set_integer(json, "owner", blueprint->owner->uid);
        cJSON_AddNumberToObject(json, "created", sandbox->created);
        json_set_text(json, "image", blueprint->image);
        json_set_text(json, "digest", blueprint->digest);
        json_set(json, "layers", layers_to_json(blueprint->layers));
        json_set_text(json, "profile", blueprint->profile);
        json_set_text(json, "storage", storage_names[blueprint->in_memory]);
        cJSON_AddBoolToObject(json, "preallocated", blueprint->preallocated);
        json_set_text(json, "network", network_modes[blueprint->network]);
        json_set(json, "tools", tools_to_json(blueprint->tools));
        json_set(json, "limits", allowance_to_json(&blueprint->limits));
        json_set(json, "mounts", cJSON_Duplicate(sandbox->mounts, true));
        json_set(json, "env", cJSON_Duplicate(json_get(params, "env"), true));
        json_set(json, "secrets", cJSON_Duplicate(json_get(params, "secrets"), true));
        json_set(json, "gateways", cJSON_Duplicate(sandbox->gateways, true));
        json_set(json, "tool_channel", cJSON_CreateBool(sandbox->channel != NULL));
        json_print(out, json);
        buffer_append_text(out, "\n");
        return out->failed ? error_errno(err, ENOMEM, "record the sandbox") : 0;
}

static struct sandbox *read_record(struct server *server, const char *id, const cJSON *json, struct layer *layers)
{
        struct blueprint blueprint = {
                .owner = user_get(&server->users, &server->config, json_integer(json, "owner", 0)),
                .layers = layers,
                .in_memory = strcmp(json_text(json, "storage", ""), "memory") == 0,
                .preallocated = json_flag(json, "preallocated", false),
                .tools = tools_from_json(json_get(json, "tools")),
                .network = network_mode_from_name(json_text(json, "network", "")),
        };
        FORMAT(blueprint.image, "%s", json_text(json, "image", ""));
        FORMAT(blueprint.digest, "%s", json_text(json, "digest", ""));
        FORMAT(blueprint.profile, "%s", json_text(json, "profile", ""));
        allowance_read(&blueprint.limits, json_get(json, "limits"));

        struct sandbox *sandbox = blueprint.owner ? sandbox_new(server, &blueprint, id) : NULL;
        if (!sandbox)
                return NULL;
        FORMAT(sandbox->id, "%s", json_text(json, "id", id));
        FORMAT(sandbox->name, "%s", json_text(json, "name", id));
        sandbox->rollbacks = json_integer(json, "rollbacks", 0);
        sandbox->created = json_number(json, "created", 0);
        sandbox->gateways = cJSON_Duplicate(json_get(json, "gateways"), true);
        return sandbox;
}

/* By way of /proc, since the state folder's path may be too long for a socket. */
static int connect_to_init(int folder_fd)
{
        struct sockaddr_un address = { .sun_family = AF_UNIX };
        FORMAT(address.sun_path, "/proc/self/fd/%d/" SANDBOX_SOCKET, folder_fd);
        AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
        return fd < 0 || connect(fd, (struct sockaddr *)&address, sizeof(address)) < 0 ? -errno : TAKE_FD(fd);
}

static void resume(struct sandbox *sandbox, int folder_fd, int control_fd, const cJSON *record)
{
        char first_id[16] = "";
        if (readlinkat(folder_fd, "ids", first_id, sizeof(first_id) - 1) > 0)
                sandbox->first_host_id = strtoul(first_id, NULL, 10);
        sandbox->mounts = cJSON_Duplicate(json_get(record, "mounts"), true);
        sandbox_keep_variables(sandbox, record);
        sandbox_resume(sandbox, control_fd);
}

/* Its processes are gone, as after a reboot. Host folders stay away, since only their owner can hand them over. */
static void revive(struct sandbox *sandbox, const cJSON *record)
{
        struct error err;
        sandbox->keep_files = true;
        if (sandbox_start(sandbox, &(struct sandbox_spec){ .record = "", .revive = true }, NULL, &err) < 0)
                sandbox_fail(sandbox, &err);
        else
                sandbox_configure(sandbox, record);
}

static int recover_named(struct server *server, const char *id, int folder_fd, const cJSON *record, struct error *err)
{
        AUTO_LAYER struct layer *layers = layers_from_json(server, json_get(record, "layers"), err);
        if (!layers) {
                error_prefix(err, "mend or remove %s/sandboxes/%s/" SANDBOX_RECORD, server->state_path, id);
                return -EINVAL;
        }
        struct sandbox *sandbox = read_record(server, id, record, layers);
        if (!sandbox)
                return error_errno(err, ENOMEM, "take up sandbox %s", id);
        /* The last daemon died before it had removed what a rollback replaced. */
        struct sandbox *twin = registry_find_by_id(server, sandbox->id);
        if (twin && twin->rollbacks > sandbox->rollbacks) {
                sandbox_destroy(sandbox, NULL);
                return 0;
        }
        if (twin)
                sandbox_destroy(twin, NULL);
        /* The last daemon died between giving the name away and removing its earlier holder. */
        if (registry_free_name(server, sandbox->blueprint.owner, sandbox->name, err) < 0)
                FORMAT(sandbox->name, "recovered-%s", id);
        if (registry_claim(sandbox, NULL, err) < 0 ||
            (json_flag(record, "tool_channel", false) && channel_request(sandbox, err) < 0))
                return -ENOMEM;

        int control_fd = connect_to_init(folder_fd);
        if (control_fd == -EMFILE || control_fd == -ENFILE || control_fd == -ENOMEM)
                return error_errno(err, control_fd, "take up sandbox %s", id);
        if (control_fd >= 0)
                resume(sandbox, folder_fd, control_fd, record);
        else if (sandbox->blueprint.in_memory)
                sandbox_end(sandbox, "its processes and memory storage were gone when the daemon started");
        else
                revive(sandbox, record);
        return 0;
}

static int recover(struct server *server, const char *id, struct error *err)
{
        AUTO_CLOSE int folder_fd = open_beneath(server->sandboxes_fd, id, O_PATH | O_DIRECTORY);
        AUTO_BUFFER struct buffer text = { 0 };
        int r = folder_fd < 0 ? folder_fd : read_file_at(folder_fd, SANDBOX_RECORD, LIMIT_REQUEST_BYTES, &text);

        if (r == -ENOENT) {
                struct sandbox *leftover = sandbox_new(server, &(struct blueprint){ .owner = server->root }, id);
                if (leftover)
                        sandbox_destroy(leftover, NULL);
                return 0;
        }
        AUTO_JSON cJSON *record = r < 0 ? NULL : json_parse(text.data, text.size, err);
        if (record)
                return recover_named(server, id, folder_fd, record, err);

        /* Going on would collect the layer that it needs. */
        if (r < 0)
                error_format_errno(err, -r, "read it");
        error_prefix(err, "mend or remove %s/sandboxes/%s/" SANDBOX_RECORD, server->state_path, id);
        return -EINVAL;
}

int records_recover(struct server *server, struct error *err)
{
        AUTO_DIR DIR *dir = list_folder_at(server->sandboxes_fd, ".");
        if (!dir)
                return error_errno(err, errno, "list %s/sandboxes", server->state_path);
        for (const struct dirent *entry; (entry = next_entry(dir));)
                if (is_sandbox_id(entry->d_name) && recover(server, entry->d_name, err) < 0)
                        return -EINVAL;
        return 0;
}
