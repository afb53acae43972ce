/*
 * The tool channel: how a program in a sandbox calls the model's tools on that same sandbox.
 *
 * Requests are frames, since sbxd parses no JSON that a sandbox wrote; they name no sandbox and no method. Replies and
 * notifications are the JSON lines of `tool_call`. One call runs at a time, and any other frame ends the connection.
 *
 * A value is a record with one of: text; number (the bytes of a double); flag; list (a record of values called `item`);
 * object (any number: its members are left out). With none of them it is null.
 */
#pragma once

#include "base/json.h"
#include "wire/frame.h"

/* An abstract Unix socket, which belongs to the sandbox's network namespace. */
#define CHANNEL_SOCKET "sbx-tools"

enum channel_frame {
        /* name; then `argument`s, which are values with a `key`, or `fault`: why the model's text was no JSON */
        CHANNEL_CALL = FRAME_FIRST_REQUEST,
        CHANNEL_CANCEL,
};

/* For the sandbox. `arguments` is the text that the model wrote. */
void channel_write_call(struct buffer *out, uint32_t call, const char *name, const char *arguments);

/* For sbxd: the parameters `name` and `arguments` of tool_call. A string in the second is the fault. */
cJSON *channel_read_call(struct fields fields);
