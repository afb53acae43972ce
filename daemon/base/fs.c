#include "base/fs.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/openat2.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/syscall.h>

#include "base/io.h"

enum {
        RESOLVE_TRIES = 128
};

int open_resolved(int dir_fd, const char *path, int flags, mode_t mode, uint64_t resolve)
{
        struct open_how how = { .flags = flags | O_CLOEXEC, .mode = mode, .resolve = resolve };
        int fd = -EAGAIN;

        /* A confined lookup of ".." gives EAGAIN when any rename or mount on the host races with it. */
        for (int tries = 0; fd == -EAGAIN && tries < RESOLVE_TRIES; tries++)
                fd = or_errno(syscall(SYS_openat2, dir_fd, path, &how, sizeof(how)));
        return fd;
}

int open_beneath(int dir_fd, const char *path, int flags)
{
        return open_resolved(dir_fd, path, flags, 0, RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS);
}

int open_in_root(int root_fd, const char *path, int flags)
{
        return open_resolved(root_fd, path, flags, 0, RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS);
}

int open_folder_at(int dir_fd, const char *name, mode_t mode)
{
        if (mkdirat(dir_fd, name, mode) < 0 && errno != EEXIST)
                return -errno;
        return open_beneath(dir_fd, name, O_RDONLY | O_DIRECTORY);
}

int make_folders_at(int dir_fd, const char *path, mode_t mode)
{
        char prefix[PATH_MAX];
        int r = FORMAT(prefix, "%s", path);
        if (r < 0)
                return r;

        for (char *slash = prefix + strspn(prefix, "/"); (slash = strchr(slash, '/')); slash++) {
                *slash = '\0';
                if (mkdirat(dir_fd, prefix, mode) < 0 && errno != EEXIST)
                        return -errno;
                *slash = '/';
        }
        if (mkdirat(dir_fd, prefix, mode) == 0)
                return 0;
        if (errno != EEXIST)
                return -errno;

        struct stat status;
        if (fstatat(dir_fd, prefix, &status, 0) < 0)
                return -errno;
        return S_ISDIR(status.st_mode) ? 0 : -ENOTDIR;
}

DIR *list_folder_at(int dir_fd, const char *path)
{
        AUTO_CLOSE int fd = openat(dir_fd, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        DIR *dir = fd < 0 ? NULL : fdopendir(fd);
        if (dir)
                fd = -1;
        return dir;
}

struct dirent *next_entry(DIR *dir)
{
        struct dirent *entry;
        do
                entry = readdir(dir);
        while (entry && (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0));
        return entry;
}

static int open_child_folder(int dir_fd, const char *name)
{
        return open_resolved(dir_fd, name, O_RDONLY | O_DIRECTORY, 0,
                             RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS | RESOLVE_NO_XDEV);
}

/* -ENOTEMPTY for a folder that has contents. */
static int remove_leaf(int dir_fd, const char *name)
{
        if (unlinkat(dir_fd, name, 0) == 0 || errno == ENOENT)
                return 0;
        if (errno == EISDIR && unlinkat(dir_fd, name, AT_REMOVEDIR) == 0)
                return 0;
        return errno == EEXIST ? -ENOTEMPTY : -errno;
}

static int move_up(int dir_fd, const char *name, int top_fd, uint64_t *serial)
{
        int r;
        do {
                char spare[32];
                FORMAT(spare, "%llx", (unsigned long long)++*serial);
                r = or_errno(renameat(dir_fd, name, top_fd, spare));
        } while (r == -EEXIST || r == -ENOTEMPTY || r == -ENOTDIR);
        return r;
}

/* Empties one child of the top folder: its leaves are removed, and its full folders move up to the top. */
static int flatten_child(int top_fd, const char *name, uint64_t *serial)
{
        AUTO_CLOSE int fd = open_child_folder(top_fd, name);
        if (fd < 0)
                return fd;
        AUTO_DIR DIR *dir = list_folder_at(fd, ".");
        if (!dir)
                return -errno;

        for (const struct dirent *entry; (entry = next_entry(dir));) {
                int r = remove_leaf(fd, entry->d_name);
                if (r == -ENOTEMPTY)
                        r = move_up(fd, entry->d_name, top_fd, serial);
                if (r < 0)
                        return r;
        }
        return 0;
}

int remove_tree_at(int dir_fd, const char *name)
{
        int r = remove_leaf(dir_fd, name);
        if (r != -ENOTEMPTY)
                return r;
        AUTO_CLOSE int top_fd = open_child_folder(dir_fd, name);
        if (top_fd < 0)
                return top_fd;
        AUTO_DIR DIR *top = list_folder_at(top_fd, ".");
        if (!top)
                return -errno;

        uint64_t serial = 0;
        for (bool found = true; found; rewinddir(top)) {
                found = false;
                for (const struct dirent *entry; (entry = next_entry(top)); found = true) {
                        r = remove_leaf(top_fd, entry->d_name);
                        if (r == -ENOTEMPTY)
                                r = flatten_child(top_fd, entry->d_name, &serial);
                        if (r < 0)
                                return r;
                }
        }
        return remove_leaf(dir_fd, name);
}

int64_t free_bytes_of(int fd)
{
        struct statfs disk;
        return fstatfs(fd, &disk) < 0 ? INT64_MAX : (int64_t)(disk.f_bavail * disk.f_frsize);
}

bool is_within(const char *path, const char *folder)
{
        size_t size = strlen(folder);
        while (size > 0 && folder[size - 1] == '/')
                size--;
        return strncmp(path, folder, size) == 0 && (path[size] == '/' || path[size] == '\0');
}
