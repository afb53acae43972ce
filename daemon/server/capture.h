/*
 * Calls that need a sandbox to hold still. Each sandbox serves them one at a time, in the order of their arrival, and a
 * copier process does the work: it takes the shell's state from init, freezes the cgroup, copies the upper layer into a
 * draft and thaws the cgroup again. The daemon thaws it too when the job ends, however it ends, and so does the next
 * daemon when it starts.
 */
#pragma once

#include "server/snapshots.h"

struct capture;

/* Returns a negative errno to fail the call. Otherwise it has ended the capture, or has started a job that will. */
typedef int capture_step(struct capture *capture, struct error *err);

struct capture {
        TAILQ_ENTRY(capture) link;
        struct call *call;
        struct sandbox *sandbox; /* NULL once it has ended */
        capture_step *next;
        struct timer turn;
        struct job job;
        struct fields result; /* of the last job, during the step that follows it */
        bool job_pending;
        int cancel_fd;
        struct error failure; /* what ends it once its job has stopped, if `cancel_fd` was closed early */

        /* What capture_files() makes. */
        capture_step *with_files;
        char draft[RANDOM_ID_SIZE];      /* holds the shell's state */
        char flat_draft[RANDOM_ID_SIZE]; /* empty unless it was flattened */
        struct layer *layers;

        struct sandbox *successor; /* of a rollback, until it takes over; destroyed with the capture */
        cJSON *withheld;           /* the folders that a diff was not to look at */
};

/* Runs `first` when it is the call's turn at the sandbox that it names. */
int capture_start(struct call *call, capture_step *first, struct error *err);

/* Runs the current step again in a while. Returns 0. */
int capture_repeat(struct capture *capture, int64_t delay_usec);

/* Gives a helper the job, with the fields put so far, then runs `next`. */
int capture_submit(struct capture *capture, enum job_type type, capture_step *next, struct error *err);

/* Turns the sandbox's files into `capture->layers`, then runs `next`. */
int capture_files(struct capture *capture, capture_step *next, struct error *err);

/* Makes a snapshot of the captured files. `name` may be empty, and `lifetime_s` 0. */
struct snapshot *capture_publish(const struct capture *capture, const char *name, double lifetime_s, bool temporary,
                                 struct error *err);

/* Lets the next in line go on, frees the capture, and returns its call for the caller to answer. */
struct call *capture_end(struct capture *capture);

void captures_fail(struct sandbox *sandbox, const struct error *err);
void captures_move(struct sandbox *from, struct sandbox *to);

/* Unless it is paused or stalled. */
void sandbox_thaw(struct sandbox *sandbox);

/* Whether the sandbox is frozen, or was within `usec`, and so cannot be blamed for a late answer. */
bool sandbox_was_frozen(const struct sandbox *sandbox, int64_t usec);

int method_snapshot(struct call *call, struct error *err);
int method_pause(struct call *call, struct error *err);
int method_resume(struct call *call, struct error *err);
