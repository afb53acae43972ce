#include "server/upkeep.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include "base/io.h"
#include "server/pool.h"

int method_drain(struct call *call, struct error *err)
{
        struct server *server = call->server;
        const struct sandbox *sandbox;
        int64_t named = 0;
        int64_t unnamed = 0;

        server->draining = !json_flag(call->params, "cancel", false);
        if (server->draining)
                pools_drop(server);
        TAILQ_FOREACH(sandbox, &server->sandboxes, link)
                if (sandbox->claimed && sandbox->state < SANDBOX_ENDING)
                        ++*(sandbox->name[0] ? &named : &unnamed);

        cJSON *result = cJSON_CreateObject();
        json_set_integer(result, "named", named);
        json_set_integer(result, "unnamed", unnamed);
        return call_reply(call, result);
}

static int64_t count_disk_bytes(const struct call *call)
{
        const struct sandbox *sandbox;
        int64_t bytes = 0;

        TAILQ_FOREACH(sandbox, &call->server->sandboxes, link) {
                char path[NAME_MAX];
                struct stat status;
                FORMAT(path, "%s/disk", sandbox->place);
                if ((call->user->uid == 0 || call->user == sandbox->blueprint.owner) &&
                    fstatat(call->server->sandboxes_fd, path, &status, AT_SYMLINK_NOFOLLOW) == 0)
                        bytes += status.st_blocks * S_BLKSIZE;
        }
        return bytes;
}

static int64_t count_snapshot_bytes(const struct call *call)
{
        const struct user *user;
        int64_t bytes = 0;
        LIST_FOREACH(user, &call->server->users, link)
                if (call->user->uid == 0 || call->user == user)
                        bytes += user->snapshot_bytes;
        return bytes;
}

int method_df(struct call *call, struct error *err)
{
        const struct server *server = call->server;
        const cJSON *image;
        struct statvfs disk;
        int64_t image_bytes = 0;

        if (fstatvfs(server->state_fd, &disk) < 0)
                return error_errno(err, errno, "measure the disk of %s", server->state_path);
        AUTO_JSON cJSON *listed = store_list(&server->store, call->user->uid, call->user->uid == 0, err);
        if (!listed)
                return -EIO;
        cJSON_ArrayForEach(image, json_get(listed, "images"))
                image_bytes += json_integer(image, "size_bytes", 0);

        cJSON *result = cJSON_CreateObject();
        json_set_integer(result, "total_bytes", (int64_t)(disk.f_blocks * disk.f_frsize));
        json_set_integer(result, "free_bytes", (int64_t)(disk.f_bavail * disk.f_frsize));
        json_set_integer(result, "reserve_bytes", server->config.disk_reserve_bytes);
        json_set_integer(result, "image_bytes", image_bytes);
        json_set_integer(result, "snapshot_bytes", count_snapshot_bytes(call));
        json_set_integer(result, "sandbox_bytes", count_disk_bytes(call));
        json_set(result, "damaged", cJSON_DetachItemFromObjectCaseSensitive(listed, "damaged"));
        return call_reply(call, result);
}
