#include "policy/profile.h"

#include <grp.h>
#include <pwd.h>
#include <string.h>

#include "policy/rules.h"

const char *const storage_names[] = { "disk", "memory", NULL };
static const char *const tool_names[] = { "bash", "exec", "editor", "submit", "files", NULL };

static const struct schema any_value = { .type = SCHEMA_ANY };
static const struct schema tool_item = { .type = SCHEMA_TEXT, .choices = tool_names };
static const struct schema folder_item = { .type = SCHEMA_TEXT, .min = 1, .max = LIMIT_PATH_BYTES };

static const struct schema mounts_schema[] = {
        { "read_only", SCHEMA_ARRAY, .members = &folder_item },
        { "copy_on_write", SCHEMA_ARRAY, .members = &folder_item },
        { 0 },
};

static const struct schema rule_item = { .type = SCHEMA_OBJECT, .members = rule_schema };

static const struct schema approvals_schema[] = {
        { "users", SCHEMA_ARRAY, .members = &any_value },
        { "groups", SCHEMA_ARRAY, .members = &any_value },
        { "requester", SCHEMA_FLAG },
        { "timeout_s", SCHEMA_NUMBER, .min = 0.001, .max = LIMIT_TIMEOUT_S },
        { 0 },
};

static const struct schema profile_schema[] = {
        { "$schema", SCHEMA_TEXT },
        { "description", SCHEMA_TEXT, .max = 200 },
        { "users", SCHEMA_ARRAY, .members = &any_value },
        { "groups", SCHEMA_ARRAY, .members = &any_value },
        { "limits", SCHEMA_OBJECT, .members = allowance_schema },
        { "storage", SCHEMA_TEXT, .choices = storage_names },
        { "preallocate", SCHEMA_FLAG },
        { "seccomp", SCHEMA_NAME },
        { "tools", SCHEMA_ARRAY, .members = &tool_item },
        { "mounts", SCHEMA_OBJECT, .members = mounts_schema },
        { "rules", SCHEMA_ARRAY, .max = LIMIT_RULES, .members = &rule_item },
        { "approvals", SCHEMA_OBJECT, .members = approvals_schema },
        { "network", SCHEMA_OBJECT, .members = network_schema },
        { 0 },
};

static int check_folders(const cJSON *mounts, struct error *err)
{
        const cJSON *list;
        const cJSON *folder;
        cJSON_ArrayForEach(list, mounts)
                cJSON_ArrayForEach(folder, list)
                        if (folder->valuestring[0] != '/')
                                return error_set(err, ERR_INVALID_PARAMS,
                                                 "key 'mounts.%s' must hold absolute paths, unlike '%s'", list->string,
                                                 folder->valuestring);
        return 0;
}

int profile_check(const cJSON *json, struct error *err)
{
        if (schema_check(profile_schema, json, "key", err) < 0 || check_folders(json_get(json, "mounts"), err) < 0 ||
            rules_check(json_get(json, "rules"), err) < 0)
                return -EINVAL;
        return allowance_narrow(&(struct allowance){ 0 }, json_get(json, "limits"), err);
}

static bool is_personal(const char *key)
{
        return strcmp(key, "users") == 0 || strcmp(key, "groups") == 0 || strcmp(key, "description") == 0;
}

void profile_inherit(cJSON *json, const cJSON *parent, bool with_access)
{
        const cJSON *inherited;
        cJSON_ArrayForEach(inherited, parent) {
                cJSON *own = json_get(json, inherited->string);
                if (cJSON_IsObject(own))
                        profile_inherit(own, inherited, true);
                else if (!own && (with_access || !is_personal(inherited->string)))
                        json_set(json, inherited->string, cJSON_Duplicate(inherited, true));
        }
}

static int64_t user_id(const char *name)
{
        const struct passwd *user = getpwnam(name);
        return user ? (int64_t)user->pw_uid : -1;
}

static int64_t group_id(const char *name)
{
        const struct group *group = getgrnam(name);
        return group ? (int64_t)group->gr_gid : -1;
}

static int resolve_ids(const cJSON *json, const char *key, int64_t (*look_up)(const char *name), struct id_set *set,
                       struct error *err)
{
        const cJSON *list = json_get(json, key);
        set->ids = calloc(cJSON_GetArraySize(list) + 1, sizeof(*set->ids));
        if (!set->ids)
                return error_errno(err, ENOMEM, "read key '%s'", key);

        const cJSON *item;
        cJSON_ArrayForEach(item, list) {
                const char *name = cJSON_GetStringValue(item);
                if (name && strcmp(name, "*") == 0) {
                        set->everyone = true;
                        continue;
                }
                double id = name ? (double)look_up(name) : cJSON_GetNumberValue(item);
                if (name && id < 0)
                        return error_set(err, ERR_INVALID_PARAMS, "key '%s' names '%s', which this host does not know",
                                         key, name);
                if (!(id >= 0 && id < UINT32_MAX && id == (id_t)id))
                        return error_set(err, ERR_INVALID_PARAMS, "key '%s' must hold names, ids or \"*\"", key);
                set->ids[set->count++] = (id_t)id;
        }
        return 0;
}

static int resolve_access(const cJSON *json, struct access *access, struct error *err)
{
        if (resolve_ids(json, "users", user_id, &access->users, err) < 0)
                return -EINVAL;
        return resolve_ids(json, "groups", group_id, &access->groups, err);
}

int profile_resolve(struct profile *profile, struct error *err)
{
        allowance_read(&profile->limits, json_get(profile->json, "limits"));
        if (network_check(json_get(profile->json, "network"), err) < 0)
                return -EINVAL;
        if (resolve_access(profile->json, &profile->access, err) < 0)
                return -EINVAL;
        return resolve_access(json_get(profile->json, "approvals"), &profile->approvers, err);
}

void profile_free(struct profile *profile)
{
        if (!profile)
                return;
        cJSON_Delete(profile->json);
        free(profile->access.users.ids);
        free(profile->access.groups.ids);
        free(profile->approvers.users.ids);
        free(profile->approvers.groups.ids);
        buffer_free(&profile->filter);
        free(profile);
}

static bool id_set_has(const struct id_set *set, id_t id)
{
        for (size_t i = 0; i < set->count; i++)
                if (set->ids[i] == id)
                        return true;
        return set->everyone;
}

bool access_permits(const struct access *access, const struct credentials *caller)
{
        for (size_t i = 0; i < caller->group_count; i++)
                if (id_set_has(&access->groups, caller->groups[i]))
                        return true;
        return caller->uid == 0 || id_set_has(&access->users, caller->uid) || id_set_has(&access->groups, caller->gid);
}

bool profile_permits(const struct profile *profile, const struct credentials *caller)
{
        return access_permits(&profile->access, caller);
}

unsigned tools_from_json(const cJSON *names)
{
        unsigned tools = 0;
        for (unsigned bit = 0; tool_names[bit]; bit++)
                if (json_array_has_text(names, tool_names[bit]))
                        tools |= 1U << bit;
        return tools;
}

cJSON *tools_to_json(unsigned tools)
{
        cJSON *names = cJSON_CreateArray();
        for (unsigned bit = 0; names && tool_names[bit]; bit++)
                if (tools & (1U << bit))
                        cJSON_AddItemToArray(names, cJSON_CreateString(tool_names[bit]));
        return names;
}

const char *tool_name(enum tool tool)
{
        return tool_names[__builtin_ctz(tool)];
}

bool profile_is_open_to(const struct profile *profile, unsigned tools)
{
        return cJSON_GetArraySize(json_get(profile->json, "rules")) == 0 &&
               !(tools & ~tools_from_json(json_get(profile->json, "tools")));
}
