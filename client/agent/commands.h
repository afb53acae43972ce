/* Each command returns an exit code, or a negative errno with `err` set. */
#pragma once

#include "agent/episode.h"

int command_run(const struct options *options, struct error *err);
int command_replay(const struct options *options, struct error *err);
int command_collect(const struct options *options, struct error *err);
int command_batch(const struct options *options, struct error *err);
int command_build(const struct options *options, struct error *err);

/* What `run` and `replay` share. Opens an episode to be watched, and makes the folder for it. */
int run_begin(struct episode *episode, char folder[PATH_MAX], struct error *err);

/* Finishes it, and shows how it went. */
int run_end(struct episode *episode, struct error *err);
int run_show_end(const struct episode *episode, struct error *err);

/* From a trajectory.json, or its folder. */
cJSON *trajectory_load(const char *given, struct error *err);
