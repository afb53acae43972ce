#include "server/images.h"

#include <string.h>

#include "base/fs.h"
#include "base/io.h"
#include "base/log.h"
#include "server/pool.h"
#include "server/snapshots.h"

/* Keeps a private image's layers on its owner's quota. Sandboxes and snapshots keep them there after it has gone. */
struct holding {
        LIST_ENTRY(holding) link;
        char name[LIMIT_NAME_BYTES + 1];
        struct layer *layers;
};

static struct holding *find_holding(const struct user *owner, const char *name)
{
        struct holding *holding;
        LIST_FOREACH(holding, &owner->images, link)
                if (strcmp(holding->name, name) == 0)
                        break;
        return holding;
}

static void release(struct holding *holding)
{
        if (!holding)
                return;
        LIST_REMOVE(holding, link);
        layer_release(&holding->layers);
        free(holding);
}

static struct holding *hold(struct server *server, const struct image *image, struct error *err)
{
        struct user *owner = user_get(&server->users, &server->config, image->owner);
        AUTO_FREE struct holding *holding = calloc(1, sizeof(*holding));
        if (!owner || !holding || !(holding->layers = layers_of_image(server, image, err))) {
                error_format_errno(err, ENOMEM, "note image '%s'", image->name);
                return NULL;
        }
        FORMAT(holding->name, "%s", image->name);
        LIST_INSERT_HEAD(&owner->images, holding, link);
        return TAKE_PTR(holding);
}

static void take_up(void *context, const struct image *image)
{
        struct error err;
        if (image->owner != 0 && !hold(context, image, &err))
                log_error("%s", err.message);
}

void images_close(struct server *server)
{
        const struct user *user;
        LIST_FOREACH(user, &server->users, link)
                for (struct holding *next = LIST_FIRST(&user->images); next;)
                        release(TAKE_VALUE(next, LIST_NEXT(next, link)));
}

static void on_discarded(void *context, struct fields result, const struct error *failure)
{
        if (failure)
                log_error("%s", failure->message);
        free(context);
}

/* Without memory, the draft waits for the next start. */
void images_discard(void *context, const char *draft)
{
        struct server *server = context;
        struct job *job = malloc(sizeof(*job));
        if (!job)
                return;
        *job = (struct job){ .user = server->root, .done = on_discarded, .context = job, .type = JOB_REMOVE_DRAFT };
        frame_put_text(&job->fields, "id", draft);
        crew_submit(&server->janitors, job);
}

int images_collect(struct server *server)
{
        struct error err;
        int count = store_collect(&server->store, &(struct layer_collector){ layer_is_in_use, images_discard, server },
                                  &err);
        if (count < 0)
                log_error("%s", err.message);
        return MAX(count, 0);
}

int images_recover(struct server *server, struct error *err)
{
        AUTO_DIR DIR *dir = list_folder_at(server->store.drafts_fd, ".");
        if (!dir)
                return error_errno(err, errno, "list %s/drafts", server->state_path);
        for (const struct dirent *entry; (entry = next_entry(dir));)
                images_discard(server, entry->d_name);
        if (store_visit(&server->store, take_up, server, err) < 0)
                log_error("%s", err->message);
        images_collect(server);
        return 0;
}

int images_check_room(const struct user *owner, const char *name, struct error *err)
{
        const struct holding *holding;
        int64_t count = 0;
        LIST_FOREACH(holding, &owner->images, link)
                count += strcmp(holding->name, name) != 0;
        return owner->uid == 0 ? 0 : user_check(owner, count, owner->quota->images, "images", err);
}

static void note_change(struct server *server, const struct user *owner, const char *name)
{
        pools_drop_image(server, name, owner->uid == 0 ? NULL : owner);
        images_collect(server);
}

/* Other imports and snapshots may have used up the quotas meanwhile. */
static int save_private(struct server *server, struct user *owner, const struct image *image, struct error *err)
{
        struct holding *old = find_holding(owner, image->name);
        int64_t before = owner->snapshot_bytes;
        struct holding *fresh = images_check_room(owner, image->name, err) < 0 ? NULL : hold(server, image, err);
        if (!fresh)
                return -EDQUOT;

        int r = owner->snapshot_bytes == before ? 0
                                                : user_check(owner, owner->snapshot_bytes - 1,
                                                             owner->quota->snapshot_bytes, "snapshot_bytes", err);
        if (r == 0)
                r = store_save(&server->store, image, err);
        release(r < 0 ? fresh : old);
        return r;
}

int images_publish(struct server *server, struct image *image, struct error *err)
{
        struct user *owner = user_get(&server->users, &server->config, image->owner);
        image->created = time(NULL);
        if ((image->owner == 0 ? store_save(&server->store, image, err) : save_private(server, owner, image, err)) < 0)
                return -EIO;
        note_change(server, owner, image->name);
        return 0;
}

int image_draw(const struct call *call, struct blueprint *blueprint, struct error *err)
{
        struct image image;
        if (store_find(&call->server->store, call->user->uid, json_text(call->params, "image", "default"), &image,
                       err) < 0)
                return -ENOENT;
        if (image.profile[0] &&
            check_source_profile(call->server, image.profile, "image was committed", blueprint, err) < 0)
                return -EACCES;
        FORMAT(blueprint->image, "%s", image.name);
        FORMAT(blueprint->digest, "%s", image.digest);
        blueprint->layers = layers_of_image(call->server, &image, err);
        return blueprint->layers ? 0 : -ENOMEM;
}

int method_image_list(struct call *call, struct error *err)
{
        bool all = json_flag(call->params, "all", false);
        if (all && call->user->uid != 0)
                return error_set(err, ERR_DENIED, "only root may list other users' images; try sudo");
        cJSON *result = store_list(&call->server->store, call->user->uid, all, err);
        return result ? call_reply(call, result) : -EIO;
}

int method_image_remove(struct call *call, struct error *err)
{
        struct server *server = call->server;
        const char *name = json_text(call->params, "name", "");
        uid_t uid = json_integer(call->params, "owner", call->user->uid);

        if (uid != call->user->uid && call->user->uid != 0)
                return error_set(err, ERR_DENIED, "only root may remove another user's image; try sudo");
        const struct user *owner = user_get(&server->users, &server->config, uid);
        if (!owner)
                return error_errno(err, ENOMEM, "remove image '%s'", name);
        if (store_remove(&server->store, uid, name, err) < 0)
                return -ENOENT;
        release(find_holding(owner, name));
        note_change(server, owner, name);
        return call_reply(call, NULL);
}
