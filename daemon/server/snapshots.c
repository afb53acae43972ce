#include "server/snapshots.h"

#include <string.h>

#include "base/clock.h"
#include "base/io.h"
#include "base/log.h"
#include "server/pool.h"
#include "server/registry.h"
#include "server/snapshot_records.h"

static void forget(struct snapshot *snapshot)
{
        TAILQ_REMOVE(&snapshot->server->snapshots, snapshot, link);
        snapshot->owner->snapshots--;
        timer_stop(&snapshot->expiry);
        layer_release(&snapshot->layers);
        free(snapshot);
}

int snapshot_remove(struct snapshot *snapshot, struct error *err)
{
        if (snapshot_record_remove(snapshot, err) < 0)
                return -EIO;
        pools_drop_layer(snapshot->server, snapshot->layers);
        forget(snapshot);
        return 0;
}

static void remove_unasked(struct snapshot *snapshot)
{
        struct error err;
        snapshot->connection = NULL;
        if (snapshot_remove(snapshot, &err) < 0)
                log_error("%s", err.message);
}

static void expire(struct timer *timer)
{
        remove_unasked(CONTAINER_OF(timer, struct snapshot, expiry));
}

struct snapshot *snapshot_add(const struct snapshot *model)
{
        struct snapshot *snapshot = malloc(sizeof(*snapshot));
        if (!snapshot)
                return NULL;
        *snapshot = *model;
        layer_hold(snapshot->layers);
        snapshot->owner->snapshots++;
        if (snapshot->expires > 0)
                timer_start(&snapshot->expiry, (int64_t)(MAX(snapshot->expires - now_seconds(), 0) * USEC_PER_SEC),
                            expire);

        struct snapshot *earlier = TAILQ_LAST(&snapshot->server->snapshots, snapshot_list);
        while (earlier && earlier->created > snapshot->created)
                earlier = TAILQ_PREV(earlier, snapshot_list, link);
        if (earlier)
                TAILQ_INSERT_AFTER(&snapshot->server->snapshots, earlier, snapshot, link);
        else
                TAILQ_INSERT_HEAD(&snapshot->server->snapshots, snapshot, link);
        return snapshot;
}

int snapshots_check_room(const struct server *server, const struct user *owner, const char *name, struct error *err)
{
        const struct snapshot *snapshot;
        if (is_sandbox_id(name))
                return error_set(err, ERR_INVALID_PARAMS, "the name '%s' looks like a snapshot's id; choose another",
                                 name);
        TAILQ_FOREACH(snapshot, &server->snapshots, link)
                if (name[0] && snapshot->owner == owner && strcmp(snapshot->name, name) == 0)
                        return error_set(err, ERR_EXISTS,
                                         "there is a snapshot called '%s' already; remove it or choose another name",
                                         name);
        return user_check(owner, owner->snapshots, owner->quota->snapshots, "snapshots", err);
}

static bool may_see(const struct call *call, const struct snapshot *snapshot)
{
        return call->user->uid == 0 || call->user == snapshot->owner;
}

struct snapshot *snapshot_find(const struct call *call, struct error *err)
{
        const char *key = json_text(call->params, "snapshot", "");
        struct snapshot *snapshot;

        /* Another user's snapshot gets the same answer as none. */
        error_format(err, ERR_NOT_FOUND, "no snapshot '%.100s'; see 'sbxctl snapshot list'", key);
        TAILQ_FOREACH_REVERSE(snapshot, &call->server->snapshots, snapshot_list, link) {
                bool has_name = strcmp(snapshot->name, key) == 0;
                if (has_name ? snapshot->owner == call->user
                             : may_see(call, snapshot) && strcmp(snapshot->id, key) == 0)
                        return snapshot;
                if (has_name && may_see(call, snapshot))
                        error_format(err, ERR_NOT_FOUND,
                                     "root has no snapshot '%s'; give another user's by its id, such as %s of uid %u",
                                     key, snapshot->id, snapshot->owner->uid);
        }
        return NULL;
}

cJSON *snapshot_describe(const struct snapshot *snapshot)
{
        cJSON *json = cJSON_CreateObject();
        json_set_text(json, "snapshot", snapshot->id);
        json_set_text(json, "name", snapshot->name[0] ? snapshot->name : NULL);
        json_set_text(json, "image", snapshot->image);
        json_set_integer(json, "owner", snapshot->owner->uid);
        json_set_integer(json, "created", (int64_t)snapshot->created);
        json_set(json, "expires",
                 snapshot->expires > 0 ? cJSON_CreateNumber((double)(int64_t)snapshot->expires) : cJSON_CreateNull());
        cJSON_AddBoolToObject(json, "temporary", snapshot->connection != NULL);
        json_set_integer(json, "size_bytes", snapshot->layers->size_bytes);
        json_set_integer(json, "layers", (int64_t)snapshot->layers->depth);
        return json;
}

int check_source_profile(const struct server *server, const char *profile, const char *what,
                         const struct blueprint *blueprint, struct error *err)
{
        const struct profile *source = policy_find(&server->policy, profile);

        if (blueprint->owner->uid == 0 || strcmp(blueprint->profile, profile) == 0)
                return 0;
        if (source && profile_is_open_to(source, blueprint->tools))
                return 0;
        return error_set(err, ERR_DENIED, "the %s under profile '%s', which %s", what, profile,
                         source ? "has rules or fewer tools; create it with that profile" : "the operator has removed");
}

int snapshot_draw(const struct call *call, struct blueprint *blueprint, struct error *err)
{
        const struct snapshot *snapshot = snapshot_find(call, err);
        if (!snapshot)
                return -ENOENT;
        if (strcmp(json_text(call->params, "image", snapshot->image), snapshot->image) != 0)
                return error_set(err, ERR_INVALID_PARAMS, "the snapshot was made from image '%s'; leave 'image' out",
                                 snapshot->image);
        if (check_source_profile(call->server, snapshot->profile, "snapshot was taken", blueprint, err) < 0)
                return -EACCES;
        FORMAT(blueprint->image, "%s", snapshot->image);
        FORMAT(blueprint->digest, "%s", snapshot->digest);
        blueprint->layers = layer_hold(snapshot->layers);
        return 0;
}

int snapshot_restore_shell(const struct call *call, struct sandbox *sandbox, struct error *err)
{
        AUTO_BUFFER struct buffer fields = { 0 };
        if (!json_get(call->params, "snapshot"))
                return 0;
        const struct snapshot *snapshot = snapshot_find(call, err);
        if (!snapshot || snapshot_record_read_shell(snapshot, &fields, err) < 0)
                return -EIO;
        if (fields.size == 0)
                return 0;
        size_t mark = frame_begin(&sandbox->port.out, GUEST_RESTORE, 0, 0);
        buffer_append(&sandbox->port.out, fields.data, fields.size);
        frame_end(&sandbox->port.out, mark);
        port_flush(&sandbox->port);
        return 0;
}

void snapshots_drop_temporary(const struct connection *connection)
{
        for (struct snapshot *next = TAILQ_FIRST(&connection->server->snapshots); next;) {
                struct snapshot *snapshot = TAKE_VALUE(next, TAILQ_NEXT(next, link));
                if (snapshot->connection == connection)
                        remove_unasked(snapshot);
        }
}

void snapshots_close(struct server *server)
{
        snapshot_records_close(server);
        for (struct snapshot *next = TAILQ_FIRST(&server->snapshots); next;)
                forget(TAKE_VALUE(next, TAILQ_NEXT(next, link)));
}

int method_snapshot_list(struct call *call, struct error *err)
{
        cJSON *result = cJSON_CreateObject();
        cJSON *list = cJSON_AddArrayToObject(result, "snapshots");
        const struct snapshot *snapshot;

        TAILQ_FOREACH(snapshot, &call->server->snapshots, link)
                if (list && may_see(call, snapshot))
                        cJSON_AddItemToArray(list, snapshot_describe(snapshot));
        return call_reply(call, result);
}

int method_snapshot_remove(struct call *call, struct error *err)
{
        struct snapshot *snapshot = snapshot_find(call, err);
        return !snapshot || snapshot_remove(snapshot, err) < 0 ? -EINVAL : call_reply(call, NULL);
}
