#include "server/registry.h"

#include <search.h>
#include <string.h>

#include "base/clock.h"
#include "base/io.h"
#include "server/images.h"

static int compare_ids(const void *left, const void *right)
{
        return strcmp(((const struct sandbox *)left)->id, ((const struct sandbox *)right)->id);
}

static int compare_names(const void *left, const void *right)
{
        const struct sandbox *one = left;
        const struct sandbox *other = right;
        if (one->blueprint.owner != other->blueprint.owner)
                return one->blueprint.owner->uid < other->blueprint.owner->uid ? -1 : 1;
        return strcmp(one->name, other->name);
}

bool is_sandbox_id(const char *text)
{
        return strlen(text) == RANDOM_ID_SIZE - 1 && strspn(text, "0123456789abcdef") == RANDOM_ID_SIZE - 1;
}

static bool is_live(const struct sandbox *sandbox)
{
        return sandbox->state < SANDBOX_ENDING;
}

static int64_t *owner_count(const struct sandbox *sandbox)
{
        struct user *owner = sandbox->blueprint.owner;
        return is_live(sandbox) ? &owner->sandboxes : &owner->ended_sandboxes;
}

int registry_claim(struct sandbox *sandbox, struct connection *connection, struct error *err)
{
        struct server *server = sandbox->server;

        if (!tsearch(sandbox, &server->sandboxes_by_id, compare_ids))
                return error_errno(err, ENOMEM, "register the sandbox");
        if (sandbox->name[0] && !tsearch(sandbox, &server->sandboxes_by_name, compare_names)) {
                tdelete(sandbox, &server->sandboxes_by_id, compare_ids);
                return error_errno(err, ENOMEM, "register the sandbox");
        }
        if (!sandbox->name[0]) {
                sandbox->connection = connection;
                LIST_INSERT_HEAD(&connection->sandboxes, sandbox, connection_link);
        }
        sandbox->claimed = true;
        ++*owner_count(sandbox);
        server->metrics.claimed += is_live(sandbox);
        return 0;
}

void registry_release(struct sandbox *sandbox)
{
        if (!TAKE_VALUE(sandbox->claimed, false))
                return;
        tdelete(sandbox, &sandbox->server->sandboxes_by_id, compare_ids);
        if (sandbox->name[0])
                tdelete(sandbox, &sandbox->server->sandboxes_by_name, compare_names);
        if (TAKE_PTR(sandbox->connection))
                LIST_REMOVE(sandbox, connection_link);
        --*owner_count(sandbox);
        sandbox->server->metrics.claimed -= is_live(sandbox);
}

void registry_replace(struct sandbox *old, struct sandbox *successor)
{
        *(struct sandbox **)tfind(old, &old->server->sandboxes_by_id, compare_ids) = successor;
        if (old->name[0])
                *(struct sandbox **)tfind(old, &old->server->sandboxes_by_name, compare_names) = successor;
        successor->connection = TAKE_PTR(old->connection);
        if (successor->connection) {
                LIST_INSERT_AFTER(old, successor, connection_link);
                LIST_REMOVE(old, connection_link);
        }
        successor->claimed = TAKE_VALUE(old->claimed, false);
        TAILQ_REMOVE(&old->server->sandboxes, successor, link);
        TAILQ_INSERT_BEFORE(old, successor, link);
}

void registry_note_end(struct sandbox *sandbox)
{
        if (!sandbox->claimed)
                return;
        sandbox->blueprint.owner->sandboxes--;
        sandbox->blueprint.owner->ended_sandboxes++;
        sandbox->server->metrics.claimed--;
}

void registry_trim_ended(struct sandbox *sandbox)
{
        const struct user *owner = sandbox->blueprint.owner;
        struct sandbox *oldest;

        if (owner->ended_sandboxes <= LIMIT_ENDED_SANDBOXES)
                return;
        TAILQ_FOREACH(oldest, &sandbox->server->sandboxes, link) {
                if (oldest->blueprint.owner == owner && oldest->state == SANDBOX_ENDED && !oldest->keep_files) {
                        sandbox_destroy(oldest, NULL);
                        return;
                }
        }
}

struct sandbox *registry_find_by_id(const struct server *server, const char *id)
{
        struct sandbox key;
        FORMAT(key.id, "%s", id);
        struct sandbox **found = tfind(&key, &server->sandboxes_by_id, compare_ids);
        return found ? *found : NULL;
}

static struct sandbox *find_by_name(const struct server *server, struct user *owner, const char *name)
{
        struct sandbox key;
        key.blueprint.owner = owner;
        if (FORMAT(key.name, "%s", name) < 0)
                return NULL;
        struct sandbox **found = tfind(&key, &server->sandboxes_by_name, compare_names);
        return found ? *found : NULL;
}

int registry_free_name(struct server *server, struct user *owner, const char *name, struct error *err)
{
        struct sandbox *holder = find_by_name(server, owner, name);
        if (is_sandbox_id(name))
                return error_set(err, ERR_INVALID_PARAMS, "the name '%s' looks like a sandbox's id; choose another",
                                 name);
        if (holder && (is_live(holder) || holder->keep_files))
                return error_set(err, ERR_EXISTS,
                                 "there is a sandbox called '%s' already; destroy it or choose another name", name);
        if (holder)
                sandbox_destroy(holder, NULL);
        return 0;
}

static bool may_see(const struct call *call, const struct sandbox *sandbox)
{
        return sandbox->claimed && (call->user->uid == 0 || call->user == sandbox->blueprint.owner);
}

/* A name never stands for another user's sandbox, or they could plant one for root to use. */
static void point_to_namesake(const struct server *server, const char *name, struct error *err)
{
        struct user *user;
        LIST_FOREACH(user, &server->users, link) {
                const struct sandbox *theirs = find_by_name(server, user, name);
                if (theirs)
                        error_format(err, ERR_NOT_FOUND,
                                     "root has no sandbox '%s'; give another user's by its id, such as %s of uid %u",
                                     name, theirs->id, user->uid);
        }
}

struct sandbox *registry_find(const struct call *call, struct error *err)
{
        const char *key = json_text(call->params, "sandbox", "");
        struct sandbox *sandbox = is_sandbox_id(key) ? registry_find_by_id(call->server, key)
                                                     : find_by_name(call->server, call->user, key);
        if (sandbox && may_see(call, sandbox))
                return sandbox;

        /* Another user's sandbox gets the same answer as none. */
        error_format(err, ERR_NOT_FOUND, "no sandbox '%.100s'; see 'sbxctl list'", key);
        if (call->user->uid == 0)
                point_to_namesake(call->server, key, err);
        return NULL;
}

int method_destroy(struct call *call, struct error *err)
{
        struct sandbox *sandbox = registry_find(call, err);
        if (!sandbox)
                return -ENOENT;
        sandbox_destroy(sandbox, call);
        return 0;
}

static const char *state_name(const struct sandbox *sandbox)
{
        if (!is_live(sandbox))
                return "ended";
        return sandbox->paused ? "paused" : sandbox->stalled ? "stalled" : "running";
}

static cJSON *describe(const struct sandbox *sandbox)
{
        cJSON *json = cJSON_CreateObject();
        json_set_text(json, "sandbox", sandbox->id);
        json_set_text(json, "name", sandbox->name[0] ? sandbox->name : NULL);
        json_set_text(json, "image", sandbox->blueprint.image);
        json_set_text(json, "profile", sandbox->blueprint.profile);
        json_set_text(json, "storage", storage_names[sandbox->blueprint.in_memory]);
        json_set_integer(json, "owner", sandbox->blueprint.owner->uid);
        json_set_integer(json, "created", (int64_t)sandbox->created);
        json_set_text(json, "state", state_name(sandbox));
        return json;
}

int method_list(struct call *call, struct error *err)
{
        bool all = json_flag(call->params, "all", false);
        cJSON *result = cJSON_CreateObject();
        cJSON *list = cJSON_AddArrayToObject(result, "sandboxes");
        const struct sandbox *sandbox;

        TAILQ_FOREACH(sandbox, &call->server->sandboxes, link)
                if (list && may_see(call, sandbox) && !sandbox->creator && (all || is_live(sandbox)))
                        cJSON_AddItemToArray(list, describe(sandbox));
        return call_reply(call, result);
}

int method_inspect(struct call *call, struct error *err)
{
        const struct sandbox *sandbox = registry_find(call, err);
        if (!sandbox)
                return -ENOENT;

        char text[PATH_MAX + CGROUP_PATH_SIZE];
        cJSON *result = describe(sandbox);
        FORMAT(text, DIGEST_PREFIX "%s", sandbox->blueprint.digest);
        json_set_text(result, "image_digest", text);
        json_set_text(result, "end_reason", sandbox->end_reason);
        cJSON_AddBoolToObject(result, "files_kept", !is_live(sandbox) && sandbox->keep_files);
        json_set(result, "limits", allowance_to_json(&sandbox->blueprint.limits));
        json_set(result, "mounts", sandbox->mounts ? cJSON_Duplicate(sandbox->mounts, true) : cJSON_CreateArray());
        json_set_integer(result, "first_host_id", sandbox->first_host_id);
        FORMAT(text, "%s/%s", call->server->cgroups.path, sandbox_cgroup(sandbox).path);
        json_set_text(result, "cgroup", text);
        return call_reply(call, result);
}

int method_stats(struct call *call, struct error *err)
{
        const struct sandbox *sandbox = registry_find(call, err);
        if (!sandbox || sandbox_check_alive(sandbox, err) < 0)
                return -ENOENT;

        struct cgroup cgroup = sandbox_cgroup(sandbox);
        cJSON *result = cJSON_CreateObject();
        json_set_integer(result, "memory_bytes", cgroup_count(&cgroup, COUNTER_MEMORY_BYTES));
        json_set_integer(result, "memory_peak_bytes", cgroup_count(&cgroup, COUNTER_MEMORY_PEAK_BYTES));
        cJSON_AddNumberToObject(result, "cpu_s", (double)cgroup_count(&cgroup, COUNTER_CPU_USEC) / USEC_PER_SEC);
        cJSON_AddNumberToObject(result, "cpu_throttled_periods", (double)cgroup_count(&cgroup, COUNTER_THROTTLED));
        json_set_integer(result, "pids", cgroup_count(&cgroup, COUNTER_PIDS));
        json_set_integer(result, "oom_kills", cgroup_count(&cgroup, COUNTER_OOM_KILLS));
        json_set(result, "limits", allowance_to_json(&sandbox->blueprint.limits));
        return call_reply(call, result);
}

int method_prune(struct call *call, struct error *err)
{
        int64_t count = 0;
        for (struct sandbox *next = TAILQ_FIRST(&call->server->sandboxes); next;) {
                struct sandbox *sandbox = TAKE_VALUE(next, TAILQ_NEXT(next, link));
                if (may_see(call, sandbox) && !is_live(sandbox) && !sandbox->keep_files) {
                        sandbox_destroy(sandbox, NULL);
                        count++;
                }
        }

        cJSON *result = cJSON_CreateObject();
        json_set_integer(result, "sandboxes", count);
        json_set_integer(result, "layers", call->user->uid == 0 ? images_collect(call->server) : 0);
        return call_reply(call, result);
}
