/* The sandbox's first process, from clone3 to the exec of sbx-init. */
#include <fcntl.h>
#include <linux/sched.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/pidfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "base/fdpass.h"
#include "base/io.h"
#include "sandbox/build.h"
#include "sandbox/ids.h"
#include "sandbox/mount.h"
#include "sandbox/namespaces.h"
#include "wire/guest.h"
#include "wire/job.h"

#define NAMESPACES \
        (CLONE_NEWUSER | CLONE_NEWPID | CLONE_NEWNS | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS | CLONE_NEWCGROUP)

static const char *const environment[] = {
        "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
        "HOME=/root",
        "USER=root",
        "LANG=C.UTF-8",
        "TERM=dumb",
        "PAGER=cat",
        "GIT_PAGER=cat",
        "DEBIAN_FRONTEND=noninteractive",
        NULL,
};

/* Joining by `tasks` moves only this thread, which spares a global lock. The namespace is then rooted anew. */
static int join_v1_cgroups(struct build *build, struct error *err)
{
        bool moved = false;
        for (size_t i = 0; i < ARRAY_SIZE(build->tasks_fds); i++) {
                if (build->tasks_fds[i] < 0)
                        continue;
                if (write(build->tasks_fds[i], "0", 1) < 0)
                        return -errno;
                moved = true;
        }
        return moved ? or_errno(unshare(CLONE_NEWCGROUP)) : 0;
}

static int name_host(struct build *build, struct error *err)
{
        if (sethostname(GUEST_HOSTNAME, strlen(GUEST_HOSTNAME)) < 0)
                return -errno;
        return or_errno(setdomainname("", 0));
}

int spawn_deliver(struct build *build, struct error *err)
{
        int fds[DELIVERIES];
        size_t count = 0;
        uint32_t present = 0;

        for (size_t i = 0; i < DELIVERIES; i++) {
                if (build->deliveries[i] < 0)
                        continue;
                fds[count++] = build->deliveries[i];
                present |= 1U << i;
        }
        /* A child that has failed has told sbxd why. */
        ssize_t sent = fdpass_send(build->link_fd, &present, sizeof(present), fds, count);
        return sent < 0 && sent != -EPIPE ? (int)sent : 0;
}

static int take_deliveries(struct build *build, struct error *err)
{
        int fds[FDPASS_MAX];
        size_t count;
        uint32_t present;

        /* A builder that has failed tells sbxd why. */
        ssize_t received = fdpass_receive(build->link_fd, &present, sizeof(present), fds, &count);
        if (received == 0)
                _exit(EXIT_FAILURE);
        if (received < 0)
                return (int)received;
        for (size_t i = 0, next = 0; i < DELIVERIES && next < count; i++)
                if (present & (1U << i))
                        build->deliveries[i] = fds[next++];
        return 0;
}

static int reset_process(struct build *build, struct error *err)
{
        static const struct sigaction zeroed; /* SIG_DFL, in the kernel's layout too */
        sigset_t none;

        /* Not by sigaction(3), which refuses the two signals that glibc reserves and that posix_spawn leaves ignored.
         */
        for (int number = 1; number < NSIG; number++)
                syscall(SYS_rt_sigaction, number, &zeroed, NULL, sizeof(uint64_t));
        sigemptyset(&none);
        umask(022);
        return sigprocmask(SIG_SETMASK, &none, NULL) < 0 || setsid() < 0 ? -errno : 0;
}

/* Puts fds[N] at N, whatever is there now, and marks all other descriptors close-on-exec. */
static int arrange_descriptors(int *fds, int count)
{
        if (close_range(0, ~0U, CLOSE_RANGE_CLOEXEC) < 0)
                return -errno;
        for (int i = 0; i < count; i++)
                if (fds[i] >= 0 && (fds[i] = fcntl(fds[i], F_DUPFD_CLOEXEC, count)) < 0)
                        return -errno;
        for (int i = 0; i < count; i++)
                if (fds[i] >= 0 && dup2(fds[i], i) < 0)
                        return -errno;
        return 0;
}

static int enter_root(struct build *build, struct error *err)
{
        AUTO_CLOSE int init_fd = open(SKELETON_INIT, O_PATH | O_CLOEXEC);
        build->init_fd = init_fd < 0 ? -1 : fcntl(init_fd, F_DUPFD_CLOEXEC, GUEST_FD_UPPER + 1);
        return build->init_fd < 0 ? -errno : mount_pivot(build->deliveries[DELIVERY_ROOT]);
}

static int start_init(struct build *build, struct error *err)
{
        const char *arguments[] = { "sbx-init", NULL, NULL, NULL };
        size_t count = 1;
        if (build->spec->record)
                arguments[count++] = GUEST_NAMED;
        if (build->spec->idle)
                arguments[count++] = GUEST_IDLE;

        int null_fd = open("/dev/null", O_RDWR | O_CLOEXEC);
        if (null_fd < 0)
                return -errno;

        int fds[] = {
                [STDIN_FILENO] = null_fd,
                [STDOUT_FILENO] = null_fd,
                [STDERR_FILENO] = null_fd,
                [GUEST_FD_CONTROL] = build->control_fd,
                [GUEST_FD_SCRATCH] = build->scratch_fd,
                [GUEST_FD_OOM_SCORE] = build->deliveries[DELIVERY_OOM_SCORE],
                [GUEST_FD_LISTENER] = build->deliveries[DELIVERY_LISTENER],
                [GUEST_FD_UPPER] = build->deliveries[DELIVERY_UPPER],
        };
        int r = arrange_descriptors(fds, ARRAY_SIZE(fds));
        build->control_fd = fds[GUEST_FD_CONTROL];
        if (r < 0)
                return r;
        return or_errno(syscall(SYS_execveat, build->init_fd, "", arguments, environment, AT_EMPTY_PATH));
}

/* Order matters: each step needs privileges that later ones give up. */
static const struct build_step child_steps[] = {
        { "join the sandbox's cgroups", join_v1_cgroups },
        { "set the host name", name_host },
        { "raise the loopback interface", network_raise_loopback },
        { "reset signals and the session", reset_process },
        { "receive the sandbox's mounts", take_deliveries },
        { "become the sandbox's root", privileges_become_root },
        { "attach the sandbox's root", enter_attach_root },
        { "mount /dev", enter_mount_dev },
        { "mount /proc", enter_mount_proc },
        { "mount /sys", enter_mount_sys },
        { "enter the sandbox's root", enter_root },
        { "set resource limits", privileges_limit_resources },
        { "load the seccomp filter", privileges_load_filter },
        { "drop capabilities", privileges_drop_capabilities },
        { "start sbx-init", start_init },
};

static _Noreturn void run_child(struct build *build)
{
        struct buffer report = { 0 };
        struct error err;

        build_run_steps(build, child_steps, ARRAY_SIZE(child_steps), &err);
        frame_write_error(&report, 0, &err);
        write_all(build->control_fd, report.data, report.size);
        _exit(EXIT_FAILURE);
}

/* Returns 0 in the child, and in the parent the child's /proc folder, which is never descriptor 0. */
static int clone_process(uint64_t flags, int cgroup_fd)
{
        AUTO_CLOSE int pid_fd = -1;
        struct clone_args arguments = {
                .flags = flags | CLONE_PIDFD,
                .pidfd = (uintptr_t)&pid_fd,
                .exit_signal = SIGCHLD,
                .cgroup = cgroup_fd,
        };
        int pid = or_errno(syscall(SYS_clone3, &arguments, sizeof(arguments)));
        if (pid <= 0)
                return pid;

        /* The folder is the child's only if the child is still there after it was opened. */
        char path[32];
        FORMAT(path, "/proc/%d", pid);
        AUTO_CLOSE int fd = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
        return fd < 0 || pidfd_send_signal(pid_fd, 0, NULL, 0) < 0 ? -errno : TAKE_FD(fd);
}

/*
 * The kernel charges inotify instances, queued signals and the like to whoever made the user namespace. Made as the
 * sandbox's own root, it cannot use up what the host's root and other sandboxes need.
 */
static int clone_from_skeleton(const struct build *build, int cgroup_fd)
{
        int r = namespace_enter(JOB_FD_SKELETON);
        if (r == 0)
                r = or_errno(seteuid(build->first_id));
        if (r == 0) {
                r = clone_process(NAMESPACES | CLONE_INTO_CGROUP, cgroup_fd);
                if (r == 0)
                        return 0;
        }
        if (seteuid(0) < 0 || namespace_enter(JOB_FD_WORKSHOP) < 0)
                abort();
        return r;
}

static int open_v1_tasks(struct build *build)
{
        enum hierarchy last = build->spec->limits.io_bytes_per_s > 0 ? CGROUP_IO : CGROUP_CPU;
        for (enum hierarchy controller = CGROUP_MEMORY; controller <= last; controller++) {
                if (!cgroup_is_v1(build->cgroup.root, controller))
                        continue;
                build->tasks_fds[controller] = cgroup_open(&build->cgroup, controller, "tasks", O_WRONLY);
                if (build->tasks_fds[controller] < 0)
                        return build->tasks_fds[controller];
        }
        return 0;
}

/* sbxd may be shielded from the OOM killer; a sandbox must not inherit that. */
static int open_oom_score(int process_fd)
{
        AUTO_CLOSE int fd = openat(process_fd, "oom_score_adj", O_RDWR | O_CLOEXEC);
        return fd < 0 || (write(fd, "0", 1) < 0 && errno != EACCES) ? -errno : TAKE_FD(fd);
}

int spawn_child(struct build *build, struct error *err)
{
        int link[2];
        AUTO_CLOSE int cgroup_fd = cgroup_open(&build->cgroup, CGROUP_UNIFIED, ".", O_RDONLY | O_DIRECTORY);
        int r = MIN(cgroup_fd, open_v1_tasks(build));
        if (r < 0 || socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, link) < 0)
                return r < 0 ? r : -errno;

        AUTO_CLOSE int process_fd = clone_from_skeleton(build, cgroup_fd);
        bool is_child = process_fd == 0;
        build->link_fd = link[is_child];
        close(link[!is_child]);
        if (is_child)
                run_child(build);
        if (process_fd == -ENOSPC)
                return error_set(err, ERR_UNAVAILABLE, "the host permits no more namespaces; see sysctl user.max_*");
        if (process_fd < 0)
                return process_fd;

        build->userns_fd = ids_map(process_fd, 0, 0, build->first_id, IDS_PER_SANDBOX);
        build->deliveries[DELIVERY_OOM_SCORE] = open_oom_score(process_fd);
        return MIN(MIN(build->userns_fd, build->deliveries[DELIVERY_OOM_SCORE]), 0);
}

int spawn_owner_namespace(const struct build *build, uid_t uid, gid_t gid)
{
        int ends[2];
        if (pipe2(ends, O_CLOEXEC) < 0)
                return -errno;
        AUTO_CLOSE int wait_fd = ends[0];
        AUTO_CLOSE int release_fd = ends[1];

        AUTO_CLOSE int process_fd = clone_process(CLONE_NEWUSER, 0);
        if (process_fd == 0) {
                close(release_fd);
                _exit(read_exactly(wait_fd, &(char){ 0 }, 1) == 0);
        }
        return process_fd < 0 ? process_fd : ids_map(process_fd, uid, gid, build->first_id, 1);
}
