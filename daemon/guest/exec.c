#include "guest/exec.h"

#include <fcntl.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/wait.h>
#include <termios.h>

#include "base/clock.h"
#include "base/io.h"
#include "guest/command.h"
#include "guest/image.h"
#include "guest/path.h"
#include "guest/spawn.h"
#include "guest/user.h"

enum {
        EXIT_CANNOT_RUN = 126,
        EXIT_NOT_FOUND = 127,
        STREAM_PIPE_SIZE = 256 * KIB,
};

struct exec_call {
        struct command command;
        struct child process;
        struct relay input;
        bool terminal;
        int64_t started;
        int64_t duration;
        struct rusage usage;
};

/* What the child needs, all found before the fork so that a mistake is an error and not an exit code. */
struct launch {
        struct fields request;
        bool has_user;
        struct user user;
        char cwd[PATH_MAX];
        int own_fds[3];
        int child_fds[3];
};

bool exec_apply_environment(struct fields request, const char *field)
{
        bool found = false;
        struct field variable;
        FIELDS_FOREACH(variable, request, field, FIELD_BYTES) {
                const char *equals = strchr(variable.data, '=');
                AUTO_FREE char *name = equals ? strndup(variable.data, equals - variable.data) : NULL;
                found |= name && setenv(name, equals + 1, 1) == 0;
        }
        return found;
}

static _Noreturn void fail_in_child(int exit_code, const char *what, const char *name, int code)
{
        dprintf(STDERR_FILENO, "sbx: cannot %s '%.*s': %s\n", what, PATH_MAX, name, strerror(code));
        _exit(exit_code);
}

static _Noreturn void run_child(const struct exec_call *call, const struct launch *launch)
{
        family_join(&call->command.family, 0);
        if (call->terminal) {
                ioctl(STDIN_FILENO, TIOCSCTTY, 0);
                setenv("TERM", "xterm-256color", 1);
        }
        int r = launch->has_user ? user_become(&launch->user) : 0;
        if (r < 0)
                fail_in_child(EXIT_CANNOT_RUN, "become", fields_text(launch->request, "user", image_user()), -r);
        if (chdir(launch->cwd) < 0)
                fail_in_child(EXIT_CANNOT_RUN, "enter", launch->cwd, errno);
        setenv("PWD", launch->cwd, 1);
        exec_apply_environment(launch->request, "env");

        struct buffer list = { 0 };
        struct field argument;
        FIELDS_FOREACH(argument, launch->request, "argv", FIELD_BYTES)
                buffer_append(&list, (const void *)&argument.data, sizeof(argument.data));
        buffer_append(&list, (const void *)&(char *){ NULL }, sizeof(char *));
        const char *program = fields_text(launch->request, "argv", "");
        if (!list.failed)
                execvp(program, (char **)list.data);
        fail_in_child(errno == ENOENT || errno == ENOTDIR ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN, "run", program, errno);
}

static int find_user_and_folder(struct launch *launch, struct error *err)
{
        const char *user = fields_text(launch->request, "user", NULL);
        if (!user && !fields_number(launch->request, "as_root", false))
                user = image_user();
        const char *cwd = fields_text(launch->request, "cwd", NULL) ?: image_folder();
        launch->has_user = user != NULL;
        int r = user ? user_find(&launch->user, user, err) : 0;
        if (user == image_user() && image_sets_home())
                FORMAT(launch->user.home, "%s", getenv("HOME"));
        if (r == 0)
                r = path_make_absolute(launch->cwd, cwd, err);
        if (r < 0)
                return r;

        struct stat status;
        r = stat(launch->cwd, &status) < 0 ? -errno : S_ISDIR(status.st_mode) ? 0 : -ENOTDIR;
        return r < 0 ? error_errno(err, r, "use '%s' as the working folder", launch->cwd) : 0;
}

static int make_pipe(struct launch *launch, int number, bool streamed)
{
        int ends[2];
        if (pipe2(ends, O_CLOEXEC) < 0)
                return -errno;
        launch->own_fds[number] = ends[number == STDIN_FILENO];
        launch->child_fds[number] = ends[number != STDIN_FILENO];
        if (streamed)
                fcntl(ends[0], F_SETPIPE_SZ, STREAM_PIPE_SIZE);
        /* Open to all, so that /dev/stdout works for any user. */
        return fchmod(ends[0], 0666) < 0 ? -errno : set_nonblocking(launch->own_fds[number], true);
}

static int make_pipes(struct launch *launch, const struct exec_call *call, bool has_input)
{
        int r = has_input ? make_pipe(launch, STDIN_FILENO, true) : 0;
        for (int i = 0; i < 2 && r == 0; i++)
                r = make_pipe(launch, STDOUT_FILENO + i, call->command.channels[i] >= 0);
        return r;
}

static int set_window(int fd, struct fields size)
{
        struct winsize window = { fields_number(size, "rows", 24), fields_number(size, "columns", 80) };
        return or_errno(ioctl(fd, TIOCSWINSZ, &window));
}

static int make_terminal(struct launch *launch, struct fields size)
{
        int master = launch->own_fds[STDOUT_FILENO] = open("/dev/ptmx", O_RDWR | O_NOCTTY | O_NONBLOCK | O_CLOEXEC);
        if (master < 0 || unlockpt(master) < 0)
                return -errno;
        launch->own_fds[STDIN_FILENO] = fcntl(master, F_DUPFD_CLOEXEC, 0);
        for (int i = 0; i < 3; i++) {
                launch->child_fds[i] = ioctl(master, TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC);
                if (launch->child_fds[i] < 0)
                        return -errno;
        }
        if (launch->has_user && fchown(launch->child_fds[0], launch->user.uid, -1) < 0)
                return -errno;
        return set_window(master, size);
}

static void resize_call(struct call *base, struct fields request)
{
        const struct exec_call *call = CONTAINER_OF(base, struct exec_call, command.call);
        if (call->terminal)
                set_window(call->command.outputs[0].from.fd, request);
}

static void input_moved(struct relay *relay)
{
        const struct exec_call *call = relay->owner;
        if (!relay->at_end)
                return;
        /* A terminal cannot be half closed, so Ctrl-D is typed: twice, since the first may only end a line. */
        struct termios settings;
        if (call->terminal && tcgetattr(relay->to.fd, &settings) == 0)
                write_all(relay->to.fd, (cc_t[]){ settings.c_cc[VEOF], settings.c_cc[VEOF] }, 2);
        relay_close(relay);
}

static void free_call(struct exec_call *call)
{
        child_forget(&call->process);
        relay_close(&call->input);
        command_release(&call->command);
        free(call);
}

static int64_t to_usec(struct timeval time)
{
        return time.tv_sec * USEC_PER_SEC + time.tv_usec;
}

static void finish_call(struct command *command)
{
        struct exec_call *call = CONTAINER_OF(command, struct exec_call, command);
        int64_t job = command_leave_job(command, NULL);
        relay_close(&call->input);

        struct buffer *result = command_begin_result(command);
        if (WIFSIGNALED(command->status))
                frame_put_number(result, "signal", WTERMSIG(command->status));
        if (job > 0)
                frame_put_number(result, "job", job);
        frame_put_number(result, "cpu_s", to_usec(call->usage.ru_utime) + to_usec(call->usage.ru_stime));
        frame_put_number(result, "duration_s", call->duration > 0 ? call->duration : now_usec() - call->started);
        frame_put_number(result, "memory_peak_bytes", call->usage.ru_maxrss * KIB);
        call_end_result(&command->call);
        free_call(call);
}

static void process_exited(struct child *child, int status, const struct rusage *usage)
{
        struct exec_call *call = CONTAINER_OF(child, struct exec_call, process);
        call->usage = *usage;
        call->duration = now_usec() - call->started;
        command_ended(&call->command, status);
}

static int connect_streams(struct exec_call *call, struct launch *launch, struct request *request, struct error *err)
{
        struct field terminal;
        call->terminal = fields_find(request->fields, "terminal", FIELD_RECORD, &terminal);
        int r = call->terminal ? make_terminal(launch, field_record(&terminal))
                               : make_pipes(launch, call, request->input >= 0);
        if (r == 0 && request->input >= 0) {
                set_nonblocking(request->input, true);
                r = relay_start(&call->input, TAKE_FD(request->input), TAKE_FD(launch->own_fds[STDIN_FILENO]));
        }
        if (r < 0)
                return error_errno(err, r, "make the program's %s", call->terminal ? "terminal" : "pipes");
        return command_start(&call->command, TAKE_FD(launch->own_fds[STDOUT_FILENO]),
                             TAKE_FD(launch->own_fds[STDERR_FILENO]), err);
}

static int start_process(struct exec_call *call, const struct launch *launch, struct error *err)
{
        struct family *family = &call->command.family;
        family_found(family);
        call->started = now_usec();
        pid_t pid = spawn_workload(launch->child_fds, err);
        if (pid < 0)
                return pid;
        if (pid == 0)
                run_child(call, launch);

        /* Both sides tag the child: a cancel may come before it has run, and it may change user before this does. */
        family_join(family, pid);
        family->session = pid;
        family->last_pid = pid;
        child_watch(&call->process, pid, process_exited);
        return 0;
}

int exec_run(struct request *request, struct error *err)
{
        struct launch launch = { .request = request->fields, .own_fds = { -1, -1, -1 }, .child_fds = { -1, -1, -1 } };
        int r = find_user_and_folder(&launch, err);
        if (r < 0)
                return r;
        struct exec_call *call = calloc(1, sizeof(*call));
        if (!call)
                return error_errno(err, ENOMEM, "run a program");

        command_init(&call->command, request, false);
        call->command.call.resize = resize_call;
        call->command.finish = finish_call;
        call->input = RELAY_NONE;
        call->input.owner = call;
        call->input.moved = input_moved;
        struct field argument;
        FIELDS_FOREACH(argument, request->fields, "argv", FIELD_BYTES)
                command_add_label(&call->command, argument.data);

        r = connect_streams(call, &launch, request, err);
        if (r == 0)
                r = start_process(call, &launch, err);
        close_many(launch.own_fds, 3);
        close_many(launch.child_fds, 3);
        if (r < 0)
                free_call(call);
        else
                call_open(&call->command.call, request);
        return r;
}
