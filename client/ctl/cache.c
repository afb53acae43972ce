#include "ctl/cache.h"

#include <string.h>

#include "ctl/output.h"
#include "ctl/request.h"
#include "ctl/units.h"
#include "wire/guest.h"

void caches_free(struct caches *caches)
{
        for (size_t i = 0; i < caches->count; i++) {
                free(caches->items[i].key);
                free(caches->items[i].path);
        }
        cache_store_close(&caches->store);
}

static int parse_cache(struct cache *cache, const char *text, const char *workdir, struct error *err)
{
        AUTO_BUFFER struct buffer path = { 0 };
        const char *colon = strchr(text, ':');

        if (!colon || !colon[1])
                return error_set(err, ERR_INVALID_PARAMS, "write KEY:PATH, as in npm:/root/.npm");
        if (colon[1] == '~')
                return error_set(err, ERR_INVALID_PARAMS, "no shell expands '~' here; write the path out, as in /root");
        if (workdir && colon[1] != '/')
                buffer_printf(&path, "%s/", workdir);
        buffer_printf(&path, "%s%s", colon + 1, text[strlen(text) - 1] == '/' ? "" : "/");
        cache->key = strndup(text, colon - text);
        cache->path = buffer_take(&path);
        if (!cache->key || !cache->path)
                return error_errno(err, ENOMEM, "read the option");
        return cache_check_key(cache->key, err) < 0 ? -EINVAL : request_check_text(cache->path, "the path", err);
}

static int add_cache(struct caches *caches, const char *text, const char *workdir, struct error *err)
{
        if (caches->count == LIMIT_CACHES)
                return error_set(err, ERR_LIMIT_EXCEEDED, "a run takes at most %d caches", LIMIT_CACHES);
        struct cache *cache = &caches->items[caches->count++];
        if (parse_cache(cache, text, workdir, err) < 0)
                return -EINVAL;
        for (const struct cache *other = caches->items; other < cache; other++)
                if (strcmp(other->key, cache->key) == 0)
                        return error_set(err, ERR_INVALID_PARAMS, "each folder needs a key of its own");
        return 0;
}

int caches_open(struct caches *caches, const struct invocation *invocation, struct error *err)
{
        for (const struct setting *setting = invocation->settings; setting->flag; setting++) {
                if (setting_is(setting, "cache") &&
                    add_cache(caches, setting->value, flag_value(invocation, "workdir"), err) < 0) {
                        error_prefix(err, "--cache %.300s", setting->value);
                        return -EINVAL;
                }
        }
        if (caches->count == 0)
                return 0;
        if (cache_store_open(&caches->store, err) < 0)
                return -EINVAL;
        cache_store_evict(&caches->store);
        return 0;
}

/* Runs a script on a cache's path, as `user` or else the image's own, and returns the result of `exec`. */
static cJSON *run_script(struct sbx *sbx, const char *sandbox, const char *user, const char *script, const char *path,
                         const char *argument, struct error *err)
{
        const char *argv[] = { "sh", "-c", script, "sh", path, argument };
        cJSON *params = sbx_params(sandbox);

        json_set(params, "argv", cJSON_CreateStringArray(argv, ARRAY_SIZE(argv)));
        json_set_text(params, "user", user);
        json_set_text(params, "cwd", GUEST_WORKDIR);
        json_set_integer(params, "timeout_s", DEFAULT_TIMEOUT_S);
        return sbx_call(sbx, "exec", params, err);
}

/* A tree arrives as root's, with any folders above it, so the program's user makes those first and is given the rest.
 */
static int restore(const struct cache_store *store, const struct cache *cache, const struct invocation *invocation,
                   const char *sandbox, struct error *err)
{
        static const char prepare[] = "mkdir -p -- \"$(dirname -- \"$1\")\"; u=$(id -u) && printf %s \"$u:$(id -g)\"";
        static const char hand_over[] = "chown -hR -- \"$2\" \"$1\"";
        struct sbx *sbx = invocation->sbx;
        AUTO_CLOSE int fd = cache_store_read(store, cache->key);

        if (fd < 0)
                return fd == -ENOENT ? 0 : error_errno(err, fd, "read it from %s", store->path);
        AUTO_JSON cJSON *prepared =
                run_script(sbx, sandbox, flag_value(invocation, "user"), prepare, cache->path, "", err);
        if (!prepared || sbx_tree_replay(sbx, sandbox, fd, cache->path, err) < 0)
                return -EIO;

        /* An image without a shell names no owner. */
        const char *owner = json_text(prepared, "stdout", "");
        if (!*owner || strcmp(owner, "0:0") == 0)
                return 0;
        AUTO_JSON cJSON *result = run_script(sbx, sandbox, "0", hand_over, cache->path, owner, err);
        if (result && json_integer(result, "exit_code", -1) != 0)
                return error_set(err, ERR_IO, "cannot give it to %.50s: %.200s", owner,
                                 json_text(result, "stderr", ""));
        return result ? 0 : -EIO;
}

bool caches_restore(struct caches *caches, const struct invocation *invocation, const char *sandbox)
{
        struct error err;

        for (struct cache *cache = caches->items; cache < caches->items + caches->count; cache++) {
                if (cache->is_unusable || restore(&caches->store, cache, invocation, sandbox, &err) == 0)
                        continue;
                say("running without the cache '%s': %s", cache->key, err.message);
                cache->is_unusable = true;
                return false;
        }
        return true;
}

static int save(const struct cache_store *store, const struct cache *cache, struct sbx *sbx, const char *sandbox,
                struct error *err)
{
        CLEANUP(cache_draft_close) struct cache_draft draft = { .fd = -1 };

        if (cache_draft_open(&draft, store, err) < 0)
                return -EIO;
        int r = sbx_tree_record(sbx, sandbox, cache->path, draft.fd, store->max_bytes, err);
        if (r == -EFBIG)
                return error_set(err, ERR_LIMIT_EXCEEDED,
                                 "'%s' is over the %s that all caches may take (SBX_CACHE_SIZE)", cache->path,
                                 format_size((double)store->max_bytes).text);
        return r < 0 ? r : cache_draft_commit(&draft, cache->key, err);
}

void caches_save(const struct caches *caches, struct sbx *sbx, const char *sandbox)
{
        struct error err;

        for (const struct cache *cache = caches->items; cache < caches->items + caches->count; cache++) {
                if (save(&caches->store, cache, sbx, sandbox, &err) < 0)
                        say("the cache '%s' was not saved: %s", cache->key, err.message);
                cache_store_evict(&caches->store);
        }
}

static int run_list(struct invocation *invocation, struct error *err)
{
        static const struct column columns[] = {
                { "KEY", "key" },
                { "SIZE", "size_bytes" },
                { "USED", "used" },
                { 0 },
        };
        CLEANUP(cache_store_close) struct cache_store store = { .fd = -1 };
        AUTO_JSON cJSON *report = cJSON_CreateObject();

        cJSON *rows = cache_store_open(&store, err) < 0 ? NULL : cache_store_list(&store, err);
        if (!rows)
                return -EIO;
        json_set(report, "caches", rows);
        invocation_print_list(invocation, report, "caches", columns);
        return EXIT_SUCCESS;
}

static const struct flag list_flags[] = {
        { "quiet", 'q', NULL, "Print only the keys" },
        { 0 },
};

const struct command command_cache_list = {
        .name = "cache list",
        .aliases = "cache ls, caches",
        .summary = "List the folders that 'run --cache' keeps",
        .description = "List your caches, the most recently used first. They are kept in sbx/folders under "
                       "$XDG_CACHE_HOME or ~/.cache. A run removes those unused for $SBX_CACHE_AGE (7d), and the "
                       "oldest beyond $SBX_CACHE_SIZE (10G) in all.",
        .flags = { list_flags },
        .examples = { { "sbxctl cache list" } },
        .run = run_list,
};

static int remove_one(struct invocation *invocation, const char *key, const void *store, struct error *err)
{
        if (cache_check_key(key, err) < 0)
                return -EINVAL;
        int r = cache_store_remove(store, key);
        if (r == -ENOENT)
                return error_set(err, ERR_NOT_FOUND, "no cache '%s'; see 'sbxctl cache list'", key);
        return r < 0 ? error_errno(err, r, "remove the cache '%s'", key) : 0;
}

static int run_remove(struct invocation *invocation, struct error *err)
{
        CLEANUP(cache_store_close) struct cache_store store = { .fd = -1 };

        if (cache_store_open(&store, err) < 0)
                return -EIO;
        return invocation_for_each(invocation, remove_one, &store, "removed");
}

static const struct flag remove_flags[] = {
        { "force", 'f', NULL, "Take a missing cache as removed" },
        { 0 },
};

const struct command command_cache_remove = {
        .name = "cache remove",
        .aliases = "cache rm",
        .operands = "KEY...",
        .min_operands = 1,
        .max_operands = ANY_NUMBER,
        .summary = "Remove caches",
        .description = "Remove caches. A run that is using one is not disturbed, and saves it again if it succeeds.",
        .flags = { remove_flags },
        .examples = { { "sbxctl cache remove npm" } },
        .run = run_remove,
};
