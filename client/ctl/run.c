#include <string.h>

#include "ctl/cache.h"
#include "ctl/collect.h"
#include "ctl/create.h"
#include "ctl/exec.h"
#include "ctl/output.h"
#include "ctl/request.h"

/* Docker takes the image as the first word. */
static void mention_if_image(struct invocation *invocation, const char *program)
{
        struct error ignored;
        AUTO_JSON cJSON *result = invocation->sbx ? sbx_call(invocation->sbx, "image_list", NULL, &ignored) : NULL;
        const cJSON *image;

        cJSON_ArrayForEach(image, json_get(result, "images"))
                if (strcmp(json_text(image, "name", ""), program) == 0)
                        say("'%s' is an image; write 'sbxctl run --image %s -- PROGRAM'", program, program);
}

static char *create_for_program(struct invocation *invocation, const char *name, const cJSON *params, struct error *err)
{
        /* A sandbox that stays keeps the variables for later commands. */
        const cJSON *env = name ? json_get(params, "env") : NULL;
        char *sandbox = sandbox_create(invocation, name, env, err);

        if (!sandbox && err->kind == ERR_NOT_FOUND && !flag_given(invocation, "image") && invocation->operand_count > 0)
                mention_if_image(invocation, invocation->operands[0]);
        return sandbox;
}

static char *create_with_caches(struct invocation *invocation, const char *name, const cJSON *params,
                                struct caches *caches, struct error *err)
{
        for (;;) {
                AUTO_FREE char *sandbox = create_for_program(invocation, name, params, err);
                if (!sandbox || caches_restore(caches, invocation, sandbox))
                        return TAKE_PTR(sandbox);
                sandbox_discard(invocation, sandbox);
        }
}

static int run_in_new_sandbox(struct invocation *invocation, char *const *argv, bool has_terminal, struct error *err)
{
        const char *name = flag_value(invocation, "name");
        CLEANUP(caches_free) struct caches caches = { .store.fd = -1 };

        if (name && flag_given(invocation, "standalone"))
                return error_set(err, ERR_INVALID_PARAMS, "--name keeps a sandbox, which --standalone cannot do");
        AUTO_JSON cJSON *params = program_describe(invocation, argv, has_terminal, err);
        if (!params || caches_open(&caches, invocation, err) < 0 || outputs_prepare(invocation, err) < 0)
                return -EINVAL;
        AUTO_FREE char *sandbox = create_with_caches(invocation, name, params, &caches, err);
        if (!sandbox)
                return -EIO;

        int status = program_run(invocation, sandbox, TAKE_PTR(params), err);
        if (status == EXIT_NO_SUCH_PROGRAM)
                mention_if_image(invocation, argv[0]);
        if (!outputs_collect(invocation, sandbox) && status == EXIT_SUCCESS)
                status = EXIT_OWN_FAULT;
        if (status == EXIT_SUCCESS)
                caches_save(&caches, invocation->sbx, sandbox);
        /* An unnamed sandbox ends with the connection, and nobody need wait for that. */
        if (name && flag_given(invocation, "rm"))
                sandbox_discard(invocation, sandbox);
        return status;
}

static int run_run(struct invocation *invocation, struct error *err)
{
        bool has_terminal = flag_given(invocation, "tty");

        if (invocation->operand_count > 0)
                return run_in_new_sandbox(invocation, invocation->operands, has_terminal, err);
        if (has_terminal)
                return run_in_new_sandbox(invocation, interactive_shell, true, err);
        return error_set(err, ERR_INVALID_PARAMS,
                         "name a program, as in 'sbxctl run -- echo hi', or try 'sbxctl shell'");
}

static const struct flag run_flags[] = {
        { "output", 'o', "[PATH:]HOST_PATH",
          "Afterwards, even on failure, copy PATH (default: /testbed/output) to the host", VALUE_FILE },
        { "cache", 0, "KEY:PATH", "Start with the folder PATH as the last successful run with this KEY left it" },
        { "name", 0, "NAME", "Keep the sandbox, under this name" },
        { "rm", 0, NULL, "Destroy it afterwards, even if it has a name" },
        { 0 },
};

static const struct flag private_policy_flags[] = {
        { "policy-dir", 0, "DIR", "With --standalone: a folder of more profiles", VALUE_FILE },
        { 0 },
};

const struct command command_run = {
        .name = "run",
        .operands = "[--] PROGRAM [ARGUMENT...]",
        .max_operands = ANY_NUMBER,
        .program_at = 1,
        .passes_status = true,
        .summary = "Run a program in a new sandbox",
        .description = "Make a sandbox, run a program in it without a shell, and throw the sandbox away. Stdin, stdout, "
                       "stderr and the exit status pass through. So does Ctrl-C, and the third one kills.\n\n"
                       "The status is 124 after a timeout, 125 if sbxctl or the daemon failed, 126 if the program "
                       "could not be run, and 127 if it was not found.",
        .flags = { sandbox_flags, program_flags, environment_flags, run_flags, standalone_flags, private_policy_flags },
        .examples = {
                { "sbxctl run -- python3 -c 'print(6 * 7)'", "Run a program in a sandbox of its own" },
                { "sbxctl run --memory 2G --cpus 1 --timeout 30s -- python3 - <untrusted.py" },
                { "sbxctl run --profile ci -v .:/src:cow -w /src -o logs:logs -- make test",
                  "Test this folder without changing it, and bring back /src/logs" },
                { "sbxctl run --profile packages --cache pip:/root/.cache/pip -- pip install rich",
                  "Download it only the first time" },
                { "sudo sbxctl run --standalone -- uname -a", "With no service running" },
        },
        .run = run_run,
};

static int run_shell(struct invocation *invocation, struct error *err)
{
        bool has_terminal = isatty(STDIN_FILENO) || flag_given(invocation, "tty");

        if (invocation->operand_count == 0)
                return run_in_new_sandbox(invocation, interactive_shell, has_terminal, err);
        for (const struct flag *flag = sandbox_flags; flag->name; flag++)
                if (flag_given(invocation, flag->name))
                        return error_set(err, ERR_INVALID_PARAMS,
                                         "--%s describes a new sandbox; leave out either it or '%s'", flag->name,
                                         invocation->operands[0]);
        return program_run_in_operand(invocation, interactive_shell, has_terminal, err);
}

const struct command command_shell = {
        .name = "shell",
        .operands = "[SANDBOX]",
        .max_operands = 1,
        .first_kind = VALUE_SANDBOX,
        .passes_status = true,
        .summary = "Open an interactive shell in a sandbox",
        .description = "Open bash, or sh in an image without it, on your terminal. With no SANDBOX, a new one is made "
                       "from the options, and ends with the shell.",
        .flags = { program_flags, environment_flags, sandbox_flags, standalone_flags },
        .examples = {
                { "sbxctl shell work" },
                { "sbxctl shell --image minimal", "Look around an image" },
        },
        .run = run_shell,
};
