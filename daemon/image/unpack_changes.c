#include "image/unpack_changes.h"

#include <search.h>
#include <string.h>
#include <sys/stat.h>

#include "base/io.h"
#include "base/limit.h"

#define WHITEOUT ".wh."
#define RESERVED WHITEOUT WHITEOUT
#define OPAQUE RESERVED ".opq"

enum {
        NAME_OVERHEAD_BYTES = 64
};

/* Gives "/a/b", or "" for the root. */
static int normalize(const char *name, char path[PATH_MAX])
{
        size_t end = 0;
        path[0] = '\0';
        for (size_t size; *(name += strspn(name, "/")); name += size) {
                size = strcspn(name, "/");
                if (size == 2 && strncmp(name, "..", 2) == 0)
                        return -EINVAL;
                if (size == 1 && name[0] == '.')
                        continue;
                if (format_into(path + end, PATH_MAX - end, "/%.*s", (int)size, name) < 0)
                        return -ENAMETOOLONG;
                end += size + 1;
        }
        return 0;
}

static int compare_names(const void *left, const void *right)
{
        return strcmp(left, right);
}

static bool has(const struct changes *changes, const char *path)
{
        return tfind(path, &changes->names, compare_names);
}

struct file_id {
        uint64_t device, inode;
};

static int compare_files(const void *left, const void *right)
{
        return memcmp(left, right, sizeof(struct file_id));
}

bool changes_have_file(const struct changes *changes, const struct stat *status)
{
        return tfind(&(struct file_id){ status->st_dev, status->st_ino }, &changes->files, compare_files);
}

int changes_add_file(struct changes *changes, const char *name, struct error *err)
{
        struct stat status;
        if (lstat(name, &status) < 0 || status.st_blocks == 0 || changes_have_file(changes, &status))
                return 0;
        AUTO_FREE struct file_id *id = malloc(sizeof(*id));
        if (id)
                *id = (struct file_id){ status.st_dev, status.st_ino };
        if (!id || !tsearch(id, &changes->files, compare_files))
                return error_errno(err, ENOMEM, "unpack %.500s", name);
        id = NULL;
        return 0;
}

/* Cuts `path` on the way. */
static int note(struct changes *changes, char *path, struct error *err)
{
        for (char *slash; (slash = strrchr(path, '/')) && !has(changes, path); *slash = '\0') {
                changes->name_bytes += (int64_t)strlen(path) + NAME_OVERHEAD_BYTES;
                if (changes->name_bytes > LIMIT_LAYER_NAME_BYTES)
                        return error_set(err, ERR_LIMIT_EXCEEDED, "its names take more than %d MiB",
                                         (int)(LIMIT_LAYER_NAME_BYTES / MIB));
                AUTO_FREE char *copy = strdup(path);
                if (!copy || !tsearch(copy, &changes->names, compare_names))
                        return error_errno(err, ENOMEM, "unpack %.500s", path);
                copy = NULL;
        }
        return 0;
}

static int remove_path(const struct changes *spared, char path[PATH_MAX]);

static int remove_children(const struct changes *spared, char path[PATH_MAX])
{
        AUTO_FREE struct dirent **children = NULL;
        size_t end = strlen(path);
        int count = scandir(end > 0 ? path : "/", &children, NULL, NULL);
        int r = count < 0 && errno != ENOENT && errno != ENOTDIR ? -errno : 0;

        for (int i = 0; i < count; i++) {
                const char *name = children[i]->d_name;
                if (r == 0 && strcmp(name, ".") != 0 && strcmp(name, "..") != 0)
                        r = format_into(path + end, PATH_MAX - end, "/%s", name) ?: remove_path(spared, path);
                path[end] = '\0';
                free(children[i]);
        }
        return r;
}

/* Not by remove_tree_at(), which renames folders. `spared` may be NULL. */
static int remove_path(const struct changes *spared, char path[PATH_MAX])
{
        struct stat status;
        if (lstat(path, &status) < 0)
                return errno == ENOENT || errno == ENOTDIR ? 0 : -errno;
        int r = S_ISDIR(status.st_mode) ? remove_children(spared, path) : 0;
        if (r < 0 || (spared && has(spared, path)))
                return r;
        return or_errno(S_ISDIR(status.st_mode) ? rmdir(path) : unlink(path));
}

/* A whiteout hides only what is below, wherever it stands in its layer. */
static int apply_whiteout(const struct changes *changes, char path[PATH_MAX], char *base)
{
        const char *hidden = base + strlen(WHITEOUT);
        if (strcmp(base, OPAQUE) == 0) {
                base[-1] = '\0';
                return remove_children(changes, path);
        }
        if (!hidden[0] || strcmp(hidden, ".") == 0 || strcmp(hidden, "..") == 0)
                return -EINVAL;
        memmove(base, hidden, strlen(hidden) + 1);
        return remove_path(changes, path);
}

static int refuse(const char *name, int code, struct error *err)
{
        if (code == -EINVAL)
                return error_set(err, ERR_INVALID_PARAMS, "cannot unpack %.500s: its name leads out of its folder",
                                 name);
        return error_errno(err, code, "unpack %.500s", name);
}

int changes_apply(struct changes *changes, const char *name, bool is_folder, struct error *err)
{
        char path[PATH_MAX];
        struct stat status;

        int r = normalize(name, path);
        if (r < 0)
                return refuse(name, r, err);
        if (!path[0])
                return 0;
        char *base = strrchr(path, '/') + 1;
        /* The other reserved names are the bookkeeping of aufs. */
        if (strstr(path, "/" RESERVED) && strcmp(base, OPAQUE) != 0)
                return 1;
        if (strncmp(base, WHITEOUT, strlen(WHITEOUT)) == 0) {
                r = apply_whiteout(changes, path, base);
                return r < 0 ? refuse(name, r, err) : 1;
        }
        /* Only a folder merges with a folder. */
        if (lstat(path, &status) == 0 && S_ISDIR(status.st_mode) != is_folder)
                r = remove_path(NULL, path);
        return r < 0 ? refuse(name, r, err) : note(changes, path, err);
}
