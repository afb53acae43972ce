#include <curl/curl.h>

#include "agent/commands.h"
#include "agent/inside.h"
#include "agent/interrupt.h"
#include "agent/secret.h"
#include "agent/text.h"
#include "base/log.h"

static int check_run(const struct options *options, struct error *err)
{
        if (!options->query || !*skip_space(options->query))
                return error_set(err, ERR_INVALID_PARAMS, "give the task with --query");
        if (!options->inside && (options->detach || options->gateway || options->max_requests))
                return error_set(err, ERR_INVALID_PARAMS, "--detach, --gateway and --max_requests need --inside");
        if (options->inside && options->confirm)
                return error_set(
                        err, ERR_INVALID_PARAMS,
                        "a loop --inside has nobody to --confirm with; use a profile whose rules ask for approval");
        return 0;
}

static int check_batch(const struct options *options, struct error *err)
{
        if (!options->tasks || !options->out)
                return error_set(err, ERR_INVALID_PARAMS, "give both --tasks and --out");
        if (strcmp(options->mode, "llm") != 0 && strcmp(options->mode, "llm-in-sandbox") != 0)
                return error_set(err, ERR_INVALID_PARAMS, "--mode is llm-in-sandbox or llm, not '%s'", options->mode);
        if (options->save_responses && !options->output_dir)
                return error_set(err, ERR_INVALID_PARAMS, "--save_litellm_response needs --output_dir");
        return 0;
}

static int check_replay(const struct options *options, struct error *err)
{
        return options->trajectory ? 0 : error_set(err, ERR_INVALID_PARAMS, "name the trajectory.json to replay");
}

static int check_collect(const struct options *options, struct error *err)
{
        return options->trajectory ? 0 : error_set(err, ERR_INVALID_PARAMS, "name the folder that 'run --inside' made");
}

static const struct entry {
        const char *name;
        enum command command;
        int (*check)(const struct options *options, struct error *err);
        int (*run)(const struct options *options, struct error *err);
        const char *usage;
        const char *summary;
} entries[] = {
        { "run", COMMAND_RUN, check_run, command_run, "--query TEXT --llm_name NAME",
          "Let a model do a task in a new sandbox" },
        { "collect", COMMAND_COLLECT, check_collect, command_collect, "FOLDER",
          "Wait for a run that is inside its sandbox, and save its result" },
        { "batch", COMMAND_BATCH, check_batch, command_batch, "--tasks IN.jsonl --out OUT.jsonl --llm_name NAME",
          "Do many tasks at once, and resume where an earlier batch stopped" },
        { "replay", COMMAND_REPLAY, check_replay, command_replay, "TRAJECTORY",
          "Execute a run's actions again, and show where the observations differ" },
        { "build", COMMAND_BUILD, NULL, command_build, "[--image_name NAME]",
          "Build an image, as 'sbxctl image build' does" },
};

static void print_commands(FILE *out)
{
        fputs("Usage: sbx-agent COMMAND [FLAG...]\n\n", out);
        for (size_t i = 0; i < ARRAY_SIZE(entries); i++)
                fprintf(out, "  %-8s %s\n", entries[i].name, entries[i].summary);
        fputs("\n'sbx-agent COMMAND --help' lists a command's flags.\n", out);
}

static int report(struct error *err, enum exit_code code)
{
        secret_mask(err->message);
        log_error("%s", err->message);
        return code;
}

static int run_entry(const struct entry *entry, char **arguments)
{
        AUTO_OPTIONS struct options options;
        struct error err;

        if (options_parse(&options, entry->command, arguments, &err) < 0)
                return report(&err, EXIT_USAGE);
        if (options.help) {
                printf("Usage: sbx-agent %s %s [FLAG...]\n%s.\n\n", entry->name, entry->usage, entry->summary);
                options_print_flags(entry->command);
                return EXIT_SUCCESS;
        }
        if (entry->check && entry->check(&options, &err) < 0)
                return report(&err, EXIT_USAGE);

        if (interrupt_install(&err) < 0)
                return report(&err, EXIT_FAILED);
        curl_global_init(CURL_GLOBAL_DEFAULT);
        int code = entry->run(&options, &err);
        curl_global_cleanup();
        return code < 0 ? report(&err, interrupted() && err.kind == ERR_CANCELLED ? EXIT_INTERRUPTED : EXIT_FAILED)
                        : code;
}

int main(int count, char **arguments)
{
        const char *name = count > 1 ? arguments[1] : "";

        for (size_t i = 0; i < ARRAY_SIZE(entries); i++)
                if (strcmp(name, entries[i].name) == 0)
                        return run_entry(&entries[i], arguments + 2);

        if (strcmp(name, INSIDE_START) == 0 || strcmp(name, INSIDE_REPORT) == 0) {
                struct error err;
                int r = strcmp(name, INSIDE_START) == 0 ? inside_start(&err) : inside_report(&err);
                return r < 0 ? report(&err, EXIT_FAILED) : EXIT_SUCCESS;
        }
        if (strcmp(name, "--version") == 0) {
                puts("sbx-agent " SBX_VERSION);
                return EXIT_SUCCESS;
        }
        if (strcmp(name, "--help") == 0 || strcmp(name, "-h") == 0 || strcmp(name, "help") == 0) {
                print_commands(stdout);
                return EXIT_SUCCESS;
        }
        if (*name)
                log_error("unknown command '%.*s'", (int)strcspn(name, "= "), name);
        print_commands(stderr);
        return EXIT_USAGE;
}
