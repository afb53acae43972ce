/* sbxd's side of wire/channel.h. */
#pragma once

#include "server/sandbox.h"

/* Notes that it is to have one. */
int channel_request(struct sandbox *sandbox, struct error *err);

/* Starts listening in a running sandbox, if it is to have a channel. After a failure it goes on trying. */
int channel_open(struct sandbox *sandbox, struct error *err);
void channel_close(struct sandbox *sandbox);

/* For a connection that came by a channel. Acts on its next frame; returns false when it needs more input. */
bool channel_serve(struct connection *connection);
void channel_forget(struct connection *connection);
