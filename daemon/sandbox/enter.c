/*
 * The child furnishes its new root. The image decides what the root holds, so every mount point in it is opened without
 * trusting a symlink, and mounted on by descriptor. Below /dev, /proc and /sys, paths are the kernel's or the
 * skeleton's.
 */
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

#include "base/fs.h"
#include "base/io.h"
#include "sandbox/build.h"
#include "sandbox/mount.h"
#include "sandbox/namespaces.h"
#include "wire/guest.h"

static const struct {
        const char *name;
        const char *cover; /* NULL: the entry stays, read-only */
} proc_rules[] = {
        { "1" },
        { "bus" },
        { "irq" },
        { "sys" },
        { "sysrq-trigger", "/dev/null" },
        { "cmdline", "/dev/null" },
        { "interrupts", "/dev/null" },
        { "kcore", "/dev/null" },
        { "key-users", "/dev/null" },
        { "keys", "/dev/null" },
        { "latency_stats", "/dev/null" },
        { "timer_list", "/dev/null" },
        { "acpi", SKELETON_EMPTY },
        { "asound", SKELETON_EMPTY },
        { "fs", SKELETON_EMPTY },
        { "pressure", SKELETON_EMPTY },
        { "scsi", SKELETON_EMPTY },
};

/* Mounts on a folder at the top of the root, replacing whatever else the image has under that name. */
static int attach_at_top(const struct build *build, int mount_fd, const char *name)
{
        int root_fd = build->deliveries[DELIVERY_ROOT];
        if (mount_fd < 0)
                return mount_fd;

        AUTO_CLOSE int point_fd = open_beneath(root_fd, name, O_PATH | O_DIRECTORY);
        if (point_fd < 0) {
                unlinkat(root_fd, name, 0);
                point_fd = open_folder_at(root_fd, name, 0755);
        }
        return point_fd < 0 ? point_fd : mount_attach(mount_fd, point_fd, "");
}

/* mkdir -p, as the sandbox would resolve the path. */
static int make_in_root(int root_fd, const char *path)
{
        char prefix[PATH_MAX];
        AUTO_CLOSE int fd = open_in_root(root_fd, "/", O_PATH);

        for (size_t at = strspn(path, "/"); fd >= 0 && path[at]; at += strspn(path + at, "/")) {
                const char *name = prefix + at;
                at += strcspn(path + at, "/");
                FORMAT(prefix, "%.*s", (int)at, path);

                AUTO_CLOSE int parent_fd = TAKE_FD(fd);
                fd = open_in_root(root_fd, prefix, O_PATH | O_DIRECTORY);
                if (fd == -ENOENT)
                        fd = open_folder_at(parent_fd, name, 0755);
        }
        return TAKE_FD(fd);
}

static bool is_same_folder(int one_fd, int other_fd)
{
        struct stat one, other;
        return fstat(one_fd, &one) == 0 && fstat(other_fd, &other) == 0 && one.st_dev == other.st_dev &&
               one.st_ino == other.st_ino;
}

int enter_attach_root(struct build *build, struct error *err)
{
        int root_fd = build->deliveries[DELIVERY_ROOT];
        int r = mount_attach(root_fd, AT_FDCWD, SKELETON_NEW_ROOT);

        for (size_t i = 0; r == 0 && i < build->spec->folder_count; i++) {
                const char *target = build->spec->folders[i].target;
                AUTO_CLOSE int point_fd = make_in_root(root_fd, target);
                if (point_fd >= 0 && is_same_folder(point_fd, root_fd))
                        return error_set(err, ERR_INVALID_PARAMS, "cannot mount on %s: it is the sandbox's root",
                                         target);
                r = point_fd < 0 ? point_fd : mount_attach(build->deliveries[DELIVERY_FIRST_FOLDER + i], point_fd, "");
                if (r < 0)
                        return error_errno(err, r, "mount a host folder on %s", target);
        }
        return r;
}

static int attach_new(int mount_fd, int dir_fd, const char *name)
{
        AUTO_CLOSE int fd = mount_fd;
        return fd < 0 ? fd : mount_attach(fd, dir_fd, name);
}

/* The workload can open what sbx-init makes there, but neither remove nor add anything. */
static int mount_scratch(struct build *build, int dev_fd)
{
        AUTO_CLOSE int fd = mount_new("tmpfs", MOUNT_INERT, "source=sbx,mode=755,size=%" PRId64, LIMIT_SCRATCH_BYTES);
        int r = fd < 0 ? fd : mount_attach(fd, dev_fd, strrchr(GUEST_SCRATCH, '/') + 1);
        if (r < 0)
                return r;
        build->scratch_fd = mount_clone(fd, "", 0, 0);
        return build->scratch_fd < 0 ? build->scratch_fd : mount_restrict(fd, MOUNT_ATTR_RDONLY);
}

int enter_mount_dev(struct build *build, struct error *err)
{
        /* No process can be killed to free a tmpfs, so it must not be able to fill the sandbox's memory. */
        int64_t shm_bytes = build->spec->limits.memory_bytes / 4;

        AUTO_CLOSE int dev_fd = mount_clone(AT_FDCWD, SKELETON_DEV, 0, MOUNT_ATTR_NOEXEC);
        int r = attach_at_top(build, dev_fd, "dev");
        if (r == 0)
                r = attach_new(mount_new("devpts", MOUNT_ATTR_NOSUID | MOUNT_ATTR_NOEXEC,
                                         "source=devpts,ptmxmode=666,mode=620,gid=5,max=%d", LIMIT_TERMINALS),
                               dev_fd, "pts");
        if (r == 0)
                r = attach_new(mount_new("tmpfs", MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV,
                                         "source=shm,mode=1777,size=%" PRId64 ",nr_inodes=%" PRId64, shm_bytes,
                                         shm_bytes / TMPFS_BYTES_PER_INODE),
                               dev_fd, "shm");
        return r < 0 ? r : mount_scratch(build, dev_fd);
}

/* By mount(2), since a mount that is first detached needs a namespace of its own. */
int enter_mount_proc(struct build *build, struct error *err)
{
        struct mount_attr sealed = { .attr_set = MOUNT_SEALED };
        AUTO_CLOSE int proc_fd = mount_new("proc", MOUNT_INERT, "source=proc");
        int r = attach_at_top(build, proc_fd, "proc");
        if (r == 0)
                r = or_errno(fchdir(proc_fd));

        for (size_t i = 0; r == 0 && i < ARRAY_SIZE(proc_rules); i++) {
                const char *name = proc_rules[i].name;
                const char *cover = proc_rules[i].cover;
                if (access(name, F_OK) < 0 && errno == ENOENT)
                        continue;
                r = or_errno(mount(cover ? cover : name, name, NULL, MS_BIND, NULL));
                if (r == 0 && !cover)
                        r = or_errno(mount_setattr(AT_FDCWD, name, 0, &sealed, sizeof(sealed)));
        }
        return r;
}

/* Not sysfs, which would list the host's devices and other sandboxes' disks: only the CPUs and the sandbox's cgroup. */
int enter_mount_sys(struct build *build, struct error *err)
{
        static const char *const points[DELIVERIES] = {
                [DELIVERY_CGROUP_UNIFIED] = "fs/cgroup",
                [DELIVERY_CGROUP_MEMORY] = "fs/cgroup/memory",
                [DELIVERY_CGROUP_CPU] = "fs/cgroup/cpu",
        };

        AUTO_CLOSE int sys_fd = mount_clone(AT_FDCWD, SKELETON_SYS, AT_RECURSIVE, MOUNT_SEALED);
        int r = attach_at_top(build, sys_fd, "sys");
        for (size_t i = 0; r == 0 && i < DELIVERIES; i++)
                if (points[i] && build->deliveries[i] >= 0)
                        r = mount_attach(build->deliveries[i], sys_fd, points[i]);
        return r;
}
