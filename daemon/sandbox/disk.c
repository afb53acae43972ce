#include "sandbox/disk.h"

#include <fcntl.h>
#include <inttypes.h>
#include <linux/loop.h>
#include <spawn.h>
#include <string.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include "base/fs.h"
#include "base/io.h"
#include "base/limit.h"

enum {
        BLOCK_SIZE = 4096,
        ATTACH_TRIES = 1000
};

/* Few, dense blocks of metadata, so that there is little to copy. */
#define FEATURES \
        "none,ext_attr,dir_index,filetype,extent,flex_bg,sparse_super,sparse_super2,large_file,huge_file,dir_nlink," \
        "extra_isize,uninit_bg"
#define LAZY "lazy_itable_init=1,lazy_journal_init=1,nodiscard,num_backup_sb=0,root_owner=0:0"

/* Helpers do not wait for their children, so a shell reports the status. */
static const char format_script[] =
        "PATH=/usr/sbin:/sbin:/usr/bin:/bin; mkfs.ext4 -qF -b 4096 -I 256 -i 8192 -m 0 -G 4096 -E " LAZY
        " -O \"$1\" /proc/self/fd/0 2>&1 && echo formatted";

static int run_mkfs(int image_fd, bool journal, struct buffer *output)
{
        const char *features = journal ? FEATURES ",has_journal" : FEATURES;
        const char *arguments[] = { "sh", "-c", format_script, "sh", features, NULL };
        int ends[2];
        if (pipe2(ends, O_CLOEXEC) < 0)
                return -errno;
        AUTO_CLOSE int read_fd = ends[0];

        posix_spawn_file_actions_t actions;
        posix_spawn_file_actions_init(&actions);
        posix_spawn_file_actions_adddup2(&actions, image_fd, STDIN_FILENO);
        posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
        int r = -posix_spawn(NULL, "/bin/sh", &actions, NULL, (char **)arguments, (char *[]){ NULL });
        posix_spawn_file_actions_destroy(&actions);
        close(ends[1]);
        return r < 0 ? r : read_to_end(read_fd, MIB, output);
}

/* Callers choose the sizes, so the cache must not grow with them. */
static void trim_templates(int templates_fd)
{
        AUTO_DIR DIR *dir = list_folder_at(templates_fd, ".");
        size_t count = 0;
        for (const struct dirent *entry; dir && (entry = next_entry(dir));)
                if (++count >= LIMIT_DISK_TEMPLATES)
                        unlinkat(templates_fd, entry->d_name, 0);
}

static int make_template(int templates_fd, const char *name, int64_t bytes, bool journal, struct error *err)
{
        AUTO_BUFFER struct buffer output = { 0 };
        AUTO_CLOSE int fd = openat(templates_fd, ".", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
        int r = fd < 0 || ftruncate(fd, bytes) < 0 ? -errno : run_mkfs(fd, journal, &output);
        if (r < 0)
                return error_errno(err, r, "make a disk of %" PRId64 " bytes", bytes);
        if (!strstr(buffer_text(&output), "formatted\n"))
                return error_set(err, ERR_UNSUPPORTED, "cannot format a disk with mkfs.ext4 (from e2fsprogs): %s",
                                 buffer_text(&output));

        trim_templates(templates_fd);
        if (linkat(fd, "", templates_fd, name, AT_EMPTY_PATH) < 0 && errno != EEXIST)
                return error_errno(err, errno, "keep the disk template %s", name);
        return TAKE_FD(fd);
}

static int open_template(int state_fd, int64_t bytes, bool journal, struct error *err)
{
        char name[64];
        FORMAT(name, "%" PRId64 "%s.ext4", bytes, journal ? "-journal" : "");
        AUTO_CLOSE int templates_fd = open_folder_at(state_fd, "templates", 0700);
        if (templates_fd < 0)
                return error_errno(err, templates_fd, "open the disk templates");
        int fd = open_beneath(templates_fd, name, O_RDONLY);
        return fd >= 0 ? fd : make_template(templates_fd, name, bytes, journal, err);
}

static int64_t whole_blocks(int64_t bytes)
{
        return bytes - bytes % BLOCK_SIZE;
}

static bool is_zero(const char *data, size_t size)
{
        return data[0] == 0 && memcmp(data, data + 1, size - 1) == 0;
}

static int copy_sparse(int from_fd, int to_fd)
{
        for (off_t at = 0; (at = lseek(from_fd, at, SEEK_DATA)) >= 0; at += BLOCK_SIZE) {
                char block[BLOCK_SIZE];
                if (pread(from_fd, block, sizeof(block), at) != sizeof(block))
                        return -EIO;
                if (!is_zero(block, sizeof(block)) && pwrite(to_fd, block, sizeof(block), at) != sizeof(block))
                        return -ENOSPC;
        }
        return errno == ENXIO ? 0 : -errno;
}

int disk_create(int folder_fd, const char *name, int64_t bytes, struct error *err)
{
        AUTO_CLOSE int fd = openat(folder_fd, name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
        if (fd < 0 || ftruncate(fd, whole_blocks(bytes)) < 0)
                return error_errno(err, errno, "make the sandbox's disk on the host");
        return TAKE_FD(fd);
}

int disk_check_room(int state_fd, int64_t bytes, int64_t reserve_bytes, struct error *err)
{
        int64_t room = MAX(free_bytes_of(state_fd) - reserve_bytes, 0);
        if (bytes <= room)
                return 0;
        return error_set(err, ERR_UNAVAILABLE,
                         "cannot preallocate a disk of %" PRId64 " MiB: the host has %" PRId64
                         " MiB free beyond its reserve; lower limits.disk_bytes, or give wait_s",
                         bytes / MIB, room / MIB);
}

int disk_preallocate(int state_fd, int image_fd, int64_t bytes, int64_t reserve_bytes, struct error *err)
{
        /* Builders take turns, or together they could use up the reserve. */
        AUTO_CLOSE int lock_fd = open_folder_at(state_fd, "templates", 0700);
        int r = lock_fd < 0 ? lock_fd : or_errno(flock(lock_fd, LOCK_EX));
        if (r == 0 && disk_check_room(state_fd, bytes, reserve_bytes, err) < 0)
                return -ENOSPC;
        if (r == 0)
                r = or_errno(fallocate(image_fd, 0, 0, whole_blocks(bytes)));
        return r < 0 ? error_errno(err, r, "preallocate the sandbox's disk on the host") : 0;
}

int disk_format(int state_fd, int device_fd, int64_t bytes, bool durable, struct error *err)
{
        AUTO_CLOSE int template_fd = open_template(state_fd, whole_blocks(bytes), durable, err);
        if (template_fd < 0)
                return template_fd;
        int r = copy_sparse(template_fd, device_fd);
        if (r == 0 && durable)
                r = or_errno(fsync(device_fd));
        return r < 0 ? error_errno(err, r, "format the sandbox's disk") : 0;
}

/* At its first write ext4 would prepare every block group, which takes a millisecond and a megabyte. Only a hint. */
void disk_prefetch_little(const char *device)
{
        char path[64];
        FORMAT(path, "/sys/fs/ext4%s/mb_prefetch", strrchr(device, '/'));
        write_setting_at(AT_FDCWD, path, "1");
}

int disk_attach(int image_fd, char device[32], struct error *err)
{
        /* The loop device keeps this lock, so an image can never be mounted twice. */
        if (flock(image_fd, LOCK_EX | LOCK_NB) < 0)
                return error_set(err, ERR_UNAVAILABLE, "the sandbox's disk is still in use");
        AUTO_CLOSE int control_fd = open("/dev/loop-control", O_RDWR | O_CLOEXEC);
        if (control_fd < 0)
                return error_set(err, ERR_UNSUPPORTED,
                                 "cannot open /dev/loop-control: %s; run 'modprobe loop', or use memory storage",
                                 strerror(errno));

        struct loop_config config = { .fd = image_fd, .block_size = BLOCK_SIZE, .info.lo_flags = LO_FLAGS_AUTOCLEAR };
        for (int tries = 0; tries < ATTACH_TRIES; tries++) {
                int number = ioctl(control_fd, LOOP_CTL_GET_FREE);
                if (number < 0)
                        break;
                format_into(device, 32, "/dev/loop%d", number);
                AUTO_CLOSE int fd = open(device, O_RDWR | O_CLOEXEC);
                if (fd >= 0 && ioctl(fd, LOOP_CONFIGURE, &config) == 0)
                        return TAKE_FD(fd);
                /* Another process took this one first. */
                if (errno != EBUSY && errno != ENXIO)
                        break;
        }
        return error_errno(err, errno, "attach a loop device");
}
