/* The sandbox's side of wire/channel.h. */
#pragma once

#include "base/json.h"

/* Gives what `tool_call` does. It waits for a daemon that is away, and an interrupt cancels the call. */
cJSON *channel_tool_call(const char *name, const char *arguments, struct error *err);
