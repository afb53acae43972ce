/* What the user asked for: flags first, then the environment, then a settings file, then defaults. */
#pragma once

#include "base/json.h"

enum command {
        COMMAND_RUN = 1 << 0,
        COMMAND_BATCH = 1 << 1,
        COMMAND_REPLAY = 1 << 2,
        COMMAND_BUILD = 1 << 3,
        COMMAND_COLLECT = 1 << 4,
        COMMAND_INSIDE = 1 << 5, /* the loop in a sandbox, which gets its flags from options_export() */
};

enum exit_code {
        EXIT_SUBMITTED = 0,
        EXIT_FAILED = 1,
        EXIT_USAGE = 2,
        EXIT_OUT_OF_BUDGET = 3,
        EXIT_DIFFERENT = 4,
        EXIT_INTERRUPTED = 130,
};

/* Text that was not given is NULL. */
struct options {
        const char *query, *trajectory, *tasks, *out, *mode;
        const char *llm_name, *llm_base_url, *api_key;
        const char *socket, *image, *profile;
        const char *input_dir, *output_dir, *prompt_config, *settings;
        const cJSON *extra_body;
        int64_t max_steps, max_token_limit, max_tokens_per_call, max_response_len, max_retries, request_timeout;
        int64_t num_workers, start_id, end_id;
        double temperature, price_input, price_cached, price_output;
        bool save_responses, run_code, confirm, keep, force, help;

        const char *gateway;
        int64_t max_requests;
        bool inside, detach, stop;

        bool key_in_settings;
        cJSON *storage; /* owns all that the pointers above refer to */
};

#define AUTO_OPTIONS CLEANUP(options_free)

/* Takes the arguments after the command's name, and wipes a key from them and from the environment. */
int options_parse(struct options *options, enum command command, char **arguments, struct error *err);
void options_free(struct options *options);

/* The flags that a loop needs, as an object of texts. A key is not among them. */
cJSON *options_export(const struct options *options);
int options_import(struct options *options, const cJSON *exported, struct error *err);

void options_print_flags(enum command command);

/* Our name for an image that may have been named as llm-in-sandbox's own, or not at all. */
const char *image_name(const char *given);
