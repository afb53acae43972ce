/*
 * Follows a loop that is inside its sandbox. Following changes nothing there, so it can be given up and begun again at
 * any time; the sandbox is ended only once all that it holds has been saved.
 */
#include <inttypes.h>
#include <poll.h>
#include <sys/socket.h>

#include "agent/bounds.h"
#include "agent/bundle.h"
#include "agent/commands.h"
#include "agent/display.h"
#include "agent/inside.h"
#include "agent/interrupt.h"
#include "agent/report.h"
#include "agent/text.h"
#include "base/clock.h"
#include "base/io.h"

enum {
        KILLED_REPORTERS = 3,
        COMPLAINT_BYTES = 600
};

struct follower {
        struct report report;
        int streams[SBX_STREAM_COUNT];
        bool stops_loop;      /* on an interrupt; otherwise it only stops following */
        int64_t give_up_usec; /* once the loop has been told to stop */
        int64_t lost_usec;    /* since when the daemon has not served it, or 0 */
};

static void follower_free(struct follower *follower)
{
        buffer_free(&follower->report.unread);
        close_many(follower->streams, SBX_STREAM_COUNT);
}

static bool is_asked_to_stop(const struct follower *follower)
{
        return follower->report.episode->options->stop || (interrupted() && follower->stops_loop);
}

static int stop_if_asked(struct follower *follower, struct error *err)
{
        bool is_asked = is_asked_to_stop(follower);

        if (is_asked && follower->give_up_usec == 0) {
                follower->give_up_usec = now_usec() + AGENT_STOP_S * USEC_PER_SEC;
                write_all(follower->streams[SBX_STDIN], "s", 1);
        }
        if (is_asked && now_usec() > follower->give_up_usec)
                return error_set(err, ERR_TIMED_OUT, "the loop did not stop within %d s", AGENT_STOP_S);
        return !is_asked && interrupted() ? error_interrupted(err) : 0;
}

static int read_report(struct follower *follower, struct error *err)
{
        struct buffer *unread = &follower->report.unread;
        int fd = follower->streams[SBX_STDOUT];

        while (stop_if_asked(follower, err) == 0) {
                struct pollfd fds[] = { { fd, POLLIN }, { interrupted() ? -1 : interrupt_fd(), POLLIN } };
                if (poll(fds, ARRAY_SIZE(fds), follower->give_up_usec ? AGENT_DAEMON_RETRY_MSEC : -1) <= 0 ||
                    !fds[0].revents)
                        continue;
                char *room = buffer_reserve(unread, MIB);
                if (!room)
                        return error_errno(err, ENOMEM, "read the trajectory");
                ssize_t size = read(fd, room, MIB);
                if (size <= 0)
                        return 0;
                buffer_commit(unread, size);
                if (report_take(&follower->report, err) < 0)
                        return -EINVAL;
        }
        return -ECANCELED;
}

/* Returns 0 once the loop has ended, and -EINTR if the reporter was killed before that. */
static int follow_once(struct follower *follower, struct error *err)
{
        struct workspace *workspace = &follower->report.episode->workspace;
        cJSON *params = bundle_exec_params(workspace, INSIDE_REPORT);
        char complaint[COMPLAINT_BYTES] = "";

        follower_free(follower);
        follower->report.searched = 0;
        follower->give_up_usec = 0;
        json_set_text(params, "stream", "descriptors");
        int64_t call = sbx_send(workspace->sbx, "exec", params, err);
        if (call < 0 || sbx_wait_streams(workspace->sbx, call, follower->streams, err) < 0)
                return -EIO;
        follower->lost_usec = 0;
        int r = read_report(follower, err);
        if (r < 0)
                return r;
        AUTO_JSON cJSON *result = workspace_wait(workspace, call, err);
        if (!result || json_integer(result, "exit_code", -1) == 0)
                return result ? 0 : -EIO;

        recv(follower->streams[SBX_STDERR], complaint, sizeof(complaint) - 1, MSG_DONTWAIT);
        error_format(err, ERR_IO, "cannot follow the loop (exit code %" PRId64 "): %s",
                     json_integer(result, "exit_code", -1), complaint);
        return json_get(result, "signal") ? -EINTR : -EIO;
}

/* One deadline covers all tries, since a daemon may take connections and yet refuse every call. */
static int wait_for_daemon(struct follower *follower, struct error *err)
{
        struct episode *episode = follower->report.episode;

        if (follower->lost_usec == 0) {
                follower->lost_usec = now_usec();
                display_warning("%s; waiting for the daemon", err->message);
        }
        int64_t deadline = follower->lost_usec + AGENT_DAEMON_WAIT_S * USEC_PER_SEC;
        workspace_close(&episode->workspace);
        while (interrupt_wait(-1, 0, AGENT_DAEMON_RETRY_MSEC) && now_usec() < deadline)
                if ((episode->workspace.sbx = sbx_connect(episode->options->socket, err)))
                        return 0;
        return -ECONNREFUSED;
}

/* Whether the sandbox, and not the daemon, is why a call failed, while it still holds the run. */
static bool is_out_of_reach(const struct workspace *workspace, struct error *err)
{
        struct error failure;

        if (err->kind != ERR_UNAVAILABLE && err->kind != ERR_SANDBOX_ENDED)
                return false;
        AUTO_JSON cJSON *found = sbx_call(workspace->sbx, "inspect", sbx_params(workspace->sandbox), &failure);
        const char *state = json_text(found, "state", "");
        if (err->kind == ERR_UNAVAILABLE)
                return strcmp(state, "paused") == 0 || strcmp(state, "stalled") == 0;
        if (!found)
                return failure.kind != ERR_NOT_FOUND;
        if (!json_flag(found, "files_kept", false))
                return false;
        error_prefix(err, "its files are kept, and sbxd tries to revive it at its next start");
        return true;
}

/* Returns -EAGAIN if the run can only be collected later. */
static int follow(struct follower *follower, struct error *err)
{
        for (int killed = 0;;) {
                int r = follow_once(follower, err);
                if (r == -EINTR && ++killed < KILLED_REPORTERS)
                        continue;
                if (r == -EIO && is_out_of_reach(&follower->report.episode->workspace, err))
                        return -EAGAIN;
                if (r != -EIO || err->kind != ERR_UNAVAILABLE)
                        return r;
                if (wait_for_daemon(follower, err) < 0)
                        return -ECONNREFUSED;
        }
}

/* Returns 0 if the sandbox has nothing of that name. */
static int fetch_exchange(const struct episode *episode, const char *kind, int number, struct error *err)
{
        const struct workspace *workspace = &episode->workspace;
        char path[PATH_MAX];
        char copy[PATH_MAX];

        FORMAT(path, INSIDE_FOLDER "/%s_%03d.json", kind, number);
        cJSON *params = sbx_params(workspace->sandbox);
        json_set_text(params, "path", path);
        AUTO_JSON cJSON *status = sbx_call(workspace->sbx, "stat", params, err);
        if (!status)
                return err->kind == ERR_NOT_FOUND || err->kind == ERR_INVALID_PARAMS ? 0 : -EIO;
        if (strcmp(json_text(status, "type", ""), "file") != 0)
                return 1;
        if (FORMAT(copy, "%s/%s", episode->folder, basename(path)) < 0)
                return error_errno(err, ENAMETOOLONG, "name the copy of %s", path);
        int r = sbx_copy_out(workspace->sbx, workspace->sandbox, path, copy, NULL, err);
        return r < 0 ? r : 1;
}

/* With --save_litellm_response. A request's number has no gap before it, and may lack a response. */
static int fetch_exchanges(const struct episode *episode, struct error *err)
{
        for (int number = 1; number <= AGENT_MAX_STEPS; number++) {
                int r = fetch_exchange(episode, "request", number, err);
                if (r == 0)
                        break;
                if (r > 0)
                        r = fetch_exchange(episode, "response", number, err);
                if (r < 0) {
                        error_prefix(err, "cannot fetch saved request %d or its response", number);
                        return r;
                }
        }
        return 0;
}

/* Where a rule asks about submit, the model's own has been approved already. */
static void fetch_submission(struct episode *episode)
{
        cJSON *params = sbx_params(episode->workspace.sandbox);
        struct error ignored;
        cJSON_AddTrueToObject(params, "reuse_approved");
        episode->submission = sbx_call(episode->workspace.sbx, "submit", params, &ignored);
}

static void settle_stop(struct episode *episode, const struct report *report)
{
        episode->stop = report->stop;
        episode->error = report->error;
        if (report->stop != STOP_RUNNING)
                return;
        episode->stop = STOP_ERROR;
        error_format(&episode->error, ERR_IO,
                     "the loop ended without saving why: it was killed, perhaps by the model, at the memory limit or "
                     "by a restart of the host, or the sandbox's disk is full");
}

static void end_sandbox(const struct episode *episode)
{
        struct workspace workspace = episode->workspace;
        struct error err;

        if (episode->is_incomplete) {
                display_warning("not everything was saved, so the sandbox stays: run 'sbx-agent collect %s' again, or "
                                "'sbxctl destroy %s'",
                                episode->folder, workspace.sandbox);
                return;
        }
        if (workspace_connect(&workspace, episode->options->socket, episode->workspace.profile, &err) == 0)
                workspace_destroy(&workspace);
        workspace_close(&workspace);
}

int collect_run(struct episode *episode, struct error *err)
{
        CLEANUP(follower_free)
        struct follower follower = {
                .report = { .episode = episode },
                .streams = { -1, -1, -1 },
                .stops_loop = episode->options->inside,
        };
        int r = follow(&follower, err);

        if (r == -EAGAIN) {
                error_prefix(err, "the sandbox stays; run 'sbx-agent collect %s' again later", episode->folder);
                return r;
        }
        if (r == -ECONNREFUSED || (r < 0 && err->kind == ERR_CANCELLED && !follower.stops_loop)) {
                error_prefix(err, "the run goes on; 'sbx-agent collect %s' takes it up again", episode->folder);
                return r;
        }
        if (r < 0) {
                /* The loop may well be at work, and nobody has asked to end it. */
                episode->is_incomplete |=
                        !is_asked_to_stop(&follower) && err->kind != ERR_SANDBOX_ENDED && err->kind != ERR_NOT_FOUND;
                episode->error = *err;
                episode_fail(episode);
        } else {
                settle_stop(episode, &follower.report);
        }
        if (episode->stop == STOP_SUBMITTED)
                fetch_submission(episode);
        r = json_flag(episode->metadata, "save_responses", false) ? fetch_exchanges(episode, err) : 0;
        if (r < 0)
                episode_note_fault(episode, r, err);
        episode->workspace.kept = json_flag(episode->metadata, "keep", false);
        int code = run_end(episode, err);
        if (!episode->workspace.kept)
                end_sandbox(episode);
        return code;
}

/* Takes `saved`. */
static int resume(struct episode *episode, cJSON *saved, struct error *err)
{
        struct workspace *workspace = &episode->workspace;

        cJSON_Delete(TAKE_VALUE(episode->trajectory, saved));
        episode->steps = json_get(saved, "steps");
        episode->metadata = json_get(saved, "metadata");
        episode->shown = true;
        if (!json_flag(episode->metadata, "inside", false) ||
            FORMAT(workspace->sandbox, "%s", json_text(episode->metadata, "sandbox", "")) < 0)
                return error_set(err, ERR_INVALID_PARAMS, "%s is not the folder of a run with --inside",
                                 episode->folder);
        if (workspace_connect(workspace, episode->options->socket, json_text(episode->metadata, "profile", ""), err) <
            0)
                return -EIO;

        AUTO_JSON cJSON *found = sbx_call(workspace->sbx, "inspect", sbx_params(workspace->sandbox), err);
        enum stop stop = stop_from_name(json_text(episode->metadata, "stop_reason", ""));
        bool is_gone = strcmp(json_text(found, "state", ""), "ended") == 0 && !json_flag(found, "files_kept", false);
        if (found && (!is_gone || stop == STOP_RUNNING)) {
                cJSON_DeleteItemFromObjectCaseSensitive(episode->metadata, "error");
                return collect_run(episode, err);
        }
        if (!found && (err->kind != ERR_NOT_FOUND || stop == STOP_RUNNING)) {
                error_prefix(err, "cannot find the run's sandbox");
                return -ENOENT;
        }
        display_line("This run has been collected already.");
        episode->stop = stop;
        error_format(&episode->error, ERR_IO, "%s", json_text(episode->metadata, "error", ""));
        return run_show_end(episode, err);
}

int command_collect(const struct options *options, struct error *err)
{
        AUTO_BUFFER struct buffer path = { 0 };

        buffer_printf(&path, "%s/trajectory.json", options->trajectory);
        cJSON *saved = trajectory_load(buffer_text(&path), err);
        if (!saved)
                return -EINVAL;

        struct task task = { .problem = "", .layout = layout_from(json_get(saved, "metadata"), DEFAULT_INPUT_DIR) };
        AUTO_EPISODE struct episode episode;
        episode_init(&episode, options, &task);
        episode.folder = options->trajectory;
        return resume(&episode, saved, err);
}
