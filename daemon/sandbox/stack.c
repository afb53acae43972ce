#include "sandbox/stack.h"

#include <fcntl.h>
#include <sched.h>
#include <string.h>
#include <sys/stat.h>

#include "base/io.h"
#include "sandbox/mount.h"

void stack_read(struct stack *stack, struct fields fields)
{
        struct field layer;
        stack->count = 0;
        FIELDS_FOREACH(layer, fields, "layers", FIELD_BYTES)
                if (stack->count < ARRAY_SIZE(stack->paths))
                        stack->paths[stack->count++] = layer.data;
}

static int attach_layer(const char *path, const char *name, int userns_fd, struct error *err)
{
        AUTO_CLOSE int fd = mount_clone(AT_FDCWD, path, 0, MOUNT_ATTR_RDONLY | MOUNT_ATTR_NODEV);
        if (fd < 0)
                return error_errno(err, fd, "open the layer at %s", path);
        int r = userns_fd < 0 ? 0 : mount_map_ids(fd, userns_fd);
        if (r < 0)
                return error_set(err, ERR_UNSUPPORTED,
                                 "cannot idmap %s: %s; keep the state folder on ext4, XFS or Btrfs", path,
                                 strerror(-r));
        r = mkdir(name, 0755) < 0 && errno != EEXIST ? -errno : mount_attach(fd, AT_FDCWD, name);
        return r < 0 ? error_errno(err, r, "mount the layer at %s", path) : 0;
}

int stack_attach(const struct stack *stack, int userns_fd, struct lower_option *option, struct error *err)
{
        char *end = option->text;
        *end = '\0';
        for (size_t i = 0; i < stack->count; i++) {
                char name[sizeof("99")];
                FORMAT(name, "%zu", i);
                if (attach_layer(stack->paths[i], name, userns_fd, err) < 0)
                        return -EINVAL;
                end = stpcpy(stpcpy(end, i > 0 ? ":" : ""), name);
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

int stack_mount_view(const struct stack *stack, struct error *err)
{
        struct lower_option lower;
        if (stack_attach(stack, -1, &lower, err) < 0)
                return -EINVAL;
        /* Without an upper layer, overlayfs wants two lower ones. */
        int fd = stack->count == 1 ? mount_clone(AT_FDCWD, lower.text, 0, MOUNT_SEALED)
                                   : mount_new("overlay", MOUNT_SEALED,
                                               "source=sbx,lowerdir=%s,redirect_dir=follow,metacopy=off", lower.text);
        return fd < 0 ? error_errno(err, fd, "mount the snapshot's layers") : fd;
}
