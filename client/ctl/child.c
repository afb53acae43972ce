#include "ctl/child.h"

#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "base/io.h"
#include "base/limit.h"
#include "ctl/command.h"
#include "ctl/output.h"

const char *temporary_folder(void)
{
        const char *folder = getenv("TMPDIR");
        return folder && folder[0] == '/' ? folder : "/var/tmp";
}

pid_t child_start(char *const *argv, int stdout_fd, int stderr_fd)
{
        pid_t parent = getpid();
        sigset_t none;

        fflush(stdout);
        pid_t pid = fork();
        if (pid != 0)
                return or_errno(pid);

        sigemptyset(&none);
        sigprocmask(SIG_SETMASK, &none, NULL);
        if (prctl(PR_SET_PDEATHSIG, SIGTERM) == 0 && getppid() == parent && dup2(stdout_fd, STDOUT_FILENO) >= 0 &&
            dup2(stderr_fd, STDERR_FILENO) >= 0)
                execvp(argv[0], argv);
        say("cannot run %s: %s", argv[0], strerror(errno));
        _exit(EXIT_NO_SUCH_PROGRAM);
}

/* Returns the child's wait status, and sets `interrupt` if one came meanwhile. */
static int wait_passing_signals(pid_t pid, const sigset_t *signals, int *interrupt)
{
        int status = 0;

        while (waitpid(pid, &status, WNOHANG) == 0) {
                siginfo_t info;
                int number = sigwaitinfo(signals, &info);
                if (number < 0 || number == SIGCHLD)
                        continue;
                *interrupt = number;
                /* The terminal sends its own signals to the child as well. */
                if (info.si_code != SI_KERNEL)
                        kill(pid, number);
        }
        return status;
}

int child_run(char *const *argv, int stdout_fd, int stderr_fd, struct error *err)
{
        sigset_t signals;
        sigset_t saved;
        int interrupt = 0;

        sigemptyset(&signals);
        sigaddset(&signals, SIGCHLD);
        sigaddset(&signals, SIGINT);
        sigaddset(&signals, SIGTERM);
        sigprocmask(SIG_BLOCK, &signals, &saved);
        pid_t pid = child_start(argv, stdout_fd, stderr_fd);
        int status = pid < 0 ? 0 : wait_passing_signals(pid, &signals, &interrupt);
        sigprocmask(SIG_SETMASK, &saved, NULL);

        if (interrupt)
                raise(interrupt);
        if (pid < 0)
                return error_errno(err, pid, "start %s", argv[0]);
        return WIFEXITED(status) ? WEXITSTATUS(status) : EXIT_SIGNAL_BASE + WTERMSIG(status);
}

int child_run_as_json(char *const *argv, struct error *err)
{
        AUTO_CLOSE int log_fd = memfd_create("faults", MFD_CLOEXEC);
        AUTO_BUFFER struct buffer log = { 0 };

        if (log_fd < 0)
                return error_errno(err, errno, "collect the checker's messages");
        int status = child_run(argv, log_fd, log_fd, err);
        if (status < 0)
                return status;
        int r = lseek(log_fd, 0, SEEK_SET) < 0 ? -errno : read_to_end(log_fd, LIMIT_OUTPUT_BYTES, &log);
        if (r < 0)
                return error_errno(err, r, "read the checker's messages");

        AUTO_JSON cJSON *report = cJSON_CreateObject();
        cJSON_AddBoolToObject(report, "ok", status == 0);
        cJSON *messages = cJSON_AddArrayToObject(report, "messages");
        for (char *rest = log.data; rest && *rest;)
                cJSON_AddItemToArray(messages, cJSON_CreateString(strsep(&rest, "\n")));
        print_json(report);
        return status;
}
