/*
 * Each named shell has a queue of calls, of which the first is running. A shell that has ended is replaced when the
 * next call needs it. One that ends before it has taken its command is replaced at once, and the command is not lost.
 */
#include "guest/bash.h"

#include <inttypes.h>
#include <string.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "base/io.h"
#include "guest/command.h"
#include "guest/job.h"
#include "guest/shell.h"

#define MAIN_SHELL "main"

enum {
        STARTS_PER_CALL = 2,
        FILTER_WAIT_MSEC = 200,
        ROOM_WAITS = 100,
        ROOM_WAIT_USEC = 50 * USEC_PER_MSEC,
};

struct bash_call {
        struct command command;
        TAILQ_ENTRY(bash_call) link;
        struct named_shell *owner;
        struct buffer text; /* while it waits in the queue */
        int starts;
        int room_waits;
        bool ended;
        bool signalled;
};

struct named_shell {
        struct shell shell;
        TAILQ_ENTRY(named_shell) link;
        char name[LIMIT_NAME_BYTES + 1];
        TAILQ_HEAD(bash_calls, bash_call) calls;
        struct bash_call *running;
        struct timer next_call;
        int last_code;
        bool used;
        bool restarted; /* and no result has said so yet */
        bool closed;
};

static TAILQ_HEAD(, named_shell) shells = TAILQ_HEAD_INITIALIZER(shells);
static size_t shell_count;
static size_t queued_bytes;

static void run_next_call(struct timer *timer);
static void launch(struct bash_call *call);

static struct named_shell *owner_of(struct shell *shell)
{
        return CONTAINER_OF(shell, struct named_shell, shell);
}

static void drop_text(struct bash_call *call)
{
        queued_bytes -= call->text.size;
        buffer_free(&call->text);
}

/* What follows is left to a later turn, since the caller may be one of the shell's own callbacks. */
static void free_call(struct bash_call *call)
{
        struct named_shell *owner = call->owner;
        TAILQ_REMOVE(&owner->calls, call, link);
        if (owner->running == call) {
                owner->running = NULL;
                shell_drop_command(&owner->shell);
        }
        if (!TAILQ_EMPTY(&owner->calls) || owner->closed)
                timer_start(&owner->next_call, 0, run_next_call);
        command_release(&call->command);
        drop_text(call);
        free(call);
}

static void fail_call(struct bash_call *call, const struct error *err)
{
        command_release(&call->command);
        call_fail(&call->command.call, err);
        free_call(call);
}

static void discard_shell(struct named_shell *owner)
{
        shell_stop(&owner->shell);
        owner->restarted = owner->used;
}

static void finish_call(struct command *command)
{
        struct bash_call *call = CONTAINER_OF(command, struct bash_call, command);
        struct named_shell *owner = call->owner;
        bool launched = command->family.tag != 0;

        int64_t job = command_leave_job(command, owner->name);
        if (launched && !call->ended)
                discard_shell(owner);
        for (int i = 0; i < 2 && launched && shell_is_running(&owner->shell); i++)
                owner->shell.output_fds[i] = watch_release(&command->outputs[i].from);
        if (launched)
                owner->last_code = command_exit_code(command);

        struct buffer *result = command_begin_result(command);
        frame_put_number(result, "shell_restarted", launched && TAKE_VALUE(owner->restarted, false));
        if (job > 0)
                frame_put_number(result, "job", job);
        bool survived = call->ended && !command_is_aborted(command) && shell_is_running(&owner->shell);
        if (survived && !command->forked && shell_count == 1)
                frame_put_number(result, "never_forked", true);
        call_end_result(&command->call);
        free_call(call);
}

static void end_call(struct named_shell *owner, int status)
{
        struct bash_call *call = owner->running;
        if (!call || call->ended || call->command.family.tag == 0)
                return;
        /* A shell that reports while it is being killed must still die with the rest. */
        call->ended = !command_is_aborted(&call->command);
        if (call->ended)
                call->command.family.spared = owner->shell.process.pid;
        command_ended(&call->command, status);
}

static void shell_reported(struct shell *shell, int status)
{
        end_call(owner_of(shell), status);
}

static void shell_exited(struct shell *shell, int status, bool took_command)
{
        struct named_shell *owner = owner_of(shell);
        struct bash_call *call = owner->running;
        owner->restarted = true;
        if (!call || took_command || call->signalled || command_is_aborted(&call->command)) {
                end_call(owner, status);
                return;
        }
        if (call->starts < STARTS_PER_CALL || shell->exports.known) {
                if (call->starts >= STARTS_PER_CALL)
                        exports_forget(&shell->exports); /* they may be what kills it */
                command_rewind(&call->command);
                launch(call);
                return;
        }
        struct error err;
        error_format(
                &err, ERR_UNAVAILABLE,
                "bash ends as it starts, with %s %d; the sandbox may be out of memory, or its bash too old or broken",
                WIFSIGNALED(status) ? "signal" : "exit code",
                WIFSIGNALED(status) ? WTERMSIG(status) : WEXITSTATUS(status));
        fail_call(call, &err);
}

static void exports_settled(struct exports *exports)
{
        struct named_shell *owner = owner_of(CONTAINER_OF(exports, struct shell, exports));
        if (!TAILQ_EMPTY(&owner->calls))
                timer_start(&owner->next_call, 0, run_next_call);
        control_resume();
}

bool bash_is_settled(void)
{
        struct named_shell *owner;
        TAILQ_FOREACH(owner, &shells, link)
                if (!exports_collect(&owner->shell.exports))
                        return false;
        return true;
}

static void launch_again(struct timer *timer)
{
        launch(CONTAINER_OF(timer, struct bash_call, command.timer));
}

/* Without a shell, a model could never end the job that has taken every process. */
static bool wait_for_room(struct bash_call *call)
{
        if (call->room_waits++ == 1) {
                int64_t job = job_kill_largest();
                if (job == 0)
                        return false;
                char note[128];
                FORMAT(note, "sbx: killed job %" PRId64 ", which left no process free for the shell\n", job);
                clip_append(&call->command.outputs[1].clip, note, strlen(note));
        }
        if (call->room_waits > ROOM_WAITS)
                return false;
        timer_start(&call->command.timer, ROOM_WAIT_USEC, launch_again);
        return true;
}

static int enlist_shell(struct bash_call *call, struct error *err)
{
        struct shell *shell = &call->owner->shell;
        struct family family;

        family_found(&family);
        if (shell_is_running(shell) && family_join(&family, shell->process.pid) < 0)
                discard_shell(call->owner); /* it has lowered the limit that tags it */
        if (!shell_is_running(shell)) {
                int r = shell_start(shell, err);
                if (r < 0)
                        return r;
                call->starts++;
                family_join(&family, shell->process.pid);
        }
        family.session = shell->process.pid;
        call->command.family = family;
        return shell_make_outputs(shell, err);
}

static void launch(struct bash_call *call)
{
        struct shell *shell = &call->owner->shell;
        struct error err;

        int r = enlist_shell(call, &err);
        if (r == -EAGAIN && wait_for_room(call))
                return;
        if (r == 0)
                r = command_start(&call->command, TAKE_FD(shell->output_fds[0]), TAKE_FD(shell->output_fds[1]), &err);
        if (r < 0) {
                fail_call(call, &err);
                return;
        }
        call->owner->used = true;
        shell_ring(shell);
}

static void begin_call(struct bash_call *call, const char *text, size_t size)
{
        struct named_shell *owner = call->owner;
        struct error err;

        owner->running = call;
        int r = shell_store_command(&owner->shell, owner->last_code, text, size, &err);
        drop_text(call);
        if (r < 0)
                fail_call(call, &err);
        else
                launch(call);
}

static void run_next_call(struct timer *timer)
{
        struct named_shell *owner = CONTAINER_OF(timer, struct named_shell, next_call);
        struct bash_call *call = TAILQ_FIRST(&owner->calls);
        if (call && !owner->running && exports_collect(&owner->shell.exports)) {
                begin_call(call, call->text.data, call->text.size);
        } else if (!call && owner->closed) {
                shell_release(&owner->shell);
                free(owner);
        }
}

static struct named_shell *find_shell(const char *name)
{
        struct named_shell *owner;
        TAILQ_FOREACH(owner, &shells, link)
                if (strcmp(owner->name, name) == 0)
                        break;
        return owner;
}

static struct named_shell *find_or_add_shell(const char *name, struct error *err)
{
        struct named_shell *owner = find_shell(name);
        if (owner)
                return owner;
        if (shell_count >= LIMIT_SHELLS) {
                error_format(err, ERR_LIMIT_EXCEEDED, "a sandbox may have %d shells; close one with shell_close",
                             LIMIT_SHELLS);
                return NULL;
        }
        owner = calloc(1, sizeof(*owner));
        if (!owner) {
                error_format_errno(err, ENOMEM, "add a shell");
                return NULL;
        }
        shell_init(&owner->shell);
        owner->shell.reported = shell_reported;
        owner->shell.exited = shell_exited;
        owner->shell.exports.settled = exports_settled;
        FORMAT(owner->name, "%s", name);
        TAILQ_INIT(&owner->calls);
        TAILQ_INSERT_TAIL(&shells, owner, link);
        shell_count++;
        return owner;
}

static void signal_call(struct call *call, int number)
{
        CONTAINER_OF(call, struct bash_call, command.call)->signalled = true;
        command_signal(call, number);
}

int bash_run(struct request *request, struct error *err)
{
        struct field text = { .data = "" };
        fields_find(request->fields, "command", FIELD_BYTES, &text);
        struct named_shell *owner = find_or_add_shell(fields_text(request->fields, "shell", MAIN_SHELL), err);
        if (!owner)
                return -EINVAL;
        bool must_wait = !TAILQ_EMPTY(&owner->calls);
        if (must_wait && queued_bytes + text.size > LIMIT_QUEUED_COMMAND_BYTES) {
                error_format(err, ERR_LIMIT_EXCEEDED, "shell '%s' is busy, and too many bytes of commands are waiting",
                             owner->name);
                err->retry = true;
                return -EAGAIN;
        }

        struct bash_call *call = calloc(1, sizeof(*call));
        if (call && must_wait)
                buffer_append(&call->text, text.data, text.size);
        if (!call || call->text.failed) {
                free(call);
                return error_errno(err, ENOMEM, "run a command");
        }
        queued_bytes += call->text.size;
        call->owner = owner;
        command_init(&call->command, request, true);
        command_add_label(&call->command, text.data);
        /* bash does not wait for a filter such as 2> >(grep -v warning), but whoever wrote one wants its output. */
        call->command.lingers_left = strstr(text.data, ">(") ? FILTER_WAIT_MSEC : 0;
        call->command.call.signal = signal_call;
        call->command.finish = finish_call;
        call_open(&call->command.call, request);
        TAILQ_INSERT_TAIL(&owner->calls, call, link);
        if (!must_wait)
                begin_call(call, text.data, text.size);
        return 0;
}

static int answer_closed(struct request *request, struct buffer *result, struct error *err)
{
        return 0;
}

int bash_close_shell(struct request *request, struct error *err)
{
        const char *name = fields_text(request->fields, "shell", MAIN_SHELL);
        struct named_shell *owner = find_shell(name);
        if (!owner)
                return error_set(err, ERR_NOT_FOUND, "there is no shell '%s'; shell_list shows those that exist", name);

        TAILQ_REMOVE(&shells, owner, link);
        shell_count--;
        owner->closed = true;
        for (struct bash_call *call = TAILQ_FIRST(&owner->calls), *next; call; call = next) {
                next = TAILQ_NEXT(call, link);
                command_cancel(&call->command.call);
        }
        discard_shell(owner);
        timer_start(&owner->next_call, 0, run_next_call);
        request_run(request, answer_closed);
        return 0;
}

int bash_list_shells(struct request *request, struct buffer *result, struct error *err)
{
        const struct named_shell *owner;
        TAILQ_FOREACH(owner, &shells, link) {
                size_t mark = frame_begin_record(result, "shells");
                frame_put_text(result, "shell", owner->name);
                frame_put_number(result, "busy", !TAILQ_EMPTY(&owner->calls));
                frame_put_text(result, "cwd", owner->shell.cwd ? owner->shell.cwd : GUEST_WORKDIR);
                frame_end_record(result, mark);
        }
        return 0;
}

struct shell *bash_main_shell(void)
{
        struct named_shell *owner = find_shell(MAIN_SHELL);
        return owner ? &owner->shell : NULL;
}

void bash_add_main(bool start)
{
        struct error ignored;
        struct named_shell *owner = find_or_add_shell(MAIN_SHELL, &ignored);
        /* The empty command makes the file ahead of the first call. */
        if (owner && start && shell_start(&owner->shell, &ignored) == 0)
                shell_store_command(&owner->shell, 0, "", 0, &ignored);
}

void bash_update_environment(void)
{
        struct named_shell *owner;
        TAILQ_FOREACH(owner, &shells, link)
                if (!owner->used)
                        shell_update_environment(&owner->shell);
}
