/* Settles how the loop will reach its model, makes its sandbox and starts it there. */
#include <inttypes.h>

#include "agent/bounds.h"
#include "agent/bundle.h"
#include "agent/commands.h"
#include "agent/display.h"
#include "agent/inside.h"
#include "agent/loop.h"
#include "agent/secret.h"
#include "agent/text.h"
#include "base/io.h"
#include "wire/egress.h"

#define USUAL_GATEWAY "model"
#define OWN_GATEWAY "sbx-agent"

struct launch {
        struct options options; /* with the address behind the profile's gateway, if that is used */
        struct workspace planner;
        struct model model;
        const cJSON *offered; /* the profile's gateway that is used, or NULL */
        int64_t max_requests;
        cJSON *gateways; /* for the create */
        cJSON *job;
};

static void launch_free(struct launch *launch)
{
        workspace_close(&launch->planner);
        model_free(&launch->model);
        cJSON_Delete(launch->gateways);
        cJSON_Delete(launch->job);
}

static size_t size_without_slashes(const char *url)
{
        size_t size = strlen(url);
        while (size > 0 && url[size - 1] == '/')
                size--;
        return size;
}

static bool is_same_url(const char *one, const char *other)
{
        size_t size = size_without_slashes(one);
        return size == size_without_slashes(other) && strncmp(one, other, size) == 0;
}

static int choose_gateway(struct launch *launch, const cJSON *offered, struct error *err)
{
        struct options *options = &launch->options;
        const char *profile = launch->planner.profile;
        const cJSON *gateway = json_get(offered, options->gateway ?: USUAL_GATEWAY);
        bool leads_there = !options->llm_base_url || is_same_url(options->llm_base_url, json_text(gateway, "url", ""));

        if (options->gateway && !gateway)
                return error_set(err, ERR_NOT_FOUND, "profile '%s' has no gateway '%s'; see 'sbxctl policy show %s'",
                                 profile, options->gateway, profile);
        if (gateway && (options->gateway || leads_there)) {
                if (options->api_key)
                        display_warning("your key is not used: gateway '%s' of profile '%s' has its own",
                                        gateway->string, profile);
                launch->offered = gateway;
                options->llm_base_url = json_text(gateway, "url", "");
        }
        if (!options->llm_base_url && !options->api_key)
                return error_set(err, ERR_INVALID_PARAMS,
                                 "--inside needs a gateway to the model: give --api_key or --llm_base_url for one of "
                                 "your own, or a --profile that has one called '" USUAL_GATEWAY "', which '%s' has not",
                                 profile);
        return 0;
}

/* It leads to the one path that the loop needs, so the key is good for nothing else. */
static void describe_own_gateway(const struct launch *launch, cJSON *gateway)
{
        const char *url = buffer_text(&launch->model.url);
        const char *header = provider_find(launch->options.llm_name)->key_header;
        const char *scheme = skip_space(strchr(header, ':') + 1);
        char prefix[LIMIT_NAME_BYTES];

        json_set_bytes(gateway, "url", url, strcspn(url, "?"));
        if (!launch->options.api_key)
                return;
        FORMAT(prefix, "%s%s", scheme, *scheme ? " " : "");
        json_set_bytes(gateway, "header", header, strcspn(header, ":"));
        json_set_text(gateway, "prefix", prefix);
        json_set_text(gateway, "secret", launch->options.api_key);
}

static const char *path_of(const char *url)
{
        const char *host = strstr(url, "://") + strlen("://");
        return host + strcspn(host, "/?");
}

static void plan_gateway(struct launch *launch)
{
        const struct options *options = &launch->options;
        const char *name = launch->offered ? launch->offered->string : OWN_GATEWAY;
        cJSON *gateway = cJSON_AddObjectToObject(launch->gateways, name);
        AUTO_BUFFER struct buffer url = { 0 };

        launch->max_requests = MIN(options->max_requests ?: 2 * options->max_steps + AGENT_SPARE_REQUESTS,
                                   json_integer(launch->offered, "max_requests", INT64_MAX));
        json_set_integer(gateway, "max_requests", launch->max_requests);
        if (!launch->offered)
                describe_own_gateway(launch, gateway);

        const char *path = path_of(buffer_text(&launch->model.url));
        size_t covered = size_without_slashes(path_of(json_text(launch->offered ?: gateway, "url", "://")));
        buffer_printf(&url, EGRESS_GATEWAY_URL "%s%s", name, path + MIN(covered, strlen(path)));
        json_set_text(launch->job, "url", buffer_text(&url));
        json_set_text(launch->job, "shown_url", buffer_text(&launch->model.shown_url));
}

/* The loop cannot ask the daemon about its profile, so it is given the answers. */
static int plan(struct launch *launch, const char *profile, struct error *err)
{
        const struct options *options = &launch->options;
        const char *format = provider_find(options->llm_name)->dialect->tool_format;
        cJSON *answers = cJSON_AddObjectToObject(launch->job, "answers");

        if (workspace_connect(&launch->planner, options->socket, profile, err) < 0 ||
            !json_set(answers, "tools", workspace_tools(&launch->planner, format, options->run_code, err)))
                return -EIO;
        const cJSON *policy = json_set(answers, "policy_show", workspace_policy(&launch->planner, err));
        if (!policy || choose_gateway(launch, json_get(json_get(policy, "network"), "gateways"), err) < 0 ||
            model_init(&launch->model, options, err) < 0)
                return -EINVAL;
        plan_gateway(launch);
        workspace_close(&launch->planner);
        return 0;
}

static int write_job(struct launch *launch, struct episode *episode, const cJSON *prompts, struct error *err)
{
        const struct task *task = episode->task;
        AUTO_JSON cJSON *job = cJSON_Duplicate(launch->job, true);
        AUTO_BUFFER struct buffer text = { 0 };

        /* Of the profile, the prompt needs only what the sandbox can reach. */
        cJSON *answers = json_get(job, "answers");
        cJSON *network = cJSON_DetachItemFromObjectCaseSensitive(json_get(answers, "policy_show"), "network");
        cJSON_DeleteItemFromObjectCaseSensitive(network, "gateways");
        json_set(json_set(answers, "policy_show", cJSON_CreateObject()), "network", network);

        json_set(job, "options", options_export(episode->options));
        json_set_copy(job, "prompts", prompts);
        json_set_text(job, "problem", task->problem);
        json_set_text(job, "working_dir", task->layout.working_dir);
        json_set_text(job, "input_dir", task->layout.input_dir);
        json_set_text(job, "output_dir", task->layout.output_dir);
        secret_mask_json(job);
        json_print(&text, job);
        return workspace_write(&episode->workspace, INSIDE_FOLDER "/" INSIDE_JOB, buffer_text(&text), err);
}

static int start_loop(struct workspace *workspace, struct error *err)
{
        cJSON *params = bundle_exec_params(workspace, INSIDE_START);
        json_set_integer(params, "timeout_s", LIMIT_START_S);
        AUTO_JSON cJSON *result = sbx_call(workspace->sbx, "exec", params, err);

        if (!result) {
                error_prefix(err, "cannot start the loop in the sandbox");
                return -EIO;
        }
        if (json_integer(result, "exit_code", -1) != 0)
                return error_set(err, ERR_IO, "the loop did not start in the sandbox (exit code %" PRId64 "): %s",
                                 json_integer(result, "exit_code", -1), json_text(result, "stderr", ""));
        return 0;
}

/* The folder names the sandbox before anything lasting runs there, so that no run is left without a way to it. */
static int start(struct launch *launch, struct episode *episode, const cJSON *prompts, struct error *err)
{
        cJSON_AddTrueToObject(episode->metadata, "inside");
        cJSON_AddBoolToObject(episode->metadata, "keep", episode->options->keep);
        cJSON_AddBoolToObject(episode->metadata, "save_responses", episode->options->save_responses);
        json_set_text(episode->metadata, "sandbox", episode->workspace.sandbox);
        if (!episode_save(episode)) {
                *err = episode->error;
                return -EIO;
        }
        if (write_job(launch, episode, prompts, err) < 0 || bundle_upload(&episode->workspace, err) < 0)
                return -EIO;
        return start_loop(&episode->workspace, err);
}

int launch_run(const struct options *options, struct task *task, const cJSON *prompts, struct error *err)
{
        CLEANUP(launch_free)
        struct launch launch = { .options = *options, .gateways = cJSON_CreateObject(), .job = cJSON_CreateObject() };
        char folder[PATH_MAX];

        if (plan(&launch, task->profile, err) < 0)
                return -EINVAL;
        task->profile = launch.planner.profile;
        task->gateways = launch.gateways;
        AUTO_EPISODE struct episode episode;
        episode_init(&episode, options, task);
        if (run_begin(&episode, folder, err) < 0)
                return -EIO;
        display_line("Model %s at %s, through %s gateway, for at most %" PRId64 " requests", launch.model.name,
                     buffer_text(&launch.model.shown_url), launch.offered ? "the profile's" : "your own",
                     launch.max_requests);

        if (start(&launch, &episode, prompts, &episode.error) < 0) {
                episode_fail(&episode);
                workspace_destroy(&episode.workspace);
                return run_end(&episode, err);
        }
        display_line("The loop runs inside the sandbox. To see and save its result: sbx-agent collect %s", folder);
        return options->detach ? EXIT_SUCCESS : collect_run(&episode, err);
}
