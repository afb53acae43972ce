/* This program in a sandbox of any image: it brings its own libraries and its own loader. */
#pragma once

#include "agent/workspace.h"

int bundle_upload(struct workspace *workspace, struct error *err);

/* The parameters of an `exec` that gives the copy a command. */
cJSON *bundle_exec_params(const struct workspace *workspace, const char *command);
