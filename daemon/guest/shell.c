/*
 * There is no terminal, no prompt and no marker in the output. The shell runs the loop of script.c, and the two sides
 * meet in the scratch folder: sbx-init stores a command in a file and writes a line to the FIFO `bell`; the command
 * prints to the FIFOs `out` and `err`; the shell then writes its status and folder to the FIFO `report`, and its
 * exports to the FIFO `variables`, each ended by NUL.
 */
#include "guest/shell.h"

#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <sys/wait.h>

#include "base/io.h"
#include "base/limit.h"
#include "guest/scratch.h"
#include "guest/script.h"
#include "guest/sh.h"
#include "guest/spawn.h"
#include "wire/guest.h"

enum {
        BIG_COMMAND = 32 * KIB
};

static const char *const output_kinds[] = { "out", "err" };

void shell_init(struct shell *shell)
{
        static unsigned newest_number;
        *shell = (struct shell){
                .number = ++newest_number,
                .process.never_stops = true,
                .bell_fd = -1,
                .command_fd = -1,
                .output_fds = { -1, -1 },
                .report = WATCH_NONE,
        };
        exports_init(&shell->exports, shell->number);
}

bool shell_is_running(const struct shell *shell)
{
        return shell->process.pid > 0;
}

/* Returns the command's status, as from wait(2). */
static int take_report(struct shell *shell, const char *text)
{
        exports_expect(&shell->exports);
        char *cwd;
        int code = (int)(strtol(text, &cwd, 10) & 0xff);
        if (strncmp(cwd, " /", 2) == 0 && strlen(cwd) <= PATH_MAX)
                free(TAKE_VALUE(shell->cwd, strdup(cwd + 1)));
        return W_EXITCODE(code, 0);
}

/* Returns the status that was reported, or -1 if none was. */
static int read_reports(struct shell *shell)
{
        char chunk[PATH_MAX];
        int status = -1;
        ssize_t count = read(shell->report.fd, chunk, sizeof(chunk));

        for (ssize_t done = 0; done < count;) {
                size_t size = strnlen(chunk + done, count - done);
                if (shell->incoming.size <= PATH_MAX)
                        buffer_append(&shell->incoming, chunk + done, size);
                done += (ssize_t)size + 1;
                if (done > count)
                        break;
                const char *text = buffer_text(&shell->incoming);
                if (strncmp(text, REPORT_START, strlen(REPORT_START)) == 0)
                        status = take_report(shell, text + strlen(REPORT_START));
                buffer_truncate(&shell->incoming, 0);
        }
        /* A short read has emptied the FIFO, and it never ends, since sbx-init is a writer too. */
        if (count == sizeof(chunk))
                watch_rearm(&shell->report);
        return status;
}

static void report_ready(struct watch *watch)
{
        struct shell *shell = CONTAINER_OF(watch, struct shell, report);
        int status = read_reports(shell);
        if (status >= 0)
                shell->reported(shell, status);
}

void shell_stop(struct shell *shell)
{
        if (shell_is_running(shell))
                kill(shell->process.pid, SIGKILL);
        child_forget(&shell->process);
        watch_close(&shell->report);
        close_and_reset(&shell->bell_fd);
        close_many(shell->output_fds, 2);
        exports_close(&shell->exports);
        buffer_free(&shell->incoming);
}

static void process_exited(struct child *child, int status, const struct rusage *usage)
{
        struct shell *shell = CONTAINER_OF(child, struct shell, process);
        int unread = 0;
        ioctl(shell->bell_fd, FIONREAD, &unread);
        int reported = read_reports(shell);
        shell_stop(shell);
        shell->exited(shell, reported >= 0 ? reported : status, unread == 0);
}

static int ring(struct shell *shell, const char *line)
{
        return write_all(shell->bell_fd, line, strlen(line));
}

void shell_ring(struct shell *shell)
{
        /* The bell is full only if the workload has filled it, and then the shell has been rung already. */
        ring(shell, BELL_COMMAND);
}

static int send_setup(struct shell *shell, const struct buffer *script)
{
        int r = scratch_write(shell->number, "setup", script);
        return r < 0 ? r : ring(shell, BELL_SETUP);
}

void shell_update_environment(struct shell *shell)
{
        AUTO_BUFFER struct buffer script = { 0 };
        if (shell_is_running(shell) && (!script_write_environment(&script) || send_setup(shell, &script) < 0))
                shell_stop(shell);
}

static int restore_exports(struct shell *shell, const char *cwd)
{
        AUTO_BUFFER struct buffer script = { 0 };
        script_write_restore(&script, shell->number, cwd);
        return send_setup(shell, &script);
}

/* Returns a descriptor of the loop's script. */
static int make_files(struct shell *shell, const char *cwd, bool has_bash)
{
        shell->bell_fd = scratch_make_fifo(shell->number, "bell", O_RDWR, 0600);
        if (shell->bell_fd < 0)
                return shell->bell_fd;
        int report_fd = scratch_make_fifo(shell->number, "report", O_RDWR, 0600);
        int r = report_fd < 0 ? report_fd : watch_start(&shell->report, report_fd, EPOLLIN, report_ready);
        if (r == 0)
                r = exports_open(&shell->exports);
        if (r == 0 && shell->exports.known)
                r = restore_exports(shell, cwd);

        AUTO_BUFFER struct buffer script = { 0 };
        (has_bash ? script_write_loop : sh_write_loop)(&script, shell->number);
        if (r == 0)
                r = scratch_write(shell->number, "loop", &script);
        return r < 0 ? r : scratch_open_read_only(shell->number, "loop");
}

int shell_make_outputs(struct shell *shell, struct error *err)
{
        for (int i = 0; i < 2; i++) {
                /* Open to all, so that /dev/stdout works after su. */
                if (shell->output_fds[i] < 0)
                        shell->output_fds[i] = scratch_make_fifo(shell->number, output_kinds[i], O_RDONLY, 0666);
                if (shell->output_fds[i] < 0)
                        return error_errno(err, shell->output_fds[i], "make a pipe for the shell");
        }
        return 0;
}

static const char *find_bash(void)
{
        static const char *const paths[] = { "/bin/bash", "/usr/bin/bash", "/usr/local/bin/bash", SH_PATH };
        for (size_t i = 0; i < ARRAY_SIZE(paths); i++)
                if (access(paths[i], X_OK) == 0)
                        return paths[i];
        return NULL;
}

static const char *choose_folder(const struct shell *shell)
{
        const char *const choices[] = { shell->cwd, GUEST_WORKDIR };
        struct stat status;
        for (size_t i = 0; i < ARRAY_SIZE(choices); i++)
                if (choices[i] && stat(choices[i], &status) == 0 && S_ISDIR(status.st_mode))
                        return choices[i];
        return "/";
}

void shell_adopt(struct shell *shell, const char *cwd, struct buffer *exports)
{
        free(TAKE_VALUE(shell->cwd, strdup(cwd)));
        if (exports_adopt(&shell->exports, exports) < 0 ||
            (shell_is_running(shell) && restore_exports(shell, choose_folder(shell)) < 0))
                shell_stop(shell);
}

int shell_start(struct shell *shell, struct error *err)
{
        const char *bash = find_bash();
        if (!bash)
                return error_set(err, ERR_UNSUPPORTED,
                                 "the sandbox has no /bin/bash or /bin/sh; use exec, or another image");

        /* The script comes on stdin, not by -c, so that `ps` shows a plain bash and `pkill -f` finds nothing in it. */
        const char *cwd = choose_folder(shell);
        AUTO_CLOSE int script_fd = make_files(shell, cwd, strcmp(bash, SH_PATH) != 0);
        pid_t pid = script_fd < 0 ? error_errno(err, script_fd, "make the shell's files")
                                  : spawn_shell(bash, cwd, script_fd, err);
        if (pid < 0) {
                shell_stop(shell);
                return pid;
        }
        child_watch(&shell->process, pid, process_exited);
        return shell_make_outputs(shell, err);
}

int shell_store_command(struct shell *shell, int last_code, const char *text, size_t size, struct error *err)
{
        if (shell->command_fd < 0)
                shell->command_fd = scratch_make_file(shell->number, "command");
        if (shell->command_fd < 0)
                return error_errno(err, shell->command_fd, "store the command");

        char line[16];
        FORMAT(line, "%d\n", last_code);
        struct iovec parts[] = { { line, strlen(line) }, { (char *)text, size } };
        size_t total = parts[0].iov_len + size;
        size_t before = TAKE_VALUE(shell->command_size, total);
        if (pwritev(shell->command_fd, parts, 2, 0) != (ssize_t)total ||
            (total < before && ftruncate(shell->command_fd, (off_t)total) < 0)) {
                shell->command_size = SIZE_MAX;
                shell_drop_command(shell);
                return error_set(err, ERR_LIMIT_EXCEEDED, "the sandbox has no room for a command of %zu bytes", size);
        }
        return 0;
}

void shell_drop_command(struct shell *shell)
{
        if (shell->command_size > BIG_COMMAND && ftruncate(shell->command_fd, 0) == 0)
                shell->command_size = 0;
}

void shell_release(struct shell *shell)
{
        static const char *const kinds[] = { "bell",  "report",    "out",     "err",    "loop",
                                             "setup", "variables", "exports", "command" };
        shell_stop(shell);
        exports_forget(&shell->exports);
        close_and_reset(&shell->command_fd);
        free(shell->cwd);
        for (size_t i = 0; i < ARRAY_SIZE(kinds); i++)
                scratch_remove(shell->number, kinds[i]);
}
