/* One sandbox's cgroup. `path` is relative to the root, and "." is the root itself. */
#pragma once

#include <sys/types.h>

#include "policy/allowance.h"
#include "sandbox/cgroup_root.h"

#define CGROUP_PATH_SIZE 48

struct cgroup {
        const struct cgroup_root *root;
        char path[CGROUP_PATH_SIZE];
};

/* A user's share, or with `id` one of their sandboxes. */
struct cgroup cgroup_of(const struct cgroup_root *root, uid_t owner, const char *id);

/* Makes a cgroup for other cgroups, or updates its ceilings. */
int cgroup_create_parent(const struct cgroup *cgroup, int64_t memory_bytes, int64_t pids, struct error *err);

int cgroup_create(const struct cgroup *cgroup, const struct allowance *limits, struct error *err);
int cgroup_limit_io(const struct cgroup *cgroup, dev_t device, int64_t bytes_per_s, struct error *err);

/* Opens a file of the hierarchy that has the controller. */
int cgroup_open(const struct cgroup *cgroup, enum hierarchy controller, const char *file, int flags);

/* Kills every process in it, and waits until they are gone. A missing cgroup is no error, here or below. */
int cgroup_kill(const struct cgroup *cgroup, struct error *err);
int cgroup_remove(const struct cgroup *cgroup, struct error *err);

/* Waits until no process in it runs. After a failure too, the caller must thaw it. */
int cgroup_freeze(const struct cgroup *cgroup, struct error *err);
void cgroup_begin_freeze(const struct cgroup *cgroup);
void cgroup_thaw(const struct cgroup *cgroup);

enum cgroup_counter {
        COUNTER_MEMORY_BYTES,
        COUNTER_MEMORY_PEAK_BYTES,
        COUNTER_INACTIVE_CACHE_BYTES,
        COUNTER_ACTIVE_CACHE_BYTES,
        COUNTER_DIRTY_BYTES,
        COUNTER_WRITEBACK_BYTES,
        COUNTER_OOM_KILLS,
        COUNTER_PIDS,
        COUNTER_REFUSED_FORKS,
        COUNTER_CPU_USEC,
        COUNTER_THROTTLED,
};

/* Zero if it cannot be read. */
int64_t cgroup_count(const struct cgroup *cgroup, enum cgroup_counter counter);
