/* What bash and exec share: a call that runs processes, relays their output, and can time out. */
#pragma once

#include "base/limit.h"
#include "guest/control.h"
#include "guest/family.h"
#include "guest/relay.h"

struct command {
        struct call call;
        struct family family;
        struct relay outputs[2];
        int channels[2]; /* until the relays take them */
        int64_t timeout_usec;
        struct timer timer;
        struct timer patience;
        struct timer linger;
        int lingers_left; /* milliseconds to wait, after the end, for the other processes to end too */
        struct purge purge;
        char label[LIMIT_JOB_LABEL_BYTES + 1];
        int status; /* as from wait(2) */
        bool timed_out;
        bool cancelled;
        bool draining;
        bool output_lost;
        bool forked; /* something in the sandbox has, or has tried to, since it began */
        bool left_processes;

        /* Called once, when the output is in. It answers the call and frees the command. */
        void (*finish)(struct command *command);
};

/* Takes the request's output channels. `streamed_copy` keeps a clipped copy even of output that goes to one. */
void command_init(struct command *command, struct request *request, bool streamed_copy);

/* Takes the non-blocking descriptors that the output comes from, and starts the clock. */
int command_start(struct command *command, int output_fd, int error_fd, struct error *err);

/* Undoes command_start(), for a command that turned out not to have run. */
void command_rewind(struct command *command);

void command_add_label(struct command *command, const char *text);

/* These three may finish the command before they return. */
void command_ended(struct command *command, int status);
void command_cancel(struct call *call);
void command_signal(struct call *call, int number);

/* Whether its processes are being killed, or have been. */
bool command_is_aborted(const struct command *command);

int command_exit_code(const struct command *command);

/* Makes a job of the processes that are left, which takes the output descriptors. Returns its number, or 0. */
int64_t command_leave_job(struct command *command, const char *shell);

/* Closes the channels, begins the result and puts the shared fields. */
struct buffer *command_begin_result(struct command *command);

void command_release(struct command *command);
