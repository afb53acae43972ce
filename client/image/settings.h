#pragma once

#include "base/json.h"

/* Makes the layer that holds a configuration's Env, WorkingDir and User. Leaves `tar` empty if it has none of them. */
int settings_make_layer(const cJSON *config, struct buffer *tar, struct error *err);
