/*
 * The walk holds one folder open on each side and climbs by "..", so it needs no descriptor, path or stack frame for
 * each level. It opens single names only, and follows none. Files with several names meet in a spare folder, under
 * their inode numbers, so they cost no memory either. Whiteouts and the marks of opaque and renamed folders are kept.
 */
#include "image/copy.h"

#include <fcntl.h>
#include <inttypes.h>
#include <linux/openat2.h>
#include <poll.h>
#include <string.h>
#include <sys/sendfile.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/io.h"
#include "image/attributes.h"
#include "image/confine.h"
#include "image/store.h"

#define LINKS_FOLDER "links"
#define BLOCK_BYTES (4 * KIB) /* also what each entry counts as */
#define CHUNK_BYTES (16 * MIB)
#define CHECK_EVERY_BYTES MIB

/* Only CAP_SYS_ADMIN reaches the attributes of overlayfs. The filter leaves it no other use. */
static const cap_value_t kept[] = { CAP_CHOWN, CAP_DAC_OVERRIDE, CAP_FOWNER, CAP_FSETID, CAP_SETFCAP, CAP_SYS_ADMIN };

static const char *const calls[] = {
        "brk",     "clock_gettime", "close",      "copy_file_range", "exit_group", "fchmod",    "fchmodat",
        "fchown",  "fchownat",      "fcntl",      "fgetxattr",       "flistxattr", "fsetxattr", "fstat",
        "fstatfs", "ftruncate",     "getdents64", "linkat",          "lseek",      "madvise",   "mkdirat",
        "mknodat", "mremap",        "munmap",     "newfstatat",      "openat",     "openat2",   "poll",
        "ppoll",   "readlinkat",    "sendfile",   "symlinkat",       "unlinkat",   "utimensat", "write",
        NULL,
};

struct walk {
        struct copy *copy;
        struct error *err;
        int from_fd;
        int to_fd;
        int links_fd;
        size_t depth;
        struct buffer pending; /* a stack of folders' names, each after a NUL; an empty one means "go up" */
        int64_t checked_bytes;
        int64_t deadline;
        bool by_sendfile;
};

static int check_surroundings(const struct walk *walk)
{
        const struct copy *copy = walk->copy;

        if (poll(&(struct pollfd){ copy->cancel_fd, POLLIN }, 1, 0) > 0)
                return error_set(walk->err, ERR_CANCELLED, "the snapshot was cancelled");
        if (now_usec() > walk->deadline)
                return error_set(walk->err, ERR_TIMED_OUT, "the snapshot took longer than %d s", LIMIT_COPY_S);
        if (free_bytes_of(walk->to_fd) >= copy->reserve_bytes)
                return 0;
        return error_set(walk->err, ERR_UNAVAILABLE,
                         "the snapshot would leave the host's disk less than its reserve of %" PRId64 " MiB free",
                         copy->reserve_bytes / MIB);
}

/* Comes before each write. */
static int charge(struct walk *walk, int64_t bytes)
{
        struct copy *copy = walk->copy;
        copy->size_bytes += roundup(bytes, BLOCK_BYTES);
        if (copy->size_bytes > copy->room_bytes)
                return error_set(walk->err, ERR_LIMIT_EXCEEDED,
                                 "the snapshot needs more than the %" PRId64
                                 " bytes that are left of its owner's quota of snapshot_bytes",
                                 copy->room_bytes);
        if (copy->size_bytes < walk->checked_bytes)
                return 0;
        walk->checked_bytes = copy->size_bytes + CHECK_EVERY_BYTES;
        return check_surroundings(walk);
}

/* Within one file system, copy_file_range may share blocks. Between two it fails. */
static ssize_t copy_some(struct walk *walk, int from_fd, int to_fd, off_t at, size_t size)
{
        ssize_t count = walk->by_sendfile ? -1 : copy_file_range(from_fd, &at, to_fd, NULL, size, 0);
        if (count >= 0)
                return count;
        walk->by_sendfile = true;
        return sendfile(to_fd, from_fd, &at, size);
}

static int copy_extent(struct walk *walk, int from_fd, int to_fd, off_t at, off_t end)
{
        if (lseek(to_fd, at, SEEK_SET) < 0)
                return -errno;
        for (off_t paid = at; at < end;) {
                if (at == paid) {
                        paid += MIN(end - at, CHUNK_BYTES);
                        if (charge(walk, paid - at) < 0)
                                return -EDQUOT;
                }
                ssize_t count = copy_some(walk, from_fd, to_fd, at, paid - at);
                if (count <= 0)
                        return count < 0 ? -errno : -EIO;
                at += count;
        }
        return 0;
}

static int copy_contents(struct walk *walk, int from_fd, int to_fd, off_t size)
{
        off_t end = 0;
        for (off_t at; end < size && (at = lseek(from_fd, end, SEEK_DATA)) >= 0;) {
                end = lseek(from_fd, at, SEEK_HOLE);
                int r = end > at ? copy_extent(walk, from_fd, to_fd, at, end) : -EIO;
                if (r < 0)
                        return r;
        }
        if (end >= size)
                return 0;
        return errno == ENXIO ? or_errno(ftruncate(to_fd, size)) : -errno;
}

static int copy_file(struct walk *walk, const char *name, const struct stat *status)
{
        AUTO_CLOSE int from_fd = open_beneath(walk->from_fd, name, O_RDONLY | O_NONBLOCK);
        if (from_fd < 0)
                return from_fd;
        AUTO_CLOSE int to_fd = openat(walk->to_fd, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
        int r = to_fd < 0 ? -errno : copy_contents(walk, from_fd, to_fd, status->st_size);
        return r < 0 ? r : attributes_copy(from_fd, to_fd, status, walk->copy->first_id, &walk->copy->size_bytes);
}

static int copy_symlink(const struct walk *walk, const char *name)
{
        char target[PATH_MAX + 1];
        ssize_t size = readlinkat(walk->from_fd, name, target, PATH_MAX);
        if (size < 0)
                return -errno;
        target[size] = '\0';
        return or_errno(symlinkat(target, walk->to_fd, name));
}

static int copy_inode(struct walk *walk, const char *name, const struct stat *status)
{
        if (S_ISREG(status->st_mode))
                return copy_file(walk, name, status);
        int r = S_ISLNK(status->st_mode) ? copy_symlink(walk, name)
                                         : or_errno(mknodat(walk->to_fd, name, status->st_mode & S_IFMT, 0));
        return r < 0 ? r : attributes_apply_at(walk->to_fd, name, status, walk->copy->first_id);
}

static int copy_linked(struct walk *walk, const char *name, const struct stat *status)
{
        char key[40];
        FORMAT(key, "%jx-%jx", (uintmax_t)status->st_dev, (uintmax_t)status->st_ino);
        if (linkat(walk->links_fd, key, walk->to_fd, name, 0) == 0)
                return 0;
        /* The spare name has taken the last link that the file may have. */
        if (errno == EMLINK)
                unlinkat(walk->links_fd, key, 0);
        else if (errno != ENOENT)
                return -errno;
        int r = copy_inode(walk, name, status);
        return r < 0 ? r : or_errno(linkat(walk->to_fd, name, walk->links_fd, key, 0));
}

static int postpone(struct walk *walk, const char *name)
{
        if (walk->pending.size > LIMIT_PENDING_FOLDER_BYTES)
                return error_set(walk->err, ERR_LIMIT_EXCEEDED, "the sandbox has too many folders side by side");
        buffer_append(&walk->pending, "", 1);
        buffer_append_text(&walk->pending, name);
        return walk->pending.failed ? -ENOMEM : 0;
}

static int copy_entry(struct walk *walk, const char *name)
{
        struct stat status;
        if (charge(walk, BLOCK_BYTES) < 0)
                return -EDQUOT;
        if (fstatat(walk->from_fd, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
                return -errno;
        if (S_ISDIR(status.st_mode))
                return postpone(walk, name);
        for (size_t i = 0; i < walk->copy->omitted_count; i++)
                if (status.st_ino == walk->copy->omitted[i])
                        return 0;
        /* The only device that a sandbox can leave is a whiteout. */
        if (S_ISCHR(status.st_mode) || S_ISBLK(status.st_mode))
                return or_errno(mknodat(walk->to_fd, name, S_IFCHR, 0));
        return status.st_nlink > 1 ? copy_linked(walk, name, &status) : copy_inode(walk, name, &status);
}

static int explain(const struct walk *walk, int r, const char *name)
{
        return r >= 0 || walk->err->message[0] ? r : error_errno(walk->err, r, "copy '%s' into the snapshot", name);
}

static int copy_entries(struct walk *walk)
{
        AUTO_DIR DIR *dir = list_folder_at(walk->from_fd, ".");
        int r = dir ? postpone(walk, "") : -errno;
        for (const struct dirent *entry; r == 0 && (errno = 0, entry = next_entry(dir));)
                r = explain(walk, copy_entry(walk, entry->d_name), entry->d_name);
        return r < 0 ? r : -errno;
}

static int step_to(int *dir_fd, const char *name)
{
        AUTO_CLOSE int left_fd = *dir_fd;
        *dir_fd = open_resolved(left_fd, name, O_RDONLY | O_DIRECTORY, 0, RESOLVE_NO_SYMLINKS | RESOLVE_NO_XDEV);
        return MIN(*dir_fd, 0);
}

static int step_both(struct walk *walk, const char *name)
{
        int r = step_to(&walk->from_fd, name);
        return r < 0 ? r : step_to(&walk->to_fd, name);
}

static int descend(struct walk *walk, const char *name)
{
        if (++walk->depth > LIMIT_SNAPSHOT_DEPTH)
                return error_set(walk->err, ERR_LIMIT_EXCEEDED, "the sandbox has folders more than %d levels deep",
                                 LIMIT_SNAPSHOT_DEPTH);
        int r = mkdirat(walk->to_fd, name, 0700) < 0 ? -errno : step_both(walk, name);
        return r < 0 ? r : copy_entries(walk);
}

/* A folder gets its attributes last: its entries would change its time, and inherit its default ACL. */
static int ascend(struct walk *walk)
{
        struct stat status;
        if (fstat(walk->from_fd, &status) < 0)
                return -errno;
        int r = attributes_copy(walk->from_fd, walk->to_fd, &status, walk->copy->first_id, &walk->copy->size_bytes);
        return r < 0 || walk->depth-- == 0 ? r : step_both(walk, "..");
}

static int walk_all(struct walk *walk)
{
        int r = explain(walk, copy_entries(walk), "/");
        while (r == 0 && walk->pending.size > 0) {
                char name[NAME_MAX + 1];
                const char *start = memrchr(walk->pending.data, '\0', walk->pending.size);
                FORMAT(name, "%s", start + 1);
                buffer_truncate(&walk->pending, start - walk->pending.data);
                r = explain(walk, name[0] ? descend(walk, name) : ascend(walk), name[0] ? name : "a folder");
        }
        return r;
}

static void cleanup_walk(struct walk *walk)
{
        close_and_reset(&walk->from_fd);
        close_and_reset(&walk->to_fd);
        close_and_reset(&walk->links_fd);
        buffer_free(&walk->pending);
}

int copy_tree(struct copy *copy, struct error *err)
{
        int r = confine(&(struct confinement){ kept, ARRAY_SIZE(kept), calls });
        if (r < 0)
                return error_errno(err, r, "confine the copier");

        CLEANUP(cleanup_walk)
        struct walk walk = {
                .copy = copy,
                .err = err,
                .from_fd = open_beneath(copy->source_fd, ".", O_RDONLY | O_DIRECTORY),
                .to_fd = open_folder_at(AT_FDCWD, DRAFT_TREE, 0700),
                .links_fd = open_folder_at(AT_FDCWD, LINKS_FOLDER, 0700),
                .deadline = now_usec() + LIMIT_COPY_S * USEC_PER_SEC,
        };
        r = MIN(walk.from_fd, MIN(walk.to_fd, walk.links_fd));
        if (r < 0)
                return error_errno(err, r, "start the snapshot");
        err->message[0] = '\0';
        if (walk_all(&walk) < 0)
                return -EINVAL;
        r = remove_tree_at(AT_FDCWD, LINKS_FOLDER);
        return r < 0 ? error_errno(err, r, "finish the snapshot") : 0;
}
