/* Children of sbx-init, which get nothing of its own. */
#pragma once

#include "base/error.h"

/* Notes what the workload is to inherit, then takes for sbx-init all the descriptors that it may have. */
void spawn_init(void);

/* fork(2), after which the child has only `fds`, as 0, 1 and 2; -1 is /dev/null. Returns a negative errno on failure.
 */
pid_t spawn_worker(const int fds[3], struct error *err);

/* The same, for a child that will exec: it has its own session, default signals, and is first in line at an OOM. */
pid_t spawn_workload(const int fds[3], struct error *err);

/* Starts a shell as such a child, in `cwd`, with its script on stdin. */
pid_t spawn_shell(const char *path, const char *cwd, int script_fd, struct error *err);
