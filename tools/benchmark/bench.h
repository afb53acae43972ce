/*
 * The program behind tools/bench. A measure takes one sample at a time; a row of the report sets one measure beside a
 * peer's from the same run. To add a row, write its measure and name it in main.c.
 */
#pragma once

#include "lib/sbx.h"

struct daemon {
        const char *socket;
        struct sbx *sbx;
};

struct bench {
        struct daemon pooled;
        struct daemon cold; /* runs with --pool 0 */
        const char *sbxctl;
        const char *python_script;
        const char *checkout;
        const char *image;
        const char *scratch;
        char **bubblewrap; /* its words, up to the command */

        int64_t samples; /* of each latency */
        int64_t repeats; /* of each longer measure */
        int64_t pause_ms;
        int64_t seconds;
        int64_t sandboxes;
        int64_t crowd;
        int64_t mebibytes;

        char sandbox[64]; /* the pooled daemon's sandbox for the measure in hand, if it asked for one */
        pid_t partner;    /* a process that lasts through the samples of one measure */
        int partner_fd;
};

struct unit {
        const char *name;
        bool more_is_better;
};

extern const struct unit milliseconds, seconds, microseconds, per_second, megabytes, megabytes_per_second;

struct measure {
        const char *name;
        const struct unit *unit;
        int (*sample)(struct bench *bench, const char *variant, double *value, struct error *err);
        const char *variant;
        bool needs_sandbox;
        const char *absent_without; /* a variable that tools/bench sets if this peer runs here */
        bool pauses_itself;         /* in the process that it times */
        int (*finish)(struct bench *bench, struct error *err); /* after its last sample; may be NULL */
};

/* latency.c */
extern const struct measure bare_bash, bubblewrap_start, pooled_start, pooled_start_in_turns, bare_chain,
        cold_memory_start, cold_disk_start, bash_call, python_call, sbxctl_run, busy_bare_bash, busy_bash_call,
        crun_start, runc_start, gvisor_start, docker_start;
/* load.c */
extern const struct measure bubblewrap_rate, sustained_rate, bubblewrap_idle, idle_memory, idle_disk, call_among_few,
        call_in_crowd;
/* compile.c */
extern const struct measure compile_outside, compile_inside;
/* episodes.c */
extern const struct measure bubblewrap_episodes, eval_episodes;
/* resets.c */
extern const struct measure many_bubblewraps, rl_resets;
/* bulk.c */
extern const struct measure plain_copy, copy_in, copy_out, plain_pipe, stream_out;
/* proxy.c */
extern const struct measure direct_download, proxy_http, proxy_tunnel, direct_many, proxy_many;
/* snapshots.c */
extern const struct measure archive_copy, snapshot_take, snapshot_start, unshared_copies, snapshot_forks;

/* steps.c: what the measures are made of. */

/* These create a sandbox and check its first `echo`: one sends both requests at once, and one waits for the id. */
typedef int sandbox_starter(const struct bench *bench, struct sbx *sbx, const char *storage, char id[64],
                            struct error *err);
sandbox_starter sandbox_start;
sandbox_starter sandbox_start_in_turns;
int sandbox_echo(struct sbx *sbx, const char *id, struct error *err);
int sandbox_destroy(struct sbx *sbx, const char *id, struct error *err);

/* Waits until neither daemon is building or tearing down. */
int daemons_settle(const struct bench *bench, struct error *err);

/* Starts `command` after the words of `wrapper`, which may be NULL, with `io` as its stdin and stdout unless -1. */
pid_t process_start(char *const *wrapper, const char *const *command, int io, struct error *err);

/* Anything but exit status 0 is an error. */
int process_wait(pid_t pid, const char *name, struct error *err);
int process_run(char *const *wrapper, const char *const *command, struct error *err);

/* Runs a Python script, with its arguments, that times itself and writes one double. */
int script_sample(const char *const *script, double *value, struct error *err);

#define COMMAND(...) ((const char *const[]){ __VA_ARGS__, NULL })

double seconds_now(void);
