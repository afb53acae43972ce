/*
 * A write to a sparse disk seems to succeed even when the host has no room for it, and the data is lost later. So while
 * the state folder's disk is below its reserve, the sandboxes that could take more of it are frozen.
 */
#pragma once

#include "server/sandbox.h"

/* Starts watching the free space. */
int stall_open(struct server *server, struct error *err);

/* Fails with the reason if the sandbox is stalled. */
int stall_check(const struct sandbox *sandbox, struct error *err);
