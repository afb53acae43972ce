#include "server/stall.h"

#include <inttypes.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/log.h"
#include "server/capture.h"

/* Free space sends no events, so it is looked at before writers this fast could have used it up. */
#define FASTEST_BYTES_PER_MSEC (4 * MIB)

enum {
        LEAST_WAIT_MS = 10,
        STALLED_WAIT_MS = 50,
        MOST_WAIT_MS = 1000,
        THAW_MARGIN_SHARE = 8, /* of the reserve, so that a stall does not come and go with every block */
};

/* What sandboxes have written to their caches will reach the disk even once they are frozen. */
static int64_t measure_headroom(const struct server *server)
{
        struct cgroup all = cgroup_of(&server->cgroups, 0, NULL);
        int64_t headroom = free_bytes_of(server->state_fd) - server->config.disk_reserve_bytes;

        if (headroom < 0 || headroom > server->config.ceiling.memory_bytes)
                return headroom;
        return headroom - cgroup_count(&all, COUNTER_DIRTY_BYTES) - cgroup_count(&all, COUNTER_WRITEBACK_BYTES);
}

static bool could_take_room(const struct sandbox *sandbox)
{
        return sandbox->claimed && sandbox->state == SANDBOX_RUNNING && !sandbox->blueprint.in_memory &&
               !sandbox->blueprint.preallocated;
}

static void set_stalled(struct sandbox *sandbox, bool stalled)
{
        const struct capture *capture = TAILQ_FIRST(&sandbox->captures);
        struct cgroup cgroup = sandbox_cgroup(sandbox);

        if (TAKE_VALUE(sandbox->stalled, stalled) == stalled)
                return;
        /* A copier at work may need it frozen, and it is thawed when that job ends. A waiting job may never run. */
        if (stalled)
                cgroup_begin_freeze(&cgroup);
        else if (!capture || !capture->job_pending || capture->job.crew)
                sandbox_thaw(sandbox);
}

static void watch_disk(struct timer *timer)
{
        struct server *server = CONTAINER_OF(timer, struct server, disk_watch);
        int64_t headroom = measure_headroom(server);
        bool was_short = server->short_of_disk;
        struct sandbox *sandbox;

        server->short_of_disk = headroom < (was_short ? server->config.disk_reserve_bytes / THAW_MARGIN_SHARE : 0);
        if (server->short_of_disk != was_short)
                log_warning("the disk of %s %s", server->state_path,
                            was_short ? "has room again"
                                      : "is down to its reserve; sandboxes with sparse disks are stalled");
        if (server->short_of_disk || was_short)
                TAILQ_FOREACH(sandbox, &server->sandboxes, link)
                        if (could_take_room(sandbox))
                                set_stalled(sandbox, server->short_of_disk);

        int64_t wait_ms = server->short_of_disk ? STALLED_WAIT_MS : headroom / FASTEST_BYTES_PER_MSEC;
        timer_start(timer, MIN(MAX(wait_ms, LEAST_WAIT_MS), MOST_WAIT_MS) * USEC_PER_MSEC, watch_disk);
}

int stall_open(struct server *server, struct error *err)
{
        if (server->config.disk_reserve_bytes > 0)
                watch_disk(&server->disk_watch);
        return 0;
}

int stall_check(const struct sandbox *sandbox, struct error *err)
{
        if (!sandbox->stalled || sandbox->state != SANDBOX_RUNNING)
                return 0;
        return error_set(err, ERR_UNAVAILABLE,
                         "sandbox %s is stalled, since the host's disk is down to its reserve of %" PRId64
                         " MiB and more writes could be lost; it goes on when there is room (see 'sbxctl df')",
                         sandbox->name[0] ? sandbox->name : sandbox->id,
                         sandbox->server->config.disk_reserve_bytes / MIB);
}
