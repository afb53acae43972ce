/*
 * A run whose loop is in its sandbox. The host's sbx-agent copies itself there with a job (launch.c), and starts that
 * copy (inside.c). From then on the run needs nothing on the host but sbxd: the model is behind a gateway, and the
 * tools are behind the tool channel. Whoever wants the result starts a second copy that reports on the first
 * (collect.c).
 */
#pragma once

#include "agent/episode.h"

#define INSIDE_FOLDER "/var/lib/sbx-agent"
#define INSIDE_JOB "job.json"

/* The copy's commands, which are not for users. */
#define INSIDE_START "inside-start"
#define INSIDE_REPORT "inside-report"

/* A report is records, each one of these letters, a text and a NUL. A byte on its input stops the loop. */
#define REPORT_TRAJECTORY 'T'
#define REPORT_WARNING 'W'

int inside_start(struct error *err);
int inside_report(struct error *err);

/* `sbx-agent run --inside`. Returns as a command does. */
int launch_run(const struct options *options, struct task *task, const cJSON *prompts, struct error *err);

/* Shows a run until it ends, saves it, and ends its sandbox. Returns as a command does. */
int collect_run(struct episode *episode, struct error *err);
