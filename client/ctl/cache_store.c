#include "ctl/cache_store.h"

#include <ctype.h>
#include <fcntl.h>
#include <pwd.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>

#include "base/fs.h"
#include "base/io.h"
#include "base/limit.h"
#include "base/random.h"
#include "ctl/units.h"

#define KEY_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-"
#define SUFFIX ".tree"
#define DRAFT_PREFIX ".draft-"

enum {
        ABANDONED_DRAFT_S = 3600
};

struct file_name {
        char text[LIMIT_CACHE_KEY_BYTES + sizeof(SUFFIX)];
};

struct entry {
        char key[LIMIT_CACHE_KEY_BYTES + 1];
        int64_t size;
        double used;
};

int cache_check_key(const char *key, struct error *err)
{
        size_t size = strspn(key, KEY_CHARACTERS);
        if (isalnum((unsigned char)key[0]) && !key[size] && size <= LIMIT_CACHE_KEY_BYTES)
                return 0;
        return error_set(err, ERR_INVALID_PARAMS,
                         "a cache's key must be 1 to %d letters, digits or \"._-\" and start with a letter or digit, "
                         "unlike '%.300s'",
                         LIMIT_CACHE_KEY_BYTES, key);
}

static struct file_name file_of(const char *key)
{
        struct file_name name;
        FORMAT(name.text, "%s" SUFFIX, key);
        return name;
}

static int read_setting(const char *variable, int (*parse)(const char *, double *, struct error *), double *value,
                        struct error *err)
{
        const char *text = getenv(variable);
        if (!text || !*text || parse(text, value, err) == 0)
                return 0;
        error_prefix(err, "%s", variable);
        return -EINVAL;
}

static int locate(char path[PATH_MAX], struct error *err)
{
        const char *base = getenv("XDG_CACHE_HOME");
        const char *home = getenv("HOME");
        int r;

        if (base && base[0] == '/') {
                r = format_into(path, PATH_MAX, "%s/sbx/folders", base);
        } else {
                const struct passwd *user = home && *home ? NULL : getpwuid(geteuid());
                home = user ? user->pw_dir : home;
                if (!home || !*home)
                        return error_set(err, ERR_NOT_FOUND, "caches need a home folder; set XDG_CACHE_HOME");
                r = format_into(path, PATH_MAX, "%s/.cache/sbx/folders", home);
        }
        return r < 0 ? error_errno(err, r, "name the folder for caches") : 0;
}

int cache_store_open(struct cache_store *store, struct error *err)
{
        double max_bytes = DEFAULT_CACHE_BYTES;
        struct stat status;

        store->max_age_s = DEFAULT_CACHE_AGE_S;
        if (read_setting("SBX_CACHE_SIZE", parse_size, &max_bytes, err) < 0 ||
            read_setting("SBX_CACHE_AGE", parse_duration, &store->max_age_s, err) < 0 || locate(store->path, err) < 0)
                return -EINVAL;
        store->max_bytes = (int64_t)MIN(max_bytes, (double)LIMIT_JSON_INTEGER);

        int r = make_folders_at(AT_FDCWD, store->path, S_IRWXU);
        if (r == 0)
                r = store->fd = or_errno(open(store->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC));
        if (r < 0 || (r = or_errno(fstat(store->fd, &status))) < 0)
                return error_errno(err, r, "keep caches in %s (see XDG_CACHE_HOME)", store->path);
        /* Whoever can write here chooses the code that later runs execute. */
        if (status.st_uid != geteuid() || (status.st_mode & (S_IWGRP | S_IWOTH)))
                return error_set(err, ERR_DENIED,
                                 "others can change the caches in %s; set XDG_CACHE_HOME to a folder of your own",
                                 store->path);
        return 0;
}

void cache_store_close(struct cache_store *store)
{
        close_and_reset(&store->fd);
}

static double seconds_of(struct timespec time)
{
        return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static double age_of(double date)
{
        struct timespec now;
        clock_gettime(CLOCK_REALTIME, &now);
        return seconds_of(now) - date;
}

static int compare_newest_first(const void *left, const void *right)
{
        double one = ((const struct entry *)left)->used;
        double other = ((const struct entry *)right)->used;
        return (one < other) - (one > other);
}

static bool read_entry(int dir_fd, const char *name, struct entry *entry)
{
        const char *suffix = strrchr(name, '.');
        struct error ignored;
        struct stat status;

        if (!suffix || strcmp(suffix, SUFFIX) != 0 || FORMAT(entry->key, "%.*s", (int)(suffix - name), name) < 0 ||
            cache_check_key(entry->key, &ignored) < 0 || fstatat(dir_fd, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
                return false;
        entry->size = status.st_size;
        entry->used = seconds_of(status.st_mtim);
        return S_ISREG(status.st_mode);
}

cJSON *cache_store_list(const struct cache_store *store, struct error *err)
{
        AUTO_BUFFER struct buffer found = { 0 };
        AUTO_DIR DIR *dir = list_folder_at(store->fd, ".");
        struct entry entry = { 0 };

        for (const struct dirent *file; dir && (file = next_entry(dir));)
                if (read_entry(store->fd, file->d_name, &entry))
                        buffer_append(&found, &entry, sizeof(entry));
        if (!dir || found.failed) {
                error_format_errno(err, dir ? ENOMEM : errno, "list %s", store->path);
                return NULL;
        }

        struct entry *entries = (struct entry *)found.data;
        size_t count = found.size / sizeof(entry);
        cJSON *list = cJSON_CreateArray();
        if (count > 0)
                qsort(entries, count, sizeof(entry), compare_newest_first);
        for (size_t i = 0; i < count; i++) {
                cJSON *row = json_append_object(list);
                json_set_text(row, "key", entries[i].key);
                json_set_integer(row, "size_bytes", entries[i].size);
                cJSON_AddNumberToObject(row, "used", entries[i].used);
        }
        return list;
}

static void remove_abandoned_drafts(const struct cache_store *store)
{
        AUTO_DIR DIR *dir = list_folder_at(store->fd, ".");
        struct stat status;

        for (const struct dirent *file; dir && (file = next_entry(dir));)
                if (strncmp(file->d_name, DRAFT_PREFIX, strlen(DRAFT_PREFIX)) == 0 &&
                    fstatat(store->fd, file->d_name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
                    age_of(seconds_of(status.st_mtim)) > ABANDONED_DRAFT_S)
                        unlinkat(store->fd, file->d_name, 0);
}

void cache_store_evict(const struct cache_store *store)
{
        struct error ignored;
        AUTO_JSON cJSON *list = cache_store_list(store, &ignored);
        int64_t room = store->max_bytes;
        const cJSON *row;

        cJSON_ArrayForEach(row, list) {
                int64_t size = json_integer(row, "size_bytes", 0);
                if (size > room || age_of(json_number(row, "used", 0)) > store->max_age_s)
                        cache_store_remove(store, json_text(row, "key", ""));
                else
                        room -= size;
        }
        remove_abandoned_drafts(store);
}

int cache_store_read(const struct cache_store *store, const char *key)
{
        int fd = open_beneath(store->fd, file_of(key).text, O_RDONLY);
        if (fd >= 0)
                futimens(fd, NULL);
        return fd;
}

int cache_store_remove(const struct cache_store *store, const char *key)
{
        return or_errno(unlinkat(store->fd, file_of(key).text, 0));
}

int cache_draft_open(struct cache_draft *draft, const struct cache_store *store, struct error *err)
{
        char id[RANDOM_ID_SIZE];

        random_id(id);
        FORMAT(draft->name, DRAFT_PREFIX "%s", id);
        draft->store = store;
        draft->fd = openat(store->fd, draft->name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR);
        return draft->fd < 0 ? error_errno(err, errno, "write to %s", store->path) : 0;
}

int cache_draft_commit(struct cache_draft *draft, const char *key, struct error *err)
{
        int dir_fd = draft->store->fd;

        if (fdatasync(draft->fd) < 0 || renameat(dir_fd, draft->name, dir_fd, file_of(key).text) < 0)
                return error_errno(err, errno, "write to %s", draft->store->path);
        close_and_reset(&draft->fd);
        return 0;
}

void cache_draft_close(struct cache_draft *draft)
{
        if (draft->fd >= 0)
                unlinkat(draft->store->fd, draft->name, 0);
        close_and_reset(&draft->fd);
}
