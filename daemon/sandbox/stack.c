#include "sandbox/stack.h"

#include <fcntl.h>
#include <sched.h>
#include <string.h>
#include <sys/stat.h>

#include "base/io.h"
#include "sandbox/mount.h"
#include "sandbox/namespaces.h"
#include "wire/job.h"

void stack_read(struct stack *stack, struct fields fields)
{
        struct field layer;
        stack->count = 0;
        FIELDS_FOREACH(layer, fields, "layers", FIELD_BYTES)
                if (stack->count < ARRAY_SIZE(stack->paths))
                        stack->paths[stack->count++] = layer.data;
}

static int clone_layer(const char *path, int userns_fd, struct error *err)
{
        AUTO_CLOSE int fd = mount_clone(AT_FDCWD, path, 0, MOUNT_ATTR_RDONLY | MOUNT_ATTR_NODEV);
        if (fd < 0)
                return error_errno(err, fd, "open the layer at %s", path);
        int r = userns_fd < 0 ? 0 : mount_map_ids(fd, userns_fd);
        if (r < 0)
                return error_set(err, ERR_UNSUPPORTED,
                                 "cannot idmap %s: %s; keep the state folder on ext4, XFS or Btrfs", path,
                                 strerror(-r));
        return TAKE_FD(fd);
}

static int attach_layer(int fd, size_t index, struct lower_option *option, struct error *err)
{
        char *name = stpcpy(strchr(option->text, '\0'), index > 0 ? ":" : "");
        format_into(name, sizeof("99"), "%zu", index);
        int r = mkdir(name, 0755) < 0 && errno != EEXIST ? -errno : mount_attach(fd, AT_FDCWD, name);
        return r < 0 ? error_errno(err, r, "mount layer %zu", index) : 0;
}

int stack_attach(const struct stack *stack, int userns_fd, struct lower_option *option, struct error *err)
{
        option->text[0] = '\0';
        for (size_t i = 0; i < stack->count; i++) {
                AUTO_CLOSE int fd = clone_layer(stack->paths[i], userns_fd, err);
                if (fd < 0 || attach_layer(fd, i, option, err) < 0)
                        return -EINVAL;
        }
        return 0;
}

int stack_enter_bench(struct error *err)
{
        AUTO_CLOSE int bench_fd = mount_new("tmpfs", MOUNT_INERT, "mode=700");
        int r = bench_fd < 0 ? bench_fd : or_errno(unshare(CLONE_NEWNS));
        if (r == 0)
                r = mount_attach(bench_fd, AT_FDCWD, "/proc");
        if (r == 0)
                r = or_errno(fchdir(bench_fd));
        return r < 0 ? error_errno(err, r, "make a place for the layers") : 0;
}

/* From the skeleton: a copy of the workshop would cost as much as all sandboxes' mounts, and keep their disks in use.
 */
static int mount_together(const int *fds, size_t count, struct error *err)
{
        struct lower_option lower = { "" };
        int r = namespace_enter(JOB_FD_SKELETON);
        r = r < 0 ? error_errno(err, r, "enter the sandboxes' mount namespace") : stack_enter_bench(err);
        for (size_t i = 0; r == 0 && i < count; i++)
                r = attach_layer(fds[i], i, &lower, err);
        if (r < 0)
                return r;
        int fd = mount_new("overlay", MOUNT_SEALED, "source=sbx,lowerdir=%s,redirect_dir=follow,metacopy=off",
                           lower.text);
        return fd < 0 ? error_errno(err, fd, "mount the layers together") : fd;
}

int stack_mount_view(const struct stack *stack, struct error *err)
{
        int fds[ARRAY_SIZE(stack->paths)];
        size_t count = 0;
        int r = 0;

        /* Without an upper layer, overlayfs wants two lower ones. */
        if (stack->count == 1)
                return clone_layer(stack->paths[0], -1, err);
        for (; r >= 0 && count < stack->count; count++)
                r = fds[count] = clone_layer(stack->paths[count], -1, err);
        if (r >= 0)
                r = mount_together(fds, count, err);
        close_many(fds, count);
        return r;
}
