/*
 * Many episodes in one process. Each worker is a thread with its own connection to the model's server, which takes the
 * next row until none is left; an episode waits nearly all its life, so hundreds cost little. Workers share only the
 * model's quirks, the row counter, the tally and the output file.
 */
#include <sys/resource.h>

#include "agent/commands.h"
#include "agent/display.h"
#include "agent/folder.h"
#include "agent/interrupt.h"
#include "agent/loop.h"
#include "agent/prompt.h"
#include "agent/results.h"
#include "agent/text.h"
#include "base/clock.h"

#define WORKER_STACK_BYTES MIB
#define DESCRIPTORS_PER_WORKER 8

struct batch {
        const struct options *options;
        struct model model;
        cJSON *prompts; /* NULL without sandboxes */
        struct rows rows;
        struct results results;
        atomic_size_t next_row;
        int64_t start_usec;
        size_t wanted;

        pthread_mutex_t lock; /* of what follows, and of the terminal */
        size_t ended;
        size_t stops[STOP_ERROR + 1];
        bool halted;
        struct error fault;
};

static void batch_free(struct batch *batch)
{
        results_close(&batch->results);
        rows_free(&batch->rows);
        cJSON_Delete(batch->prompts);
        model_free(&batch->model);
}

/* For a fault that every other episode would meet too. */
static void halt(struct batch *batch, const struct error *err)
{
        pthread_mutex_lock(&batch->lock);
        if (!batch->halted)
                batch->fault = *err;
        batch->halted = true;
        pthread_mutex_unlock(&batch->lock);
        interrupt_request();
}

static cJSON *make_result(const struct batch *batch, const struct row *row, struct episode *episode)
{
        cJSON *result = cJSON_CreateObject();
        const cJSON *member;

        if (cJSON_IsNumber(json_get(row->json, "id")))
                json_set_integer(result, "id", json_integer(row->json, "id", 0));
        else
                json_set_text(result, "id", row->id);
        cJSON_ArrayForEach(member, episode->metadata)
                json_set_copy(result, member->string, member);
        if (episode->stop == STOP_ERROR)
                json_set_text(result, "answer", NULL);
        json_set_text(result, "mode", batch->options->mode);
        if (episode->folder)
                json_set_text(result, "folder", episode->folder);
        cJSON_AddItemReferenceToObject(result, "steps", episode->steps);
        return result;
}

static void show_progress(struct batch *batch, const struct row *row, const struct episode *episode)
{
        bool failed = episode->stop == STOP_ERROR;

        pthread_mutex_lock(&batch->lock);
        batch->stops[episode->stop]++;
        batch->ended++;
        double minutes = (double)(now_usec() - batch->start_usec) / (60 * USEC_PER_SEC);
        display_line("[%zu/%zu, %.0f a minute] %.200s: %s%s%s", batch->ended, batch->wanted,
                     (double)batch->ended / minutes, row->id, stop_name(episode->stop), failed ? ": " : "",
                     failed ? episode->error.message : "");
        pthread_mutex_unlock(&batch->lock);
}

static void take_snapshot(struct episode *episode, double lifetime_s)
{
        cJSON *params = sbx_params(episode->workspace.sandbox);
        json_set(params, "lifetime_s", cJSON_CreateNumber(lifetime_s));
        AUTO_JSON cJSON *saved = sbx_call(episode->workspace.sbx, "snapshot", params, &episode->error);
        if (saved) {
                json_set_copy(episode->metadata, "snapshot", json_get(saved, "snapshot"));
                return;
        }
        error_prefix(&episode->error, "cannot save the finished sandbox");
        episode_fail(episode);
}

static void run_row(struct batch *batch, const struct row *row, struct http *http)
{
        const char *output_dir = batch->options->output_dir;
        AUTO_EPISODE struct episode episode;
        char folder[PATH_MAX];
        struct error err;

        episode_init(&episode, batch->options, &row->task);
        if (output_dir && folder_make_for_task(output_dir, row->id, folder, &episode.error) < 0)
                episode_fail(&episode);
        else if (output_dir)
                episode.folder = folder;

        if (episode.stop == STOP_RUNNING && !batch->prompts)
                loop_run_plain(&episode, &batch->model, http);
        else if (episode.stop == STOP_RUNNING && episode_open(&episode))
                loop_run(&episode, &batch->model, http, batch->prompts);
        if (row->snapshot_s > 0 && episode.stop != STOP_ERROR && episode.stop != STOP_INTERRUPTED)
                take_snapshot(&episode, row->snapshot_s);
        /* It will be done again from the start, and no result will name its sandbox. */
        if (episode.stop == STOP_INTERRUPTED)
                workspace_destroy(&episode.workspace);
        episode_finish(&episode);
        if (episode.key_refused)
                halt(batch, &episode.error);
        if (episode.stop == STOP_INTERRUPTED)
                return;

        AUTO_JSON cJSON *result = make_result(batch, row, &episode);
        if (results_append(&batch->results, result, &err) < 0)
                halt(batch, &err);
        else
                show_progress(batch, row, &episode);
}

static void *work(void *context)
{
        struct batch *batch = context;
        CLEANUP(http_close) struct http http = { 0 };

        for (size_t i; !interrupted() && (i = batch->next_row++) < batch->rows.count;)
                if (batch->rows.items[i].wanted)
                        run_row(batch, &batch->rows.items[i], &http);
        return NULL;
}

static int raise_descriptor_limit(size_t workers, struct error *err)
{
        struct rlimit limit;
        if (getrlimit(RLIMIT_NOFILE, &limit) < 0)
                return error_errno(err, errno, "read the limit on open files");
        limit.rlim_cur = limit.rlim_max;
        if (setrlimit(RLIMIT_NOFILE, &limit) < 0 || limit.rlim_max < (workers + 2) * DESCRIPTORS_PER_WORKER)
                return error_set(err, ERR_LIMIT_EXCEEDED,
                                 "%zu workers need %zu open files; raise 'ulimit -Hn', or use fewer", workers,
                                 (workers + 2) * DESCRIPTORS_PER_WORKER);
        return 0;
}

static int run_workers(struct batch *batch, struct error *err)
{
        size_t count = MIN((size_t)batch->options->num_workers, batch->wanted);
        AUTO_FREE pthread_t *threads = calloc(count + 1, sizeof(*threads));
        pthread_attr_t attributes;
        size_t started = 0;
        int code = 0;

        if (!threads)
                return error_errno(err, ENOMEM, "start the workers");
        if (raise_descriptor_limit(count, err) < 0)
                return -EMFILE;
        pthread_attr_init(&attributes);
        pthread_attr_setstacksize(&attributes, WORKER_STACK_BYTES);
        batch->start_usec = now_usec();
        while (started < count && (code = pthread_create(&threads[started], &attributes, work, batch)) == 0)
                started++;
        pthread_attr_destroy(&attributes);

        if (code != 0) {
                error_format_errno(err, code, "start worker %zu of %zu", started + 1, count);
                halt(batch, err);
        }
        while (started > 0)
                pthread_join(threads[--started], NULL);
        return 0;
}

/* Finds a missing daemon now, rather than once for each row, and settles the profile for all. */
static int settle_profile(struct batch *batch, struct workspace *probe, struct error *err)
{
        if (workspace_connect(probe, batch->options->socket, batch->options->profile, err) < 0)
                return -EIO;
        workspace_close(probe);
        for (size_t i = 0; i < batch->rows.count; i++) {
                struct task *task = &batch->rows.items[i].task;
                task->profile = task->profile ?: probe->profile;
        }
        display_line("Sandboxes: image %s, profile %s", image_name(batch->options->image), probe->profile);
        return 0;
}

static int prepare(struct batch *batch, struct error *err)
{
        const struct options *options = batch->options;

        if (model_init(&batch->model, options, err) < 0)
                return -EINVAL;
        if (strcmp(options->mode, "llm") != 0) {
                batch->prompts = prompt_load(options->prompt_config, err);
                if (!batch->prompts)
                        return -EINVAL;
        }
        if (rows_load(&batch->rows, options, batch->prompts, err) < 0 ||
            results_open(&batch->results, options, &batch->rows, err) < 0)
                return -EINVAL;

        for (size_t i = 0; i < batch->rows.count; i++)
                batch->wanted += batch->rows.items[i].wanted;
        display_line("%zu of %zu tasks to do, by %s at %s", batch->wanted, batch->rows.count, batch->model.name,
                     buffer_text(&batch->model.shown_url));
        return 0;
}

int command_batch(const struct options *options, struct error *err)
{
        CLEANUP(batch_free)
        struct batch batch = { .options = options, .results.fd = -1, .lock = PTHREAD_MUTEX_INITIALIZER };
        CLEANUP(workspace_close) struct workspace probe = { 0 };

        if (prepare(&batch, err) < 0 ||
            (batch.prompts && batch.wanted > 0 && settle_profile(&batch, &probe, err) < 0) ||
            run_workers(&batch, err) < 0)
                return -EIO;

        size_t errors = batch.stops[STOP_ERROR];
        display_heading("%zu submitted, %zu out of budget, %zu errors, %zu not done", batch.stops[STOP_SUBMITTED],
                        batch.stops[STOP_STEP_LIMIT] + batch.stops[STOP_TOKEN_LIMIT], errors,
                        batch.wanted - batch.ended);
        display_line("Results are in %s", options->out);
        if (batch.halted) {
                *err = batch.fault;
                return -EIO;
        }
        if (batch.ended < batch.wanted)
                return EXIT_INTERRUPTED;
        if (errors > 0)
                return error_set(err, ERR_IO, "%zu of the tasks ended in an error; the same command tries those again",
                                 errors);
        return EXIT_SUBMITTED;
}
