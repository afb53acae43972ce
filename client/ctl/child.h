/* Other programs, run on the host. */
#pragma once

#include <sys/types.h>

#include "base/error.h"

/* $TMPDIR, else /var/tmp: /tmp is often a small tmpfs. */
const char *temporary_folder(void);

/* Starts argv[0] with the given stdout and stderr. It gets SIGTERM if this process dies. Returns its pid or -errno. */
pid_t child_start(char *const *argv, int stdout_fd, int stderr_fd);

/*
 * Runs argv[0] to its end, and returns its exit status as a shell would give it. An interrupt reaches the child, and
 * takes effect here only once the child has tidied up.
 */
int child_run(char *const *argv, int stdout_fd, int stderr_fd, struct error *err);

/* Runs a checker, and prints its verdict and messages as {ok, messages}. */
int child_run_as_json(char *const *argv, struct error *err);
