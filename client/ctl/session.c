/*
 * One poll loop serves the connection, the signals and three relays. It ends when the result has come and the output
 * has been read to its end. It never waits for the input to end, since the command may not want it.
 */
#include "ctl/session.h"

#include <signal.h>
#include <sys/signalfd.h>
#include <sys/stat.h>

#include "base/limit.h"
#include "ctl/relay.h"
#include "ctl/terminal.h"

enum {
        /* So many interrupts cancel a command that ignores them. One more stops waiting for the daemon. */
        INTERRUPTS_TO_CANCEL = 3,
        /* Nothing tells a running job that it has been brought to the foreground. */
        FOREGROUND_CHECK_MSEC = 200,
};

enum watch {
        WATCH_DAEMON = SBX_STREAM_COUNT,
        WATCH_SIGNALS,
        WATCH_COUNT,
};

struct session {
        struct sbx *sbx;
        const struct session_options *options;
        int64_t call;
        struct relay relays[SBX_STREAM_COUNT];
        struct clip captured[SBX_STREAM_COUNT];
        struct terminal terminal;

        int signal_fd;
        sigset_t saved_mask;
        sighandler_t saved_pipe_handler;
        int interrupts;
        int deferred_signal; /* raised when all is tidied away */

        bool has_ended;
        bool is_cancelled;
        bool has_failed;
        struct error *err;
        cJSON *result;
};

static const char *const stream_descriptions[SBX_STREAM_COUNT] = {
        "read the input",
        "write to standard output",
        "write to standard error",
};

/* The first failure is the cause of any that follow. */
static void session_fail(struct session *session, const struct error *cause)
{
        if (!TAKE_VALUE(session->has_failed, true))
                *session->err = *cause;
}

static void stop_output(struct session *session)
{
        relay_stop(&session->relays[SBX_STDOUT]);
        relay_stop(&session->relays[SBX_STDERR]);
}

static void session_abandon(struct session *session, const struct error *cause)
{
        session_fail(session, cause);
        session->has_ended = true;
        stop_output(session);
}

/* The reply is dropped: it can only say that the call has just ended. A failed connection shows on receiving. */
static void send_control(struct session *session, const char *method, cJSON *params)
{
        struct error ignored;
        json_set_integer(params, "call", session->call);
        sbx_send(session->sbx, method, params, &ignored);
}

/* The input stays open and idle until the daemon has acted, or half an upload would pass for a whole one. */
static void session_cancel(struct session *session)
{
        if (!TAKE_VALUE(session->is_cancelled, true) && !session->has_ended)
                send_control(session, "cancel", cJSON_CreateObject());
}

static void forward_signal(struct session *session, int number)
{
        cJSON *params = cJSON_CreateObject();
        json_set_integer(params, "signal", number);
        send_control(session, "signal", params);
}

static void handle_interrupt(struct session *session, int number)
{
        if (session->has_ended || session->is_cancelled) {
                struct error cause;
                error_format(&cause, ERR_CANCELLED, "interrupted");
                session_abandon(session, &cause);
                session->deferred_signal = number;
        } else if (!session->options->forwards_signals) {
                session_cancel(session);
                stop_output(session);
                session->deferred_signal = number;
        } else if (++session->interrupts < INTERRUPTS_TO_CANCEL) {
                forward_signal(session, number);
        } else {
                session_cancel(session);
        }
}

static void handle_signal(struct session *session)
{
        struct signalfd_siginfo info;
        if (read(session->signal_fd, &info, sizeof(info)) != sizeof(info))
                return;

        int number = (int)info.ssi_signo;
        if (number == SIGWINCH) {
                cJSON *params = cJSON_CreateObject();
                terminal_put_size(params);
                send_control(session, "resize", params);
        } else if (number == SIGUSR1 || number == SIGUSR2) {
                forward_signal(session, number);
        } else {
                handle_interrupt(session, number);
        }
}

static void handle_message(struct session *session, struct sbx_message *message)
{
        if (message->kind == SBX_STREAMS) {
                for (size_t i = 0; i < SBX_STREAM_COUNT; i++)
                        relay_start(&session->relays[i], TAKE_FD(message->streams[i]));
                if (session->options->input_fd < 0)
                        relay_stop(&session->relays[SBX_STDIN]);
        } else if (message->kind == SBX_RESULT) {
                session->result = TAKE_PTR(message->body);
                session->has_ended = true;
        } else if (message->kind == SBX_ERROR) {
                session_fail(session, &message->error);
                session->has_ended = true;
        }
}

static void handle_daemon(struct session *session)
{
        while (!session->has_ended) {
                AUTO_MESSAGE struct sbx_message message = { 0 };
                struct error cause;
                int r = sbx_receive(session->sbx, &message, &cause);
                if (r < 0)
                        session_abandon(session, &cause);
                if (r <= 0)
                        return;
                if (message.call == session->call)
                        handle_message(session, &message);
        }
}

static void handle_relay(struct session *session, enum sbx_stream stream)
{
        struct relay *relay = &session->relays[stream];
        struct error cause;

        int r = relay->socket_fd < 0 ? 0 : relay_step(relay);
        if (r == 0)
                return;
        if (stream != SBX_STDIN)
                relay_stop(relay);

        /* As in `sbxctl run yes | head -1`: the command now meets a broken pipe of its own. */
        if (r == -EPIPE && session->options->forwards_signals && !session->options->has_terminal)
                return;
        if (r == -EPIPE)
                session->deferred_signal = SIGPIPE;
        error_format_errno(&cause, -r, "%s", stream_descriptions[stream]);
        session_fail(session, &cause);
        session_cancel(session);
}

static bool input_must_wait(const struct session *session)
{
        const struct relay *input = &session->relays[SBX_STDIN];
        return input->socket_fd >= 0 && input->pending.size == 0 && S_ISCHR(input->local_type) &&
               terminal_is_anothers(input->local_fd);
}

static void session_step(struct session *session)
{
        struct pollfd watches[WATCH_COUNT] = {
                [WATCH_DAEMON] = { session->has_ended ? -1 : sbx_fd(session->sbx), sbx_events(session->sbx) },
                [WATCH_SIGNALS] = { session->signal_fd, POLLIN },
        };
        bool in_background = input_must_wait(session);

        for (size_t i = 0; i < SBX_STREAM_COUNT; i++)
                watches[i] = relay_watch(&session->relays[i]);
        if (in_background || session->has_ended || session->is_cancelled)
                watches[SBX_STDIN].fd = -1;
        if (poll(watches, WATCH_COUNT, in_background ? FOREGROUND_CHECK_MSEC : -1) < 0 && errno != EINTR) {
                struct error cause;
                error_format_errno(&cause, errno, "wait for the command");
                session_abandon(session, &cause);
                return;
        }

        /* Signals first: the Ctrl-C that ends whatever feeds the input must be seen before that input's end. */
        if (watches[WATCH_SIGNALS].revents)
                handle_signal(session);
        if (watches[SBX_STDIN].revents && !session->is_cancelled && !input_must_wait(session))
                handle_relay(session, SBX_STDIN);
        for (enum sbx_stream stream = SBX_STDOUT; stream <= SBX_STDERR; stream++)
                if (watches[stream].revents)
                        handle_relay(session, stream);
        if (watches[WATCH_DAEMON].revents)
                handle_daemon(session);
        progress_update(session->options->progress, session->relays[SBX_STDIN].total);
}

static int catch_signals(struct session *session)
{
        struct sigaction hangup;
        sigset_t signals;

        sigemptyset(&signals);
        sigaddset(&signals, SIGINT);
        sigaddset(&signals, SIGTERM);
        sigaddset(&signals, SIGQUIT);
        /* nohup must keep its meaning. */
        if (sigaction(SIGHUP, NULL, &hangup) == 0 && hangup.sa_handler != SIG_IGN)
                sigaddset(&signals, SIGHUP);
        if (session->options->forwards_signals) {
                sigaddset(&signals, SIGUSR1);
                sigaddset(&signals, SIGUSR2);
        }
        if (session->options->has_terminal)
                sigaddset(&signals, SIGWINCH);

        session->saved_pipe_handler = signal(SIGPIPE, SIG_IGN);
        sigprocmask(SIG_BLOCK, &signals, &session->saved_mask);
        session->signal_fd = signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);
        return session->signal_fd < 0 ? error_errno(session->err, errno, "catch signals") : 0;
}

static void session_free(struct session *session)
{
        for (size_t i = 0; i < SBX_STREAM_COUNT; i++) {
                relay_stop(&session->relays[i]);
                clip_free(&session->captured[i]);
        }
        cJSON_Delete(session->result);
        progress_clear(session->options->progress);
        terminal_restore(&session->terminal);
        close_and_reset(&session->signal_fd);
        signal(SIGPIPE, session->saved_pipe_handler);
        sigprocmask(SIG_SETMASK, &session->saved_mask, NULL);
        if (session->deferred_signal)
                raise(session->deferred_signal);
}

static void put_captured(struct session *session, enum sbx_stream stream, const char *key)
{
        AUTO_BUFFER struct buffer text = { 0 };
        clip_render(&session->captured[stream], &text);
        json_set_bytes(session->result, key, buffer_text(&text), text.size);
}

static cJSON *take_result(struct session *session)
{
        if (session->has_failed)
                return NULL;
        if (session->options->captures) {
                put_captured(session, SBX_STDOUT, "stdout");
                put_captured(session, SBX_STDERR, "stderr");
                json_set(session->result, "truncated",
                         cJSON_CreateBool(clip_truncated(&session->captured[SBX_STDOUT]) ||
                                          clip_truncated(&session->captured[SBX_STDERR])));
        }
        return TAKE_PTR(session->result);
}

cJSON *session_run(struct sbx *sbx, const char *method, cJSON *params, const struct session_options *options,
                   struct error *err)
{
        CLEANUP(session_free) struct session session = { .sbx = sbx, .options = options, .err = err };
        AUTO_JSON cJSON *owned = params;

        session.relays[SBX_STDIN] = (struct relay){ .socket_fd = -1, .local_fd = options->input_fd, .is_input = true };
        for (int stream = SBX_STDOUT; stream <= SBX_STDERR; stream++) {
                session.captured[stream].limit = LIMIT_OUTPUT_BYTES;
                session.relays[stream] = (struct relay){
                        .socket_fd = -1,
                        .local_fd = stream == SBX_STDOUT ? options->output_fd ?: STDOUT_FILENO : STDERR_FILENO,
                        .capture = options->captures ? &session.captured[stream] : NULL,
                };
        }
        if (catch_signals(&session) < 0)
                return NULL;
        if (options->has_terminal && options->input_fd >= 0)
                terminal_make_raw(&session.terminal);

        json_set_text(params, "stream", "descriptors");
        session.call = sbx_send(sbx, method, TAKE_PTR(owned), err);
        if (session.call < 0)
                return NULL;
        while (!session.has_ended || session.relays[SBX_STDOUT].socket_fd >= 0 ||
               session.relays[SBX_STDERR].socket_fd >= 0)
                session_step(&session);
        return take_result(&session);
}
