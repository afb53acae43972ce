/*
 * A command runs until its first process ends or reports; then what its pipes hold is drained and it is finished. A
 * timeout or a cancel kills its family first, and gives a channel that is not being read only a moment more.
 */
#include "guest/command.h"

#include <signal.h>
#include <string.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "base/io.h"
#include "base/utf8.h"
#include "guest/job.h"
#include "guest/secrets.h"

enum {
        EXIT_TIMED_OUT = 124,
        EXIT_SIGNAL_BASE = 128,
        LAST_OUTPUT_USEC = USEC_PER_SEC / 2,
        PATIENCE_USEC = 2 * USEC_PER_MSEC,
};

static const char *const output_names[] = { "stdout", "stderr" };

static void finish_if_drained(struct command *command)
{
        if (command->draining && command->outputs[0].finished && command->outputs[1].finished)
                command->finish(command);
}

static void output_moved(struct relay *relay)
{
        finish_if_drained(relay->owner);
}

static void drain(struct command *command)
{
        command->draining = true;
        for (int i = 0; i < 2; i++)
                relay_finish(&command->outputs[i]);
        finish_if_drained(command);
}

static void abandon_channels(struct timer *timer)
{
        struct command *command = CONTAINER_OF(timer, struct command, timer);
        command->output_lost = true;
        for (int i = 0; i < 2; i++)
                relay_abandon(&command->outputs[i]);
        finish_if_drained(command);
}

static void family_purged(struct purge *purge)
{
        struct command *command = CONTAINER_OF(purge, struct command, purge);
        timer_start(&command->timer, LAST_OUTPUT_USEC, abandon_channels);
        drain(command);
}

static void abort_command(struct command *command)
{
        timer_stop(&command->timer);
        timer_stop(&command->linger);
        command->draining = false;
        command->left_processes = false;
        purge_start(&command->purge, &command->family, family_purged);
}

static void time_out(struct timer *timer)
{
        struct command *command = CONTAINER_OF(timer, struct command, timer);
        command->timed_out = true;
        abort_command(command);
}

bool command_is_aborted(const struct command *command)
{
        return command->timed_out || command->cancelled;
}

void command_cancel(struct call *call)
{
        struct command *command = CONTAINER_OF(call, struct command, call);
        if (command_is_aborted(command))
                return;
        command->cancelled = true;
        if (command->family.tag == 0)
                command->finish(command); /* it never started */
        else
                abort_command(command);
}

void command_signal(struct call *call, int number)
{
        struct command *command = CONTAINER_OF(call, struct command, call);
        if (command->family.tag == 0)
                command_cancel(call);
        else
                family_signal(&command->family, number);
}

void command_init(struct command *command, struct request *request, bool streamed_copy)
{
        *command = (struct command){
                .call = { .cancel = command_cancel, .signal = command_signal },
                .timeout_usec = fields_number(request->fields, "timeout_s", -1),
                .status = SIGKILL,
        };
        for (int i = 0; i < 2; i++) {
                struct relay *relay = &command->outputs[i];
                *relay = RELAY_NONE;
                relay->capture = streamed_copy || request->outputs[i] < 0;
                relay->masked = secrets_values()->size > 0;
                relay->clip.limit = fields_number(request->fields, "max_output_bytes", DEFAULT_OUTPUT_BYTES);
                relay->spool = (struct spool){ output_names[i], fields_number(request->fields, "max_saved_bytes", 0) };
                relay->owner = command;
                relay->moved = output_moved;
                command->channels[i] = TAKE_FD(request->outputs[i]);
                if (command->channels[i] >= 0)
                        set_nonblocking(command->channels[i], true);
        }
}

/* Most commands are over sooner, and then their output wakes nobody. */
static void listen_to_outputs(struct timer *timer)
{
        struct command *command = CONTAINER_OF(timer, struct command, patience);
        for (int i = 0; i < 2; i++)
                command->output_lost |= relay_listen(&command->outputs[i]) < 0;
}

int command_start(struct command *command, int output_fd, int error_fd, struct error *err)
{
        int first = relay_start(&command->outputs[0], output_fd, TAKE_FD(command->channels[0]));
        int second = relay_start(&command->outputs[1], error_fd, TAKE_FD(command->channels[1]));
        if (first < 0 || second < 0)
                return error_errno(err, MIN(first, second), "watch the command's output");
        timer_start(&command->patience, PATIENCE_USEC, listen_to_outputs);
        if (command->timeout_usec >= 0)
                timer_start(&command->timer, command->timeout_usec, time_out);
        return 0;
}

void command_rewind(struct command *command)
{
        timer_stop(&command->timer);
        timer_stop(&command->patience);
        command->family = (struct family){ 0 };
        for (int i = 0; i < 2; i++) {
                watch_close(&command->outputs[i].from);
                command->channels[i] = watch_release(&command->outputs[i].to);
        }
}

void command_add_label(struct command *command, const char *text)
{
        size_t used = strlen(command->label);
        if (used > 0 && used < LIMIT_JOB_LABEL_BYTES)
                command->label[used++] = ' ';
        size_t size = utf8_trim_end(text, strnlen(text, LIMIT_JOB_LABEL_BYTES - used));
        memcpy(command->label + used, text, size);
        command->label[used + size] = '\0';
}

static void look_for_leftovers(struct timer *linger)
{
        struct command *command = CONTAINER_OF(linger, struct command, linger);
        /* Looked for before the drain: if there are none, nothing can be written after it. */
        command->forked = family_may_have_grown(&command->family);
        command->left_processes = command->forked && family_is_alive(&command->family);
        if (command->left_processes && command->lingers_left-- > 0)
                timer_start(linger, USEC_PER_MSEC / 2, look_for_leftovers);
        else
                drain(command);
}

void command_ended(struct command *command, int status)
{
        command->status = status;
        if (!command_is_aborted(command))
                look_for_leftovers(&command->linger);
}

int64_t command_leave_job(struct command *command, const char *shell)
{
        if (!command->left_processes)
                return 0;
        int fds[] = { watch_release(&command->outputs[0].from), watch_release(&command->outputs[1].from) };
        return job_adopt(&command->family, fds, shell, command->label);
}

int command_exit_code(const struct command *command)
{
        if (command->timed_out)
                return EXIT_TIMED_OUT;
        return WIFSIGNALED(command->status) ? EXIT_SIGNAL_BASE + WTERMSIG(command->status)
                                            : WEXITSTATUS(command->status);
}

struct buffer *command_begin_result(struct command *command)
{
        bool truncated = command->output_lost;
        struct buffer *result = call_begin_result(&command->call);

        close_many(command->channels, 2);
        for (int i = 0; i < 2; i++) {
                AUTO_BUFFER struct buffer text = { 0 };
                truncated |= clip_truncated(&command->outputs[i].clip);
                clip_render(&command->outputs[i].clip, &text);
                relay_close(&command->outputs[i]);
                frame_put_bytes(result, output_names[i], text.data, text.size);
                spool_put_path(&command->outputs[i].spool, result);
        }
        frame_put_number(result, "exit_code", command_exit_code(command));
        frame_put_number(result, "timed_out", command->timed_out);
        frame_put_number(result, "cancelled", command->cancelled);
        frame_put_number(result, "truncated", truncated);
        return result;
}

void command_release(struct command *command)
{
        timer_stop(&command->timer);
        timer_stop(&command->linger);
        timer_stop(&command->patience);
        timer_stop(&command->purge.timer);
        close_many(command->channels, 2);
        for (int i = 0; i < 2; i++)
                relay_close(&command->outputs[i]);
}
