#include "server/admission.h"

#include <fcntl.h>
#include <inttypes.h>
#include <string.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/io.h"
#include "sandbox/disk.h"

/* What must be free for a new sandbox to be of any use. */
#define ROOM_BYTES (8 * MIB)
#define ROOM_PIDS 8
#define HOST_RESERVE_BYTES (128 * MIB)
#define HOST_AMPLE_BYTES (4 * GIB)

/* The page cache gives way, but is slow to count, so it is left out only when that matters. */
static int64_t memory_in_use(const struct cgroup *cgroup, int64_t limit)
{
        int64_t used = cgroup_count(cgroup, COUNTER_MEMORY_BYTES);
        if (used + ROOM_BYTES < limit)
                return used;
        return used - cgroup_count(cgroup, COUNTER_INACTIVE_CACHE_BYTES) -
               cgroup_count(cgroup, COUNTER_ACTIVE_CACHE_BYTES);
}

static int check_share(const struct server *server, const struct user *user, struct error *err)
{
        const struct quota *quota = user->quota;
        struct cgroup share = cgroup_of(&server->cgroups, user->uid, NULL);

        if (user_check(user, memory_in_use(&share, quota->memory_bytes) + ROOM_BYTES, quota->memory_bytes,
                       "memory_bytes", err) < 0)
                return -EDQUOT;
        return user_check(user, cgroup_count(&share, COUNTER_PIDS) + ROOM_PIDS, quota->pids, "pids", err);
}

static int check_ceiling(int64_t used, int64_t ceiling, const char *key, struct error *err)
{
        if (used < ceiling)
                return 0;
        return error_set(err, ERR_UNAVAILABLE,
                         "the daemon has reached its ceiling of %" PRId64 " %s; retry later, or give wait_s", ceiling,
                         key);
}

static int check_ceilings(const struct server *server, struct error *err)
{
        const struct quota *ceiling = &server->config.ceiling;
        struct cgroup all = cgroup_of(&server->cgroups, 0, NULL);

        if (check_ceiling(server->metrics.sandboxes - server->metrics.claimed - server->metrics.pooled,
                          LIMIT_TEARDOWN_BACKLOG, "sandboxes waiting to be torn down", err) < 0 ||
            check_ceiling(memory_in_use(&all, ceiling->memory_bytes) + ROOM_BYTES, ceiling->memory_bytes,
                          "memory_bytes", err) < 0)
                return -EAGAIN;
        return check_ceiling(cgroup_count(&all, COUNTER_PIDS) + ROOM_PIDS, ceiling->pids, "pids", err);
}

/* The kernel walks every block device for this figure, and each disk sandbox adds one; so ample room is remembered. */
static bool host_has_memory(void)
{
        static const char key[] = "MemAvailable:";
        static int64_t ample_until;
        AUTO_BUFFER struct buffer text = { 0 };

        if (now_usec() < ample_until)
                return true;
        read_file_at(AT_FDCWD, "/proc/meminfo", MIB, &text);
        const char *line = strstr(buffer_text(&text), key);
        int64_t available = line ? strtoll(line + strlen(key), NULL, 10) * KIB : INT64_MAX;
        if (available > HOST_AMPLE_BYTES)
                ample_until = now_usec() + USEC_PER_SEC;
        return available > HOST_RESERVE_BYTES;
}

static int check_disk(const struct server *server, const struct blueprint *blueprint, struct error *err)
{
        if (blueprint->preallocated &&
            disk_check_room(server->state_fd, blueprint->limits.disk_bytes, server->config.disk_reserve_bytes, err) < 0)
                return -ENOSPC;
        if (!server->short_of_disk && free_bytes_of(server->state_fd) >= server->config.disk_reserve_bytes)
                return 0;
        return error_set(err, ERR_UNAVAILABLE, "the disk of %s has less than its reserve of %" PRId64 " MiB free",
                         server->state_path, server->config.disk_reserve_bytes / MIB);
}

static int check_places(const struct server *server, const struct blueprint *blueprint, struct error *err)
{
        if (server->draining)
                return error_set(err, ERR_UNAVAILABLE, "the daemon is being drained for maintenance; retry later");
        if (check_ceiling(server->metrics.claimed, server->config.ceiling.sandboxes, "sandboxes", err) < 0)
                return -EAGAIN;
        return blueprint->in_memory ? 0 : check_disk(server, blueprint, err);
}

static int check_own_places(const struct user *owner, struct error *err)
{
        if (user_check_room(owner, DESCRIPTOR_COST, err) < 0)
                return -EDQUOT;
        return owner->uid == 0 ? 0 : user_check(owner, owner->sandboxes, owner->quota->sandboxes, "sandboxes", err);
}

int admission_check_pooled(const struct server *server, const struct blueprint *blueprint, struct error *err)
{
        return check_own_places(blueprint->owner, err) < 0 ? -EDQUOT : check_places(server, blueprint, err);
}

int admission_check_daemon(const struct server *server, const struct blueprint *blueprint, struct error *err)
{
        if (check_places(server, blueprint, err) < 0 || check_ceilings(server, err) < 0)
                return -EAGAIN;
        return host_has_memory()
                       ? 0
                       : error_set(err, ERR_UNAVAILABLE, "the host is short of memory; retry later, or give wait_s");
}

int admission_check(const struct server *server, const struct blueprint *blueprint, struct error *err)
{
        const struct user *owner = blueprint->owner;
        if (check_own_places(owner, err) < 0 || (owner->uid != 0 && check_share(server, owner, err) < 0))
                return -EDQUOT;
        return admission_check_daemon(server, blueprint, err);
}
