/*
 * A live upper layer cannot be mounted a second time, so this reads it as overlayfs would: a whiteout hides a name, an
 * opaque folder hides the lower one, and a redirect says which lower folder shows through. Where that is the folder
 * which the path had before, only the upper layer's names can differ, so the cost follows the changes and not the
 * image.
 */
#include "image/compare.h"

#include <fcntl.h>
#include <poll.h>
#include <search.h>
#include <string.h>
#include <sys/xattr.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/io.h"
#include "base/limit.h"
#include "image/attributes.h"

#define BLOCK_BYTES (64 * KIB)

/* A folder of the base, or with -1 and NULL none. */
struct base_folder {
        int fd;
        char *path;
};

/* What one path was, and the two parts of what it is now. */
struct level {
        const char *path; /* empty for the root */
        size_t depth;
        struct base_folder old;
        struct base_folder lower;
        int upper_fd;
};

struct walk {
        struct comparison *comparison;
        bool follows_renames;
        bool seeks_renames; /* a first pass, over the upper layer's folders alone */
        void *sources;      /* a search tree of the base's paths that were renamed */
        size_t held_bytes;
        bool found_top;
        change_handler *handler;
        void *context;
        struct error *err;
};

struct names {
        struct buffer text; /* each with its NUL */
        size_t count;
        const char **sorted;
};

static int compare_level(struct walk *walk, const struct level *level);

static int compare_texts(const void *left, const void *right)
{
        return strcmp(left, right);
}

static int compare_names(const void *left, const void *right)
{
        return strcmp(*(const char *const *)left, *(const char *const *)right);
}

static char *join(const char *folder, const char *name)
{
        char *path;
        return asprintf(&path, "%s/%s", folder, name) < 0 ? NULL : path;
}

static int check_time(const struct walk *walk)
{
        if (poll(&(struct pollfd){ walk->comparison->cancel_fd, POLLIN }, 1, 0) > 0)
                return error_set(walk->err, ERR_CANCELLED, "the diff was cancelled");
        if (now_usec() > walk->comparison->deadline)
                return error_set(walk->err, ERR_TIMED_OUT, "the diff took longer than %d s; give a narrower 'path'",
                                 LIMIT_DIFF_S);
        return 0;
}

static int hold(struct walk *walk, const char *text)
{
        walk->held_bytes += strlen(text) + 1;
        if (walk->held_bytes <= LIMIT_PENDING_FOLDER_BYTES)
                return 0;
        return error_set(walk->err, ERR_LIMIT_EXCEEDED, "there are too many names to compare; give a narrower 'path'");
}

int version_read(const struct version *version, size_t limit, struct buffer *out)
{
        if (S_ISREG(version->status.st_mode)) {
                AUTO_CLOSE int fd = open_beneath(version->folder_fd, version->name, O_RDONLY | O_NONBLOCK);
                return fd < 0 ? fd : read_to_end(fd, limit, out);
        }
        if (!S_ISLNK(version->status.st_mode))
                return 0;
        char *room = buffer_reserve(out, PATH_MAX);
        int size = room ? or_errno(readlinkat(version->folder_fd, version->name, room, PATH_MAX)) : -ENOMEM;
        if (size > 0)
                buffer_commit(out, size);
        return MIN(size, 0);
}

static off_t next_data(int fd, off_t at, off_t size)
{
        off_t data = lseek(fd, at, SEEK_DATA);
        return data >= 0 ? data : errno == ENXIO ? size : at;
}

/* These two return 1 for a difference. Holes that both files have are not read. */
static int compare_files(const struct walk *walk, const struct version *old, const struct version *new)
{
        static char blocks[2][BLOCK_BYTES];
        AUTO_CLOSE int old_fd = open_beneath(old->folder_fd, old->name, O_RDONLY | O_NONBLOCK);
        AUTO_CLOSE int new_fd = open_beneath(new->folder_fd, new->name, O_RDONLY | O_NONBLOCK);
        off_t size = old->status.st_size;

        if (old_fd < 0 || new_fd < 0)
                return MIN(old_fd, new_fd);
        for (off_t at = 0; (at = MIN(next_data(old_fd, at, size), next_data(new_fd, at, size))) < size;) {
                ssize_t count = MIN(size - at, BLOCK_BYTES);
                if (check_time(walk) < 0 || pread(old_fd, blocks[0], count, at) != count ||
                    pread(new_fd, blocks[1], count, at) != count)
                        return -EIO;
                if (memcmp(blocks[0], blocks[1], count) != 0)
                        return 1;
                at += count;
        }
        return 0;
}

static int compare_contents(const struct walk *walk, const struct version *old, const struct version *new)
{
        AUTO_BUFFER struct buffer old_target = { 0 };
        AUTO_BUFFER struct buffer new_target = { 0 };

        if (S_ISREG(old->status.st_mode))
                return old->status.st_size != new->status.st_size ? 1 : compare_files(walk, old, new);
        int r = MIN(version_read(old, PATH_MAX, &old_target), version_read(new, PATH_MAX, &new_target));
        return r < 0 ? r : strcmp(buffer_text(&old_target), buffer_text(&new_target)) != 0;
}

/* Returns 1 if the folder has the name, even as a whiteout. */
static int look_up(int folder_fd, const char *name, uid_t first_id, struct version *version)
{
        struct stat status;
        *version = (struct version){ .folder_fd = folder_fd, .name = name };
        if (folder_fd < 0)
                return 0;
        if (fstatat(folder_fd, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
                return errno == ENOENT ? 0 : -errno;
        status.st_uid = attributes_shift_id(status.st_uid, first_id);
        status.st_gid = attributes_shift_id(status.st_gid, first_id);
        if (!S_ISCHR(status.st_mode))
                version->status = status;
        return 1;
}

static void cleanup_level(struct level *level)
{
        close_many((int[]){ level->old.fd, level->lower.fd, level->upper_fd }, 3);
        free(level->old.path);
        free(level->lower.path);
}

/* Where there is no such folder, `folder` stays none. */
static int open_base(const struct base_folder *parent, const char *name, struct base_folder *folder)
{
        int fd = parent->fd < 0 ? -ENOENT : open_beneath(parent->fd, name, O_RDONLY | O_DIRECTORY);
        if (fd < 0)
                return fd == -ENOENT || fd == -ENOTDIR || fd == -ELOOP ? 0 : fd;
        *folder = (struct base_folder){ fd, join(parent->path, name) };
        return folder->path ? 0 : -ENOMEM;
}

/* Returns 1 if the folder was renamed. */
static int open_new(const struct walk *walk, const struct level *parent, const struct version *new, struct level *level)
{
        static char mark[PATH_MAX + 1];

        if (new->folder_fd != parent->upper_fd)
                return open_base(&parent->lower, new->name, &level->lower);
        level->upper_fd = open_beneath(parent->upper_fd, new->name, O_RDONLY | O_DIRECTORY);
        if (level->upper_fd < 0)
                return level->upper_fd;
        if (fgetxattr(level->upper_fd, "trusted.overlay.opaque", mark, 1) == 1 && mark[0] == 'y')
                return 0;
        ssize_t size = fgetxattr(level->upper_fd, "trusted.overlay.redirect", mark, PATH_MAX);
        if (size < 0)
                return errno == ENODATA || errno == EOPNOTSUPP ? open_base(&parent->lower, new->name, &level->lower)
                                                               : -errno;

        mark[size] = '\0';
        int r = mark[0] == '/'
                        ? open_base(&(struct base_folder){ walk->comparison->base_fd, "" }, mark + 1, &level->lower)
                        : open_base(&parent->lower, mark, &level->lower);
        return r < 0 ? r : level->lower.fd >= 0;
}

static bool is_beneath_top(const struct walk *walk, const char *path)
{
        return is_within(path, walk->comparison->top);
}

static int report(struct walk *walk, struct change *change)
{
        const struct stat *old = &change->old.status;
        const struct stat *new = &change->new.status;

        if (walk->seeks_renames || !is_beneath_top(walk, change->path))
                return COMPARE_GO_ON;
        int r = old->st_mode && new->st_mode ? compare_contents(walk, &change->old, &change->new) : 0;
        if (r < 0)
                return r;
        change->contents_differ = r > 0;
        if (r == 0 && !change->from && old->st_mode == new->st_mode && old->st_uid == new->st_uid &&
            old->st_gid == new->st_gid)
                return COMPARE_GO_ON;
        return walk->handler(walk->context, change);
}

/* `level` has the new side's folders, if it is a folder, and gets the old side's from `origin`. */
static int report_and_enter(struct walk *walk, struct change *change, const struct base_folder *origin,
                            struct level *level)
{
        int r = report(walk, change);
        if (r != COMPARE_GO_ON)
                return r == COMPARE_SKIP_FOLDER ? COMPARE_GO_ON : r;
        if (S_ISDIR(change->old.status.st_mode))
                r = open_base(origin, change->old.name, &level->old);
        return r < 0 ? r : compare_level(walk, level);
}

static struct level level_below(const struct level *parent, const char *path)
{
        return (struct level){ path, parent->depth + 1, .old.fd = -1, .lower.fd = -1, .upper_fd = -1 };
}

static int report_deletion(struct walk *walk, const struct level *parent, const char *path, const struct version *old)
{
        CLEANUP(cleanup_level) struct level level = level_below(parent, path);
        return report_and_enter(walk, &(struct change){ path, .old = *old }, &parent->old, &level);
}

static int note_source(struct walk *walk, const char *path)
{
        if (tfind(path, &walk->sources, compare_texts))
                return 0;
        if (hold(walk, path) < 0)
                return -E2BIG;
        AUTO_FREE char *copy = strdup(path);
        if (!copy || !tsearch(copy, &walk->sources, compare_texts))
                return -ENOMEM;
        copy = NULL;
        return 0;
}

static int report_rename(struct walk *walk, struct change *change, struct level *level)
{
        int r = note_source(walk, level->lower.path);
        if (r >= 0)
                r = look_up(level->lower.fd, ".", 0, &change->old);
        if (r < 0)
                return r;
        change->from = level->lower.path;
        level->old = (struct base_folder){ fcntl(level->lower.fd, F_DUPFD_CLOEXEC, 0), strdup(level->lower.path) };
        if (level->old.fd < 0 || !level->old.path)
                return -errno;
        r = report(walk, change);
        return r == COMPARE_GO_ON ? compare_level(walk, level) : r;
}

static bool is_omitted(const struct walk *walk, const char *path)
{
        struct field omitted;
        FIELDS_FOREACH(omitted, walk->comparison->omitted, "omitted", FIELD_BYTES)
                if (strcmp(path, omitted.data) == 0)
                        return true;
        return false;
}

static int look_up_both(const struct walk *walk, const struct level *parent, const char *name, struct change *change)
{
        int r = look_up(parent->upper_fd, name, walk->comparison->first_id, &change->new);
        if (r == 0)
                r = look_up(parent->lower.fd, name, 0, &change->new);
        return r < 0 ? r : look_up(parent->old.fd, name, 0, &change->old);
}

static int compare_entry(struct walk *walk, const struct level *parent, const char *name, const char *path)
{
        CLEANUP(cleanup_level) struct level level = level_below(parent, path);
        AUTO_FREE char *old_path = join(parent->old.path ?: "", name);
        struct change change = { path };
        mode_t *old_mode = &change.old.status.st_mode;

        int r = old_path ? look_up_both(walk, parent, name, &change) : -ENOMEM;
        if (r >= 0)
                r = S_ISDIR(change.new.status.st_mode) ? open_new(walk, parent, &change.new, &level) : 0;
        if (r < 0)
                return r;
        walk->found_top |= (*old_mode || change.new.status.st_mode) && is_beneath_top(walk, path);

        /* A folder that has come back keeps its redirect. */
        bool renamed = r > 0 && walk->follows_renames && is_beneath_top(walk, level.lower.path) &&
                       is_beneath_top(walk, path) && !(parent->old.path && strcmp(level.lower.path, old_path) == 0);
        if (tfind(old_path, &walk->sources, compare_texts))
                *old_mode = 0;
        if (*old_mode && (renamed || (*old_mode ^ change.new.status.st_mode) & S_IFMT)) {
                r = report_deletion(walk, parent, path, &change.old);
                if (r != COMPARE_GO_ON)
                        return r;
                *old_mode = 0;
        }
        return renamed ? report_rename(walk, &change, &level) : report_and_enter(walk, &change, &parent->old, &level);
}

static int compare_name(struct walk *walk, const struct level *parent, const char *name)
{
        AUTO_FREE char *path = join(parent->path, name);
        if (!path || check_time(walk) < 0)
                return -ENOMEM;
        if (is_omitted(walk, path)) {
                walk->found_top |= is_beneath_top(walk, path);
                return COMPARE_GO_ON;
        }
        if (parent->depth >= LIMIT_TREE_DEPTH || strlen(path) > LIMIT_PATH_BYTES) {
                walk->comparison->truncated = true;
                return COMPARE_GO_ON;
        }
        int r = compare_entry(walk, parent, name, path);
        return r >= 0 || walk->err->message[0] ? r : error_errno(walk->err, r, "compare %.900s", path);
}

static int gather(struct walk *walk, int folder_fd, struct names *names)
{
        if (folder_fd < 0)
                return 0;
        AUTO_DIR DIR *dir = list_folder_at(folder_fd, ".");
        for (const struct dirent *entry; dir && (errno = 0, entry = next_entry(dir));) {
                if (walk->seeks_renames && entry->d_type != DT_DIR && entry->d_type != DT_UNKNOWN)
                        continue;
                if (hold(walk, entry->d_name) < 0)
                        return -E2BIG;
                buffer_append(&names->text, entry->d_name, strlen(entry->d_name) + 1);
                names->count++;
        }
        return -errno;
}

static int list_names(struct walk *walk, const struct level *level, struct names *names)
{
        bool same_below = level->old.path && level->lower.path && strcmp(level->old.path, level->lower.path) == 0;
        int r = gather(walk, level->upper_fd, names);
        if (r == 0 && !same_below && !walk->seeks_renames)
                r = gather(walk, level->lower.fd, names) ?: gather(walk, level->old.fd, names);
        if (r < 0 || names->count == 0)
                return r;

        names->sorted = calloc(names->count, sizeof(*names->sorted));
        if (!names->sorted || names->text.failed)
                return -ENOMEM;
        const char *name = names->text.data;
        for (size_t i = 0; i < names->count; i++, name += strlen(name) + 1)
                names->sorted[i] = name;
        qsort(names->sorted, names->count, sizeof(*names->sorted), compare_names);
        return 0;
}

static void cleanup_names(struct names *names)
{
        buffer_free(&names->text);
        free(names->sorted);
}

static int approach_top(struct walk *walk, const struct level *level)
{
        const char *rest = walk->comparison->top + strlen(level->path) + 1;
        AUTO_FREE char *name = strndup(rest, strcspn(rest, "/"));
        return name ? compare_name(walk, level, name) : -ENOMEM;
}

static int compare_level(struct walk *walk, const struct level *level)
{
        CLEANUP(cleanup_names) struct names names = { 0 };
        if (!is_beneath_top(walk, level->path))
                return approach_top(walk, level);

        int r = list_names(walk, level, &names);
        for (size_t i = 0; r == COMPARE_GO_ON && i < names.count; i++)
                if (i == 0 || strcmp(names.sorted[i], names.sorted[i - 1]) != 0)
                        r = compare_name(walk, level, names.sorted[i]);
        walk->held_bytes -= names.text.size;
        return r;
}

int compare_trees(struct comparison *comparison, bool follows_renames, change_handler *handler, void *context,
                  struct error *err)
{
        const struct base_folder base = { comparison->base_fd, "" };
        const struct level root = { "", .old = base, .lower = base, .upper_fd = comparison->upper_fd };
        struct walk walk = { comparison,         follows_renames,    follows_renames,
                             .handler = handler, .context = context, .err = err };

        err->message[0] = '\0';
        int r = follows_renames ? compare_level(&walk, &root) : 0;
        walk.seeks_renames = false;
        if (r >= 0)
                r = compare_level(&walk, &root);
        tdestroy(walk.sources, free);
        if (r < 0)
                return err->message[0] ? r : error_errno(err, r, "compare the sandbox's files");
        comparison->truncated |= r == COMPARE_STOP;
        if (walk.found_top || comparison->truncated || is_beneath_top(&walk, ""))
                return 0;
        return error_set(err, ERR_NOT_FOUND,
                         "the sandbox has no %.900s, and started with none; a diff follows no symlink",
                         comparison->top);
}
