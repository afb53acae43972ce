#include "sandbox/cgroup.h"

#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>
#include <sys/sysmacros.h>

#include "base/clock.h"
#include "base/io.h"
#include "base/limit.h"

enum {
        CPU_PERIOD_USEC = 100000,
        KILL_WAIT_S = 60,
        FREEZE_WAIT_S = 15
};

static const struct counter_source {
        enum hierarchy controller;
        struct {
                const char *file;
                const char *key; /* of a line in the file; NULL if the file is one number */
        } v2, v1;
} counter_sources[] = {
        [COUNTER_MEMORY_BYTES] = { CGROUP_MEMORY, { "memory.current" }, { "memory.usage_in_bytes" } },
        [COUNTER_MEMORY_PEAK_BYTES] = { CGROUP_MEMORY, { "memory.peak" }, { "memory.max_usage_in_bytes" } },
        [COUNTER_INACTIVE_CACHE_BYTES] = { CGROUP_MEMORY,
                                           { "memory.stat", "inactive_file" },
                                           { "memory.stat", "total_inactive_file" } },
        [COUNTER_ACTIVE_CACHE_BYTES] = { CGROUP_MEMORY,
                                         { "memory.stat", "active_file" },
                                         { "memory.stat", "total_active_file" } },
        [COUNTER_DIRTY_BYTES] = { CGROUP_MEMORY, { "memory.stat", "file_dirty" }, { "memory.stat", "total_dirty" } },
        [COUNTER_WRITEBACK_BYTES] = { CGROUP_MEMORY,
                                      { "memory.stat", "file_writeback" },
                                      { "memory.stat", "total_writeback" } },
        [COUNTER_OOM_KILLS] = { CGROUP_MEMORY, { "memory.events", "oom_kill" }, { "memory.oom_control", "oom_kill" } },
        [COUNTER_PIDS] = { CGROUP_PIDS, { "pids.current" }, { "pids.current" } },
        [COUNTER_REFUSED_FORKS] = { CGROUP_PIDS, { "pids.events", "max" }, { "pids.events", "max" } },
        [COUNTER_CPU_USEC] = { CGROUP_UNIFIED, { "cpu.stat", "usage_usec" } },
        [COUNTER_THROTTLED] = { CGROUP_CPU, { "cpu.stat", "nr_throttled" }, { "cpu.stat", "nr_throttled" } },
};

struct cgroup cgroup_of(const struct cgroup_root *root, uid_t owner, const char *id)
{
        struct cgroup cgroup = { .root = root };
        if (owner == 0)
                FORMAT(cgroup.path, "%s", id ? id : ".");
        else
                FORMAT(cgroup.path, CGROUP_USER_PREFIX "%u%s%s", owner, id ? "/" : "", id ? id : "");
        return cgroup;
}

int cgroup_open(const struct cgroup *cgroup, enum hierarchy controller, const char *file, int flags)
{
        char path[CGROUP_PATH_SIZE + NAME_MAX];
        FORMAT(path, "%s/%s", cgroup->path, file);
        int root_fd = cgroup->root->fds[cgroup_is_v1(cgroup->root, controller) ? controller : CGROUP_UNIFIED];
        return or_errno(openat(root_fd, path, flags | O_CLOEXEC));
}

static int set_text(const struct cgroup *cgroup, enum hierarchy controller, const char *file, const char *text)
{
        AUTO_CLOSE int fd = cgroup_open(cgroup, controller, file, O_WRONLY);
        return fd < 0 ? fd : write_all(fd, text, strlen(text));
}

static int set(const struct cgroup *cgroup, enum hierarchy controller, const char *file, int64_t value)
{
        char text[32];
        FORMAT(text, "%" PRId64, value);
        return set_text(cgroup, controller, file, text);
}

/* The number at the start of the file, or after `key` at the start of a line. */
static int64_t read_number(int fd, const char *key)
{
        char text[8192];
        ssize_t size = pread(fd, text, sizeof(text) - 1, 0);
        text[MAX(size, 0)] = '\0';
        if (!key)
                return strtoll(text, NULL, 10);

        for (char *rest = text, *line; (line = strsep(&rest, "\n"));)
                if (strcmp(strsep(&line, " "), key) == 0 && line)
                        return strtoll(line, NULL, 10);
        return 0;
}

int64_t cgroup_count(const struct cgroup *cgroup, enum cgroup_counter counter)
{
        const struct counter_source *source = &counter_sources[counter];
        bool v1 = cgroup_is_v1(cgroup->root, source->controller);
        AUTO_CLOSE int fd = cgroup_open(cgroup, source->controller, v1 ? source->v1.file : source->v2.file, O_RDONLY);
        return fd < 0 ? 0 : read_number(fd, v1 ? source->v1.key : source->v2.key);
}

static int make_folders(const struct cgroup *cgroup, enum hierarchy first, enum hierarchy last)
{
        for (enum hierarchy hierarchy = first; hierarchy <= last; hierarchy++) {
                int root_fd = cgroup->root->fds[hierarchy];
                /* It may exist already because two controllers share a hierarchy. */
                if (root_fd >= 0 && mkdirat(root_fd, cgroup->path, 0755) < 0 && errno != EEXIST)
                        return -errno;
        }
        return 0;
}

static bool host_has_swap(void)
{
        struct sysinfo host;
        return sysinfo(&host) < 0 || host.totalswap > 0;
}

static int limit_memory(const struct cgroup *cgroup, int64_t bytes)
{
        bool v1 = cgroup_is_v1(cgroup->root, CGROUP_MEMORY);
        int r = set(cgroup, CGROUP_MEMORY, v1 ? "memory.limit_in_bytes" : "memory.max", bytes);
        if (r < 0 || !v1)
                return r;
        /* v1 counts socket buffers apart, and only once they have a limit. */
        r = set(cgroup, CGROUP_MEMORY, "memory.kmem.tcp.limit_in_bytes", bytes);
        return r == -ENOENT || r == -EOPNOTSUPP ? 0 : r;
}

static int forbid_swap(const struct cgroup *cgroup, int64_t memory_bytes)
{
        if (!cgroup_is_v1(cgroup->root, CGROUP_MEMORY)) {
                int r = set(cgroup, CGROUP_MEMORY, "memory.swap.max", 0);
                return r == -ENOENT && !host_has_swap() ? 0 : r;
        }
        int r = set(cgroup, CGROUP_MEMORY, "memory.memsw.limit_in_bytes", memory_bytes);
        return r == -ENOENT ? set(cgroup, CGROUP_MEMORY, "memory.swappiness", 0) : r;
}

/* v1 refuses a quota above an ancestor's. The ancestor's then holds, and is the tighter one. */
static int limit_cpu(const struct cgroup *cgroup, int64_t microcpus)
{
        int64_t quota = microcpus * CPU_PERIOD_USEC / MILLION;
        if (!cgroup_is_v1(cgroup->root, CGROUP_CPU))
                return set(cgroup, CGROUP_CPU, "cpu.max", quota);
        int r = set(cgroup, CGROUP_CPU, "cpu.cfs_quota_us", quota);
        return r == -EINVAL ? 0 : r;
}

static int check(int r, const char *what, const struct cgroup *cgroup, struct error *err)
{
        return r < 0 ? error_errno(err, r, "%s the cgroup %s/%s", what, cgroup->root->path, cgroup->path) : 0;
}

int cgroup_create_parent(const struct cgroup *cgroup, int64_t memory_bytes, int64_t pids, struct error *err)
{
        if (check(make_folders(cgroup, CGROUP_UNIFIED, CGROUP_IO), "make", cgroup, err) < 0)
                return -EINVAL;
        AUTO_CLOSE int fd = cgroup_open(cgroup, CGROUP_UNIFIED, ".", O_PATH);
        if (check(fd < 0 ? fd : cgroup_root_delegate_to(cgroup->root, fd), "enable controllers in", cgroup, err) < 0 ||
            check(limit_memory(cgroup, memory_bytes), "limit the memory of", cgroup, err) < 0)
                return -EINVAL;
        return check(set(cgroup, CGROUP_PIDS, "pids.max", pids), "limit the processes of", cgroup, err);
}

int cgroup_create(const struct cgroup *cgroup, const struct allowance *limits, struct error *err)
{
        enum hierarchy last = limits->io_bytes_per_s > 0 ? CGROUP_IO : CGROUP_CPU;
        if (check(make_folders(cgroup, CGROUP_UNIFIED, last), "make", cgroup, err) < 0 ||
            check(limit_memory(cgroup, limits->memory_bytes), "limit the memory of", cgroup, err) < 0 ||
            check(forbid_swap(cgroup, limits->memory_bytes), "limit the swap of", cgroup, err) < 0 ||
            check(set(cgroup, CGROUP_PIDS, "pids.max", limits->pids), "limit the processes of", cgroup, err) < 0)
                return -EINVAL;
        return check(limit_cpu(cgroup, limits->microcpus), "limit the CPU time of", cgroup, err);
}

int cgroup_limit_io(const struct cgroup *cgroup, dev_t device, int64_t bytes_per_s, struct error *err)
{
        char rule[128];
        int r;

        if (cgroup_is_v1(cgroup->root, CGROUP_IO)) {
                FORMAT(rule, "%u:%u %" PRId64, major(device), minor(device), bytes_per_s);
                r = set_text(cgroup, CGROUP_IO, "blkio.throttle.read_bps_device", rule);
                if (r == 0)
                        r = set_text(cgroup, CGROUP_IO, "blkio.throttle.write_bps_device", rule);
        } else {
                FORMAT(rule, "%u:%u rbps=%" PRId64 " wbps=%" PRId64, major(device), minor(device), bytes_per_s,
                       bytes_per_s);
                r = set_text(cgroup, CGROUP_IO, "io.max", rule);
        }
        if (r == -ENOENT)
                return error_set(err, ERR_UNSUPPORTED, "limits.io_bytes_per_s needs the kernel's I/O controller");
        return check(r, "limit the disk I/O of", cgroup, err);
}

int cgroup_kill(const struct cgroup *cgroup, struct error *err)
{
        AUTO_CLOSE int events_fd = cgroup_open(cgroup, CGROUP_UNIFIED, "cgroup.events", O_RDONLY);
        if (events_fd < 0)
                return check(events_fd == -ENOENT ? 0 : events_fd, "open", cgroup, err);

        int r = set(cgroup, CGROUP_UNIFIED, "cgroup.kill", 1);
        int64_t deadline = now_usec() + KILL_WAIT_S * USEC_PER_SEC;
        /* The kernel sends at most one notice in 10 ms, and a young cgroup has just had one. */
        for (int64_t wait_usec = 200; r >= 0 && read_number(events_fd, "populated") != 0;
             wait_usec = MIN(wait_usec * 3 / 2, USEC_PER_SEC / 2)) {
                struct timespec wait = { .tv_nsec = wait_usec * 1000 };
                struct pollfd change = { events_fd, POLLPRI };
                r = now_usec() < deadline ? or_errno(TEMP_FAILURE_RETRY(ppoll(&change, 1, &wait, NULL))) : -ETIMEDOUT;
        }
        return check(r, "end the processes of", cgroup, err);
}

/* The kernel may put off its notice of the event for milliseconds, so this also looks after growing waits. */
int cgroup_freeze(const struct cgroup *cgroup, struct error *err)
{
        AUTO_CLOSE int events_fd = cgroup_open(cgroup, CGROUP_UNIFIED, "cgroup.events", O_RDONLY);
        int r = events_fd < 0 ? events_fd : set(cgroup, CGROUP_UNIFIED, "cgroup.freeze", 1);
        for (long wait_usec = 50; r >= 0 && read_number(events_fd, "frozen") == 0; wait_usec *= 2) {
                struct timespec wait = { wait_usec / USEC_PER_SEC, wait_usec % USEC_PER_SEC * 1000 };
                if (wait_usec > FREEZE_WAIT_S * USEC_PER_SEC)
                        r = -ETIMEDOUT;
                else
                        ppoll(&(struct pollfd){ events_fd, POLLPRI }, 1, &wait, NULL);
        }
        return check(r, "freeze the processes of", cgroup, err);
}

void cgroup_begin_freeze(const struct cgroup *cgroup)
{
        set(cgroup, CGROUP_UNIFIED, "cgroup.freeze", 1);
}

void cgroup_thaw(const struct cgroup *cgroup)
{
        set(cgroup, CGROUP_UNIFIED, "cgroup.freeze", 0);
}

int cgroup_remove(const struct cgroup *cgroup, struct error *err)
{
        /* The v2 folder goes last: while it exists, the sandbox's ids count as taken. */
        for (int hierarchy = CGROUP_HIERARCHIES - 1; hierarchy >= 0; hierarchy--) {
                int root_fd = cgroup->root->fds[hierarchy];
                if (root_fd >= 0 && unlinkat(root_fd, cgroup->path, AT_REMOVEDIR) < 0 && errno != ENOENT)
                        return check(-errno, "remove", cgroup, err);
        }
        return 0;
}
