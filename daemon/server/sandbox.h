/*
 * A sandbox as the daemon knows it: a folder, a cgroup and one socket to its init. It is freed when it has been torn
 * down and nobody has a claim on it; until then, an ended sandbox can still say why it ended.
 */
#pragma once

#include "base/random.h"
#include "sandbox/cgroup.h"
#include "sandbox/spec.h"
#include "server/call.h"
#include "server/layers.h"

/* What a sandbox is built from. Sandboxes with equal blueprints are interchangeable until they are used. */
struct blueprint {
        struct user *owner;
        char image[LIMIT_NAME_BYTES + 1];
        char digest[DIGEST_SIZE];
        struct layer *layers; /* whoever keeps a blueprint holds a reference */
        char profile[LIMIT_NAME_BYTES + 1];
        bool in_memory;
        bool preallocated;
        unsigned tools;
        enum network_mode network;
        struct allowance limits;
};

struct limit_counts {
        int64_t oom_kills;
        int64_t refused_forks;
};

enum sandbox_state {
        SANDBOX_STARTING, /* calls may be sent already; they wait in the socket */
        SANDBOX_RUNNING,
        SANDBOX_ENDING,
        SANDBOX_ENDED,
};

struct sandbox {
        TAILQ_ENTRY(sandbox) link;
        struct server *server;
        char id[RANDOM_ID_SIZE];
        char place[RANDOM_ID_SIZE]; /* names its folder and cgroup; the same as `id` until a rollback */
        int64_t rollbacks;
        char name[LIMIT_NAME_BYTES + 1]; /* empty if unnamed */
        struct blueprint blueprint;
        cJSON *mounts;
        cJSON *variables; /* `env` and `secrets` as they were given, or NULL */
        cJSON *gateways;  /* those of its create */
        struct channel *channel;
        struct buffer secrets; /* for base/mask.h */
        uid_t first_host_id;
        double created; /* seconds since 1970 */

        enum sandbox_state state;
        struct port port;
        struct job job; /* its build, then its teardown */
        bool job_pending;
        bool greeted;
        bool keep_files; /* it could not be revived, and its files wait for a destroy */
        char *end_reason;
        struct timer timer;
        int64_t last_active;
        LIST_HEAD(, task) tasks;
        uint32_t last_task;
        struct limit_counts counts;   /* as last read */
        bool counts_may_have_changed; /* since then, by a call other than a command */
        bool has_had_jobs;            /* which can hit a limit between calls */
        struct buffer refusals;       /* of connections, since the last command ended */
        int approval_count;
        cJSON *approved_hosts;
        TAILQ_HEAD(, capture) captures;
        int64_t last_thawed;
        bool paused;
        bool stalled; /* see stall.h */

        /* Who has it: a pool, or by a claim its owner. */
        struct pool *pool;
        TAILQ_ENTRY(sandbox) pool_link;
        bool claimed;
        struct connection *connection; /* of an unnamed sandbox */
        LIST_ENTRY(sandbox) connection_link;
        struct call *creator; /* waiting for it to run */
        struct call *destroyer;
};

/* `id` may be NULL for a new one. Returns NULL without memory. */
struct sandbox *sandbox_new(struct server *server, const struct blueprint *blueprint, const char *id);

/* Has it built. `spec` holds what the blueprint does not. Takes the host folders' descriptors. */
int sandbox_start(struct sandbox *sandbox, const struct sandbox_spec *spec, int *folder_fds, struct error *err);

/* Takes up a running sandbox of an earlier daemon, by a connection to its init. */
void sandbox_resume(struct sandbox *sandbox, int control_fd);

/* Answers its creator, now if it is running, else when it is. */
void sandbox_hand_over(struct sandbox *sandbox, struct call *creator);

/* Keeps `env` and `secrets`, from a create's checked parameters or a record. Returns whether there are any. */
bool sandbox_keep_variables(struct sandbox *sandbox, const cJSON *settings);

/* Keeps them, and sends them to init. */
void sandbox_configure(struct sandbox *sandbox, const cJSON *settings);

/* Fails its calls and has it torn down. The reason continues "sandbox X has ended: ". */
void sandbox_end(struct sandbox *sandbox, const char *format, ...) PRINTF_LIKE(2, 3);

/* The same for one that has not run yet; its creator gets `err` as it is. */
void sandbox_fail(struct sandbox *sandbox, const struct error *err);

/* Ends it and drops the claim on it. `destroyer`, if any, is answered when nothing is left. May free it. */
void sandbox_destroy(struct sandbox *sandbox, struct call *destroyer);

/* Frees it without ending it, as the daemon exits. */
void sandbox_abandon(struct sandbox *sandbox);

/* Fails with the reason if it has ended. */
int sandbox_check_alive(const struct sandbox *sandbox, struct error *err);
int sandbox_check_tool(const struct sandbox *sandbox, enum tool tool, struct error *err);

struct cgroup sandbox_cgroup(const struct sandbox *sandbox);
