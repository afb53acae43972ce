/*
 * Every step runs in one unnamed sandbox, as its root. The proxy, the mirrors and secrets reach it as variables, which
 * a commit does not keep. What they leave in files is removed by the last step.
 */
#include "base/io.h"
#include "ctl/derivation.h"
#include "ctl/image_import.h"
#include "ctl/output.h"
#include "ctl/request.h"
#include "ctl/session.h"
#include "wire/image_settings.h"

#define BUILD_PROFILE "packages"

#define NEEDS(program, hint) \
        "command -v " program " >/dev/null || { echo 'the image has no " program "; " hint "' >&2; exit 127; }\n"

static const char install_packages[] =
        NEEDS("apt-get", "install with a run: line") "export DEBIAN_FRONTEND=noninteractive\n"
                                                     "apt-get -q update --error-on=any\n"
                                                     "apt-get -qy install --no-install-recommends \"$@\"\n"
                                                     "apt-get clean\n";

static const char install_requirements[] =
        NEEDS("python3", "add python3-pip to packages:") "PIP_BREAK_SYSTEM_PACKAGES=1 python3 -m pip install "
                                                         "--no-cache-dir --progress-bar off \"$@\"\n";

static const char run_command[] =
        "if command -v bash >/dev/null; then exec bash -ec \"$1\"; fi; exec /bin/sh -ec \"$1\"\n";

/* Takes whether to keep apt's lists, and the settings. It undoes adopt_apt_sources() of guest/network.c. */
static const char tidy[] = "if [ -e /etc/apt/sources.list.d/sbx-host.list ]; then\n"
                           "  rm /etc/apt/sources.list.d/sbx-host.list\n"
                           "  for file in /etc/apt/sources.list /etc/apt/sources.list.d/debian.sources "
                           "/etc/apt/sources.list.d/ubuntu.sources\n"
                           "  do [ ! -e $file.disabled ] || mv $file.disabled $file; done\n"
                           "  set -- drop \"$2\"\n"
                           "fi\n"
                           "[ $1 = keep ] || rm -rf /var/lib/apt/lists/* /var/cache/apt/*.bin\n"
                           "rm -rf /root/.cache/pip /root/.cache/uv /root/.npm/_cacache /root/.npm/_logs\n"
                           "[ -z \"$2\" ] || printf '\\n%s' \"$2\" >>" IMAGE_SETTINGS "\n";

struct build {
        struct sbx *sbx;
        const struct derivation *recipe;
        const char *sandbox;
        const char *cwd; /* NULL for the image's own */
};

/* Takes `arguments`. */
static int run_step(const struct build *build, const char *label, const char *script, cJSON *arguments,
                    struct error *err)
{
        const struct session_options options = { .input_fd = -1, .output_fd = STDERR_FILENO };
        AUTO_JSON cJSON *owned = arguments;
        cJSON *params = sbx_params(build->sandbox);
        cJSON *argv = json_set(params, "argv",
                               cJSON_CreateStringArray((const char *[]){ "/bin/sh", "-ec", script, "sh" }, 4));
        const cJSON *argument;

        cJSON_ArrayForEach(argument, owned)
                cJSON_AddItemToArray(argv, cJSON_Duplicate(argument, false));
        json_set_text(params, "user", "0");
        json_set_text(params, "cwd", build->cwd);
        json_set(params, "env", cJSON_Duplicate(build->recipe->env, true));
        AUTO_JSON cJSON *result = session_run(build->sbx, "exec", params, &options, err);
        if (!result)
                return -EIO;
        int status = (int)json_integer(result, "exit_code", 1);
        if (status == 0)
                return 0;
        return error_set(err, ERR_IO, "%s%s failed with status %d%s, and no image was changed", build->recipe->path,
                         label, status, json_flag(result, "oom_killed", false) ? " at the memory limit" : "");
}

static cJSON *words(const char *first, const char *second)
{
        return cJSON_CreateStringArray((const char *[]){ first, second }, second ? 2 : 1);
}

static int install(const struct build *build, const char *label, const char *script, const cJSON *list,
                   struct error *err)
{
        return cJSON_GetArraySize(list) > 0 ? run_step(build, label, script, cJSON_Duplicate(list, true), err) : 0;
}

static int follow(struct build *build, struct error *err)
{
        const struct derivation *recipe = build->recipe;
        const cJSON *command;

        if (install(build, ": installing its packages", install_packages, recipe->packages, err) < 0 ||
            install(build, ": pip", install_requirements, recipe->pip, err) < 0 ||
            (recipe->workdir &&
             run_step(build, ": making its workdir", "mkdir -p \"$1\"", words(recipe->workdir, NULL), err) < 0))
                return -EIO;
        build->cwd = recipe->workdir;
        cJSON_ArrayForEach(command, recipe->commands) {
                char label[64];
                FORMAT(label, ":%d: the command", (int)json_integer(command, "line", 0));
                say("run: %s", json_text(command, "command", ""));
                if (run_step(build, label, run_command, words(json_text(command, "command", ""), NULL), err) < 0)
                        return -EIO;
        }
        build->cwd = "/";
        return run_step(build, ": tidying up", tidy,
                        words(recipe->keeps_lists ? "keep" : "drop", buffer_text(&recipe->settings)), err);
}

int derivation_build(struct invocation *invocation, const struct derivation *recipe, const char *name,
                     struct error *err)
{
        AUTO_JSON cJSON *params = cJSON_CreateObject();
        json_set_text(params, "image", recipe->from);
        json_set_text(params, "profile", flag_value(invocation, "profile") ?: BUILD_PROFILE);
        if (request_put_secrets(invocation, params, err) < 0)
                return -EINVAL;
        AUTO_JSON cJSON *created = invocation_call(invocation, "create", TAKE_PTR(params), err);
        if (!created)
                return -EIO;

        struct build build = { invocation->sbx, recipe, json_text(created, "sandbox", "") };
        if (follow(&build, err) < 0)
                return -EIO;
        params = sbx_params(build.sandbox);
        json_set_text(params, "name", name);
        AUTO_JSON cJSON *image = invocation_call(invocation, "commit", TAKE_PTR(params), err);
        return image ? image_report(invocation, "Built", image) : -EIO;
}
