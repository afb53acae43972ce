/*
 * Helper processes of one kind, and their queue of jobs. Users take turns, so that one with a thousand jobs waiting
 * delays another by one job. A helper that dies fails its job, and is replaced for the next.
 */
#pragma once

#include <limits.h>

#include "server/port.h"
#include "server/timer.h"
#include "server/user.h"
#include "wire/job.h"

#define CREW_MAX 8

/* `failure` is NULL on success. */
typedef void job_done(void *context, struct fields result, const struct error *failure);

struct job {
        TAILQ_ENTRY(job) link;
        struct crew *crew; /* while it waits */
        struct user *user;
        job_done *done;
        void *context;
        enum job_type type;
        struct buffer fields;
        int fds[1 + LIMIT_MOUNTS];
        size_t fd_count;
};

struct crew_member {
        struct crew *crew;
        struct port port;
        struct job *job;
};

struct crew {
        const char *role;
        char program[PATH_MAX];
        const char *state_path;
        int shared_fds[JOB_FD_END];
        size_t size;
        bool one_for_each_member; /* only root has several jobs under way at once */
        bool one_job_each;
        struct crew_member members[CREW_MAX];
        TAILQ_HEAD(, job) queue;
        struct timer retry;
};

/* The caller has set the fields up to `one_job_each`. */
int crew_start(struct crew *crew, struct error *err);

/* Starts the crew's program for a caller that deals with it directly. Returns its pid. */
int crew_spawn(const struct crew *crew, struct port *port, void (*on_event)(struct port *port), struct error *err);

/* Lets the helpers go. No job may be left. */
void crew_stop(struct crew *crew);
bool crew_is_idle(const struct crew *crew);

/*
 * The job belongs to the caller, who has set its fields from `user` on, and must last until `done` is called. That is
 * never from within this function. The crew frees `fields` and closes `fds`.
 */
void crew_submit(struct crew *crew, struct job *job);

/* Takes back a job that no helper has started. `done` is then not called. */
bool crew_withdraw(struct job *job);
