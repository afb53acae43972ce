#include "sandbox/build.h"

#include <fcntl.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "base/fdpass.h"
#include "base/fs.h"
#include "base/io.h"
#include "sandbox/ids.h"
#include "sandbox/mount.h"
#include "sandbox/teardown.h"

static int make_folder(struct build *build, struct error *err)
{
        const char *id = build->spec->id;
        if (build->spec->revive && sandbox_stop(build->site, id, err) < 0)
                return -EINVAL;
        int r = build->spec->revive ? 0 : site_make_folder(build->site, id);
        build->folder_fd = r < 0 ? r : open_beneath(build->site->sandboxes_fd, id, O_RDONLY | O_DIRECTORY);
        return MIN(build->folder_fd, 0);
}

static int make_cgroup(struct build *build, struct error *err)
{
        const struct sandbox_spec *spec = build->spec;
        struct cgroup share = cgroup_of(&build->site->cgroups, spec->owner, NULL);

        if (spec->owner != 0 && cgroup_create_parent(&share, spec->owner_memory_bytes, spec->owner_pids, err) < 0)
                return -EINVAL;
        if (symlinkat(build->cgroup.path, build->folder_fd, "cgroup") < 0)
                return -errno;
        return cgroup_create(&build->cgroup, &spec->limits, err);
}

static int claim_ids(struct build *build, struct error *err)
{
        char first[16];
        if (ids_claim(&build->cgroup, &build->first_id, err) < 0)
                return -EINVAL;
        FORMAT(first, "%u", build->first_id);
        return or_errno(symlinkat(first, build->folder_fd, "ids"));
}

static int clone_cgroup(struct build *build, enum hierarchy hierarchy, enum delivery delivery)
{
        build->deliveries[delivery] =
                mount_clone(build->site->cgroups.fds[hierarchy], build->cgroup.path, 0, MOUNT_SEALED);
        return MIN(build->deliveries[delivery], 0);
}

/* Runtimes such as the JVM size their heaps and thread pools by these files. */
static int show_cgroup(struct build *build, struct error *err)
{
        const struct cgroup_root *root = &build->site->cgroups;
        if (!cgroup_is_v1(root, CGROUP_MEMORY))
                return clone_cgroup(build, CGROUP_UNIFIED, DELIVERY_CGROUP_UNIFIED);
        int r = clone_cgroup(build, CGROUP_MEMORY, DELIVERY_CGROUP_MEMORY);
        return r == 0 && cgroup_is_v1(root, CGROUP_CPU) ? clone_cgroup(build, CGROUP_CPU, DELIVERY_CGROUP_CPU) : r;
}

static int listen_for_daemon(struct build *build, struct error *err)
{
        if (!build->spec->record)
                return 0;

        /* A relative name, since the state folder's path may be too long for a socket. */
        struct sockaddr_un address;
        unix_address(&address, SANDBOX_SOCKET);
        int fd = build->deliveries[DELIVERY_LISTENER] = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
        if (fd < 0 || fchdir(build->folder_fd) < 0 || bind(fd, (struct sockaddr *)&address, sizeof(address)) < 0)
                return -errno;
        return or_errno(listen(fd, 4));
}

static int write_record(struct build *build, struct error *err)
{
        const char *record = build->spec->record;
        if (!record || build->spec->revive)
                return 0;
        const char *name = build->spec->provisional ? SANDBOX_NEXT_RECORD : SANDBOX_RECORD;
        int r = replace_file_at(build->folder_fd, name, record, strlen(record), 0600);
        return r < 0 ? r : or_errno(fsync(build->site->sandboxes_fd));
}

/* The child starts early, because the mounts need its user namespace and it has work of its own meanwhile. */
static const struct build_step steps[] = {
        { "make the sandbox's folder", make_folder },
        { "make the sandbox's cgroup", make_cgroup },
        { "claim host ids", claim_ids },
        { "start the sandbox's first process", spawn_child },
        { "mount the sandbox's storage", storage_mount },
        { "mount the sandbox's root", overlay_mount_root },
        { "mount the host folders", overlay_mount_folders },
        { "show the sandbox its cgroup", show_cgroup },
        { "make the sandbox's socket", listen_for_daemon },
        { "hand the mounts to the sandbox", spawn_deliver },
        { "record the sandbox", write_record },
};

int build_run_steps(struct build *build, const struct build_step *table, size_t count, struct error *err)
{
        for (size_t i = 0; i < count; i++) {
                err->message[0] = '\0';
                int r = table[i].run(build, err);
                if (r < 0)
                        return err->message[0] ? r : error_errno(err, r, "%s", table[i].name);
        }
        return 0;
}

static void cleanup_build(struct build *build)
{
        close_and_reset(&build->folder_fd);
        close_and_reset(&build->userns_fd);
        close_and_reset(&build->storage_fd);
        close_and_reset(&build->link_fd);
        close_many(build->tasks_fds, ARRAY_SIZE(build->tasks_fds));
        close_many(build->deliveries, ARRAY_SIZE(build->deliveries));
        /* The working folder would keep the storage mounted after its teardown. */
        if (chdir("/") < 0)
                abort();
}

int sandbox_build(const struct site *site, const struct sandbox_spec *spec, const int *fds, uid_t *first_id,
                  struct error *err)
{
        CLEANUP(cleanup_build)
        struct build build = {
                .site = site,
                .spec = spec,
                .control_fd = fds[0],
                .folder_fds = fds + 1,
                .cgroup = cgroup_of(&site->cgroups, spec->owner, spec->id),
                .folder_fd = -1,
                .userns_fd = -1,
                .storage_fd = -1,
                .link_fd = -1,
                .tasks_fds = { [0 ... CGROUP_HIERARCHIES - 1] = -1 },
                .deliveries = { [0 ... DELIVERIES - 1] = -1 },
        };
        int r = build_run_steps(&build, steps, ARRAY_SIZE(steps), err);
        *first_id = build.first_id;
        return r;
}
