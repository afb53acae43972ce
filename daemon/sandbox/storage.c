/*
 * The file system that takes a sandbox's writes. On the host's disk it holds ids 0 to 65535 and is idmapped, so its
 * files do not depend on the range that the sandbox happens to have.
 */
#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>

#include "base/fs.h"
#include "sandbox/build.h"
#include "sandbox/disk.h"
#include "sandbox/mount.h"

/* No process can be killed to free a tmpfs, so it must not be able to fill the sandbox's memory. */
static int mount_memory(const struct build *build)
{
        const struct allowance *limits = &build->spec->limits;
        int64_t bytes = MIN(limits->memory_bytes / 2, limits->disk_bytes > 0 ? limits->disk_bytes : INT64_MAX);
        return mount_new("tmpfs", MOUNT_ATTR_NODEV, "mode=700,uid=%u,gid=%u,size=%" PRId64 ",nr_inodes=%" PRId64,
                         build->first_id, build->first_id, bytes, bytes / TMPFS_BYTES_PER_INODE);
}

static int mount_plain_folder(const struct build *build)
{
        AUTO_CLOSE int fd = open_folder_at(build->folder_fd, "files", 0700);
        return fd < 0 ? fd : mount_clone(fd, "", 0, MOUNT_ATTR_NODEV);
}

static int limit_io(const struct build *build, int device_fd, struct error *err)
{
        struct stat device;
        if (build->spec->limits.io_bytes_per_s == 0)
                return 0;
        if (fstat(device_fd, &device) < 0)
                return -errno;
        return cgroup_limit_io(&build->cgroup, device.st_rdev, build->spec->limits.io_bytes_per_s, err);
}

static int mount_disk(const struct build *build, struct error *err)
{
        const struct sandbox_spec *spec = build->spec;
        bool durable = spec->record != NULL;
        AUTO_CLOSE int image_fd = spec->revive ? open_beneath(build->folder_fd, "disk", O_RDWR)
                                               : disk_create(build->folder_fd, "disk", spec->limits.disk_bytes, err);
        if (image_fd < 0)
                return image_fd;
        if (spec->preallocated && !spec->revive &&
            disk_preallocate(build->site->state_fd, image_fd, spec->limits.disk_bytes, spec->reserve_bytes, err) < 0)
                return -ENOSPC;

        char device[32];
        AUTO_CLOSE int device_fd = disk_attach(image_fd, device, err);
        if (device_fd < 0)
                return device_fd;
        if (!spec->revive && disk_format(build->site->state_fd, device_fd, spec->limits.disk_bytes, durable, err) < 0)
                return -EINVAL;
        AUTO_CLOSE int fd =
                mount_new("ext4", MOUNT_ATTR_NODEV | MOUNT_ATTR_NOATIME,
                          "source=%s,errors=remount-ro,%s,noinit_itable,no_prefetch_block_bitmaps%s", device,
                          spec->preallocated ? "nodiscard" : "discard", durable ? "" : ",nobarrier");
        if (fd < 0)
                return fd;
        disk_prefetch_little(device);
        int r = limit_io(build, device_fd, err);
        return r < 0 ? r : TAKE_FD(fd);
}

int storage_mount(struct build *build, struct error *err)
{
        const struct sandbox_spec *spec = build->spec;

        if (spec->in_memory)
                build->storage_fd = mount_memory(build);
        else
                build->storage_fd = spec->limits.disk_bytes > 0 ? mount_disk(build, err) : mount_plain_folder(build);
        if (build->storage_fd < 0)
                return build->storage_fd;

        int r = spec->in_memory ? 0 : mount_map_ids(build->storage_fd, build->userns_fd);
        if (r < 0)
                return r;
        AUTO_CLOSE int point_fd = open_folder_at(build->folder_fd, "storage", 0700);
        return point_fd < 0 ? point_fd : mount_attach(build->storage_fd, point_fd, "");
}
