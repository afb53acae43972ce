/*
 * Only the sandbox's first child borrows sbx-init's memory, as after vfork: the workload could stop any later one
 * before its exec, and sbx-init with it. A child stays non-dumpable until it execs or changes user, so it closes
 * sbx-init's descriptors before either.
 */
#include "guest/spawn.h"

#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/resource.h>

#include "base/io.h"
#include "base/limit.h"
#include "wire/guest.h"

struct shell_launch {
        const char *path;
        const char *cwd;
        int script_fd;
        const char **environment;
};

static bool has_spawned;
static struct rlimit workload_files;
static char own_oom_score[16] = "0";

void spawn_init(void)
{
        getrlimit(RLIMIT_NOFILE, &workload_files);
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){ workload_files.rlim_max, workload_files.rlim_max });

        ssize_t size = pread(GUEST_FD_OOM_SCORE, own_oom_score, sizeof(own_oom_score) - 1, 0);
        if (size > 0)
                own_oom_score[size] = '\0';
}

static bool set_own_oom_score(const char *score)
{
        return write(GUEST_FD_OOM_SCORE, score, strlen(score)) > 0;
}

/* Takes what fork(2) has just returned. */
static pid_t note_spawn(pid_t pid, struct error *err)
{
        has_spawned = true;
        if (pid >= 0 || errno != EAGAIN)
                return pid < 0 ? error_errno(err, errno, "start a process") : pid;
        error_format(err, ERR_LIMIT_EXCEEDED, "the sandbox is at its process limit; stop some of its jobs");
        err->retry = true;
        return -EAGAIN;
}

static void keep_only(const int fds[3])
{
        for (int fd = 0; fd < 3; fd++)
                if (fds[fd] >= 0 && dup2(fds[fd], fd) < 0)
                        _exit(126);
        if (close_range(3, ~0U, 0) < 0)
                _exit(126);
}

pid_t spawn_worker(const int fds[3], struct error *err)
{
        pid_t pid = note_spawn(fork(), err);
        if (pid == 0)
                keep_only(fds);
        return pid;
}

static void become_workload(void)
{
        sigset_t none;
        sigemptyset(&none);
        setsid();
        setrlimit(RLIMIT_NOFILE, &workload_files);
        signal(SIGPIPE, SIG_DFL); /* the only action that sbx-init has changed */
        sigprocmask(SIG_SETMASK, &none, NULL);
}

pid_t spawn_workload(const int fds[3], struct error *err)
{
        set_own_oom_score("1000");
        pid_t pid = spawn_worker(fds, err);
        if (pid == 0)
                become_workload();
        else
                set_own_oom_score(own_oom_score);
        return pid;
}

/* It may share sbx-init's memory, so it makes only system calls. */
static int become_shell(void *context)
{
        const struct shell_launch *launch = context;
        keep_only((int[]){ launch->script_fd, -1, -1 });
        become_workload();
        if (chdir(launch->cwd) < 0 && chdir("/") < 0)
                _exit(126);
        execle(launch->path, launch->path, NULL, launch->environment);
        _exit(126);
}

/* sbx-init's own, with `folder` in place of any PWD, and `shell` unless it has a SHELL. */
static const char **shell_environment(const char *folder, const char *shell)
{
        size_t count = 0;
        while (environ[count])
                count++;
        const char **variables = calloc(count + 3, sizeof(*variables));
        if (!variables)
                return NULL;

        const char **next = variables;
        for (size_t i = 0; i < count; i++)
                if (strncmp(environ[i], "PWD=", strlen("PWD=")) != 0)
                        *next++ = environ[i];
        *next++ = folder;
        *next = getenv("SHELL") ? NULL : shell;
        return variables;
}

pid_t spawn_shell(const char *path, const char *cwd, int script_fd, struct error *err)
{
        static _Alignas(16) char stack[32 * KIB];
        AUTO_BUFFER struct buffer folder = { 0 };
        char shell[64];

        /* With these two, bash searches neither the user database nor PATH. */
        buffer_printf(&folder, "PWD=%s", cwd);
        FORMAT(shell, "SHELL=%s", path);
        AUTO_FREE const char **environment = folder.failed ? NULL : shell_environment(folder.data, shell);
        if (!environment)
                return error_errno(err, ENOMEM, "start the shell");

        struct shell_launch launch = { path, cwd, script_fd, environment };
        int flags = has_spawned ? 0 : CLONE_VM | CLONE_VFORK;
        set_own_oom_score("1000");
        pid_t pid = note_spawn(clone(become_shell, stack + sizeof(stack), flags | SIGCHLD, &launch), err);
        set_own_oom_score(own_oom_score);
        return pid;
}
