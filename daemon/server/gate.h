/* Applies a profile's rules, as they are now, to calls and connections. */
#pragma once

#include "policy/rules.h"
#include "server/approvals.h"

/* Begins the call's task now or once it is approved, or refuses it. */
int gate_pass(struct call *call, struct sandbox *sandbox, struct error *err);

/* The same for a call that is no task, and reads or writes all beneath `path`. It goes on with `call->proceed`. */
int gate_pass_tree(struct call *call, struct sandbox *sandbox, enum action_kind kind, const char *path,
                   struct error *err);

/* Only reads files, by what the method table says. */
bool gate_is_reading(const struct call *call);

/* Whether a rule asks about submit or denies it. */
bool gate_holds_outputs(const struct sandbox *sandbox);

bool gate_has_host_rules(const struct sandbox *sandbox);

/* Calls `done` exactly once, perhaps at once. */
void gate_check_host(struct sandbox *sandbox, const char *host, int port, approval_done *done, void *context);

/* Fails all that waits at the gate for a sandbox that is ending. */
void gate_close(struct sandbox *sandbox, const struct error *reason);
