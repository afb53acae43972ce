/*
 * One attempt at a task: its sandbox, and the trajectory that records it (docs/agent.md has the format). Whoever
 * chooses the actions, a model or a recording, calls episode_open(), then episode_add_step() and episode_act() for
 * each, and always episode_finish().
 */
#pragma once

#include "agent/workspace.h"

enum stop {
        STOP_RUNNING,
        STOP_SUBMITTED,
        STOP_STEP_LIMIT,
        STOP_TOKEN_LIMIT,
        STOP_REQUEST_LIMIT,
        STOP_END_OF_RECORDING,
        STOP_INTERRUPTED,
        STOP_ERROR,
};

struct episode {
        const struct options *options;
        const struct task *task;
        const char *folder; /* on the host; NULL saves nothing */
        bool shown;

        struct workspace workspace;
        cJSON *trajectory;
        cJSON *steps;      /* of the trajectory */
        cJSON *metadata;   /* of the trajectory */
        cJSON *pictures;   /* for the page, by their number in a step's metadata */
        cJSON *picture;    /* that the last action viewed */
        cJSON *submission; /* if the last action was to submit */
        size_t picture_bytes;
        int64_t next_save_usec;
        bool submitted;

        enum stop stop;
        struct error error;
        bool key_refused;
        bool is_incomplete; /* something could not be fetched or saved */
};

#define AUTO_EPISODE CLEANUP(episode_free)

void episode_init(struct episode *episode, const struct options *options, const struct task *task);
void episode_free(struct episode *episode);

/* Makes the sandbox. Like all that follows, it stops the episode if it fails. */
bool episode_open(struct episode *episode);

/* Stops the episode because of `error`, or of an interrupt if there was one. Returns false. */
bool episode_fail(struct episode *episode);

/*
 * For a failure to save something: `code` is -EIO if the daemon reported it. The first fault stops the episode, and a
 * later one is only mentioned. Returns false.
 */
bool episode_note_fault(struct episode *episode, int code, const struct error *err);

/* `call` is {name, arguments}, or NULL for a reply without one. */
cJSON *episode_add_step(struct episode *episode, int64_t turn, const cJSON *call);

/* Runs a step's call, with the user's leave if that is needed, and records what it showed. */
void episode_act(struct episode *episode, cJSON *step, const cJSON *call);

void episode_observe(struct episode *episode, cJSON *step, const char *observation);

/* Add to a count in a step's metadata, and to the trajectory's total. */
void episode_count(struct episode *episode, cJSON *step, const char *key, int64_t amount);
void episode_count_time(struct episode *episode, cJSON *step, const char *key, const char *total_key, int64_t usec);

bool episode_save(struct episode *episode);

/* Fetches the answer and the files, saves all, and lets the sandbox go. */
void episode_finish(struct episode *episode);

const char *stop_name(enum stop stop);

/* An unknown name is STOP_RUNNING. */
enum stop stop_from_name(const char *name);
