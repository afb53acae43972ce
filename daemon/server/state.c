#include "server/state.h"

#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "base/fs.h"
#include "base/io.h"

#define FORMAT_FILE "format"
#define FORMAT_VERSION 1

static int check_format(const struct server *server, struct error *err)
{
        AUTO_BUFFER struct buffer text = { 0 };
        int r = read_file_at(server->state_fd, FORMAT_FILE, KIB, &text);
        if (r == -ENOENT) {
                buffer_printf(&text, "%d\n", FORMAT_VERSION);
                r = replace_file_at(server->state_fd, FORMAT_FILE, text.data, text.size, 0600);
        }
        if (r < 0)
                return error_errno(err, r, "use %s/" FORMAT_FILE, server->state_path);

        long version = strtol(buffer_text(&text), NULL, 10);
        if (version != FORMAT_VERSION)
                return error_set(err, ERR_UNSUPPORTED,
                                 "the state folder %s has format %ld, and this sbxd knows only format %d; upgrade sbxd",
                                 server->state_path, version, FORMAT_VERSION);
        return 0;
}

/* Whoever could replace its contents would choose what root mounts and removes. */
static int check_owner(const struct server *server, struct error *err)
{
        struct stat status;
        if (fstat(server->state_fd, &status) == 0 && status.st_uid == 0 && !(status.st_mode & (S_IWGRP | S_IWOTH)))
                return 0;
        return error_set(err, ERR_DENIED, "the state folder %s must belong to root, and be writable by nobody else",
                         server->state_path);
}

/* On a plain file: confined helpers keep this descriptor, and a folder's would lead out of their chroot. */
static int wait_for_earlier_helpers(struct server *server, struct error *err)
{
        server->helpers_lock_fd = open_beneath(server->state_fd, FORMAT_FILE, O_RDONLY);
        int r = server->helpers_lock_fd < 0 ? server->helpers_lock_fd
                                            : or_errno(flock(server->helpers_lock_fd, LOCK_EX));
        return r < 0 ? error_errno(err, r, "lock %s/" FORMAT_FILE, server->state_path) : 0;
}

int state_open(struct server *server, struct error *err)
{
        const char *path = server->config.state_dir;
        int r = make_folders_at(AT_FDCWD, path, 0700);
        if (r == 0 && !realpath(path, server->state_path))
                r = -errno;
        if (r == 0)
                r = server->state_fd = or_errno(open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC));
        if (r < 0)
                return error_errno(err, r, "open the state folder %s", path);
        if (flock(server->state_fd, LOCK_EX | LOCK_NB) < 0)
                return error_set(err, ERR_EXISTS, "another sbxd is using the state folder %s", path);
        if (check_owner(server, err) < 0 || check_format(server, err) < 0 || wait_for_earlier_helpers(server, err) < 0)
                return -EINVAL;

        /* The helpers of an older release hold their lock on this folder instead. */
        AUTO_CLOSE int fd = open_folder_at(server->state_fd, "sandboxes", 0700);
        r = fd < 0 ? fd : or_errno(flock(fd, LOCK_EX));
        if (r < 0)
                return error_errno(err, r, "open %s/sandboxes", path);
        server->sandboxes_fd = TAKE_FD(fd);
        return 0;
}
