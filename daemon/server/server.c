#include "server/server.h"

#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <systemd/sd-daemon.h>

#include "base/install.h"
#include "base/io.h"
#include "base/log.h"
#include "sandbox/ids.h"
#include "server/connection.h"
#include "server/delegate.h"
#include "server/images.h"
#include "server/pool.h"
#include "server/record.h"
#include "server/review.h"
#include "server/snapshot_records.h"
#include "server/stall.h"
#include "server/state.h"

enum {
        JANITORS = 4,
        UNPACKERS = 8,
        PACKERS = 8,
        COPIERS = 4
};

int server_load_policy(struct policy *policy, const char *added, struct error *err)
{
        char shipped[PATH_MAX];
        return install_path(shipped, INSTALL_DATA "/policy", err) < 0 ? -ENOENT
                                                                      : policy_load(policy, shipped, added, err);
}

static void reload_policy(struct server *server)
{
        struct policy policy;
        struct error err;

        if (server_load_policy(&policy, server->config.policy_dir, &err) < 0) {
                server->metrics.failed_reloads++;
                log_error("the old policy stays in force: %s", err.message);
                return;
        }
        pools_drop(server);
        policy_free(&server->policy);
        server->policy = policy;
        server->mirrors.is_fresh = false;
        server->metrics.reloads++;
        audit_note(server, "reload", NULL, NULL);
        log_info("reloaded the policy");
}

static void begin_stop(struct server *server)
{
        struct error reason;
        error_format(&reason, ERR_UNAVAILABLE, "the daemon is stopping");

        sd_notify(0, "STOPPING=1");
        server->stopping = true;
        listener_close(&server->listener);
        pools_drop(server);
        while (!LIST_EMPTY(&server->connections))
                connection_close(LIST_FIRST(&server->connections), &reason);
        reviews_drop(server, NULL, &reason);
}

static void on_signal(struct watch *watch, uint32_t events)
{
        struct server *server = CONTAINER_OF(watch, struct server, signals);
        struct signalfd_siginfo info;

        if (read(watch->fd, &info, sizeof(info)) != sizeof(info) || server->stopping)
                return;
        if (info.ssi_signo == SIGHUP)
                reload_policy(server);
        else
                begin_stop(server);
}

static int check_privileges(struct server *server, struct error *err)
{
        return geteuid() == 0 ? 0 : error_set(err, ERR_DENIED, "sbxd makes mounts and cgroups, and must run as root");
}

static int load_policy(struct server *server, struct error *err)
{
        return server_load_policy(&server->policy, server->config.policy_dir, err);
}

/* The helpers inherit the blocked signals: when a whole process group is told to stop, they still do the teardowns. */
static int open_loop(struct server *server, struct error *err)
{
        struct rlimit files;
        if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
                files.rlim_cur = MIN(files.rlim_max, LIMIT_DAEMON_FILES);
                setrlimit(RLIMIT_NOFILE, &files);
        }
        if (loop_open(server->config.loop, err) < 0)
                return -EINVAL;

        sigset_t handled;
        sigemptyset(&handled);
        sigaddset(&handled, SIGHUP);
        sigaddset(&handled, SIGINT);
        sigaddset(&handled, SIGTERM);
        sigprocmask(SIG_BLOCK, &handled, NULL);
        signal(SIGPIPE, SIG_IGN);
        sigaction(SIGCHLD, &(struct sigaction){ .sa_handler = SIG_DFL, .sa_flags = SA_NOCLDWAIT }, NULL);

        server->signals = (struct watch){ signalfd(-1, &handled, SFD_CLOEXEC | SFD_NONBLOCK), on_signal };
        int r = server->signals.fd < 0 ? -errno : loop_watch(&server->signals, POLLIN);
        return r < 0 ? error_errno(err, r, "watch for signals") : 0;
}

static int open_listener(struct server *server, struct error *err)
{
        return listener_open(&server->listener, &server->config, err);
}

static int open_store(struct server *server, struct error *err)
{
        return store_open(&server->store, server->state_path, server->config.images, err);
}

static int open_cgroups(struct server *server, struct error *err)
{
        const struct quota *ceiling = &server->config.ceiling;
        if (cgroup_root_prepare(&server->cgroups, server->state_fd, server->config.cgroup, delegate_from_systemd, err) <
            0)
                return -EINVAL;
        ids_release_stale();
        struct cgroup all = cgroup_of(&server->cgroups, 0, NULL);
        return cgroup_create_parent(&all, ceiling->memory_bytes, ceiling->pids, err);
}

static int open_namespaces(struct server *server, struct error *err)
{
        char init[PATH_MAX];
        if (install_path(init, INSTALL_HELPERS "/sbx-init", err) < 0)
                return -ENOENT;
        return namespaces_create(&server->namespaces, init, err);
}

static int start_crew(struct server *server, struct crew *crew, const char *role, const char *program, size_t size,
                      struct error *err)
{
        crew->role = role;
        crew->size = size;
        crew->state_path = server->state_path;
        crew->shared_fds[JOB_FD_WORKSHOP] = server->namespaces.workshop_fd;
        crew->shared_fds[JOB_FD_SKELETON] = server->namespaces.skeleton_fd;
        crew->shared_fds[JOB_FD_LOCK] = server->helpers_lock_fd;
        return install_path(crew->program, program, err) < 0 ? -ENOENT : crew_start(crew, err);
}

static int start_crews(struct server *server, struct error *err)
{
        cpu_set_t cpus;
        int builders = sched_getaffinity(0, sizeof(cpus), &cpus) == 0 ? CPU_COUNT(&cpus) : 2;
        builders = MIN(builders + 1, CREW_MAX); /* a build waits for the kernel now and then */

        /* Or each copy of a builder would look up the same library functions again. */
        setenv("LD_BIND_NOW", "1", true);
        server->root = user_get(&server->users, &server->config, 0);
        if (!server->root)
                return error_errno(err, ENOMEM, "start");
        server->unpackers.one_job_each = server->linkers.one_job_each = server->copiers.one_job_each = true;
        if (start_crew(server, &server->linkers, "linker", INSTALL_HELPERS "/sbx-nat", 1, err) < 0)
                return -EINVAL;
        if (start_crew(server, &server->builders, "builder", INSTALL_HELPERS "/sbx-helper", builders, err) < 0 ||
            start_crew(server, &server->janitors, "janitor", INSTALL_HELPERS "/sbx-helper", JANITORS, err) < 0 ||
            start_crew(server, &server->copiers, "copier", INSTALL_HELPERS "/sbx-copy", COPIERS, err) < 0)
                return -EINVAL;
        server->packers.one_job_each = true;
        server->packers.one_for_each_member = server->unpackers.one_for_each_member = true;
        if (start_crew(server, &server->packers, "packer", INSTALL_HELPERS "/sbx-pack", PACKERS, err) < 0)
                return -EINVAL;
        return start_crew(server, &server->unpackers, "unpacker", INSTALL_HELPERS "/sbx-unpack", UNPACKERS, err);
}

static int announce(struct server *server, struct error *err)
{
        log_info("serving on %s", server->config.socket);
        sd_notify(0, "READY=1");
        if (server->config.ready_fd < 0)
                return 0;
        int r = write_all(server->config.ready_fd, "\n", 1);
        close_and_reset(&server->config.ready_fd);
        return r < 0 ? error_errno(err, r, "write to --ready-fd") : 0;
}

int server_open(struct server *server, struct error *err)
{
        static int (*const steps[])(struct server *, struct error *) = {
                check_privileges, load_policy,
                open_loop,        state_open,
                audit_open,       open_store,
                open_cgroups,     open_namespaces,
                start_crews,      egress_open,
                mirrors_open,     open_listener,
                records_recover,  snapshot_records_recover,
                images_recover,   stall_open,
                announce,
        };

        server->state_fd = server->sandboxes_fd = server->helpers_lock_fd = -1;
        server->signals.fd = server->listener.watch.fd = -1;
        TAILQ_INIT(&server->sandboxes);
        TAILQ_INIT(&server->pools);
        TAILQ_INIT(&server->approvals);
        TAILQ_INIT(&server->snapshots);
        for (size_t i = 0; i < ARRAY_SIZE(steps); i++)
                if (steps[i](server, err) < 0)
                        return -EINVAL;
        return 0;
}

static bool is_done(const struct server *server)
{
        return server->stopping && crew_is_idle(&server->builders) && crew_is_idle(&server->janitors) &&
               crew_is_idle(&server->unpackers) && crew_is_idle(&server->packers) && crew_is_idle(&server->linkers) &&
               crew_is_idle(&server->copiers);
}

int server_run(struct server *server, struct error *err)
{
        int r = 0;
        while (r == 0 && !is_done(server))
                r = loop_turn();
        return r < 0 ? error_errno(err, r, "wait for events") : 0;
}

void server_close(struct server *server)
{
        listener_close(&server->listener);
        while (!TAILQ_EMPTY(&server->sandboxes))
                sandbox_abandon(TAILQ_FIRST(&server->sandboxes));
        snapshots_close(server);
        images_close(server);
        timer_stop(&server->collection);
        timer_stop(&server->disk_watch);
        crew_stop(&server->copiers);
        egress_close(&server->egress);
        mirrors_close(&server->mirrors);
        audit_close(server);
        crew_stop(&server->builders);
        crew_stop(&server->janitors);
        crew_stop(&server->unpackers);
        crew_stop(&server->packers);
        crew_stop(&server->linkers);
        loop_close();
        while (wait(NULL) > 0)
                continue;

        if (server->sandboxes_fd >= 0) {
                cgroup_root_remove(server->state_fd);
                ids_release_stale();
        }
        if (server->store.path[0])
                store_close(&server->store);
        policy_free(&server->policy);
        users_free(&server->users);
}
