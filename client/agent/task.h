#pragma once

#include "agent/options.h"
#include "lib/briefing.h"

#define DEFAULT_DOCUMENTS_DIR "/testbed/documents"

/* A problem and the sandbox that it needs. It borrows everything; what it does not need is NULL. */
struct task {
        const char *problem;
        const char *image;
        const char *profile;
        const char *host_input_dir;
        const cJSON *input_files; /* name to text */
        const char *setup;
        const cJSON *gateways; /* as `create` takes them; the sandbox then gets a tool channel too */
        struct layout layout;
};

/* Reads the keys working_dir, input_dir and output_dir of `config`, which may be NULL. */
struct layout layout_from(const cJSON *config, const char *default_input_dir);

/* Finds what is wrong with a task's input before a sandbox or a model is troubled. */
int task_check(const struct task *task, const struct options *options, struct error *err);
