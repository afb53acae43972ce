/*
 * A helper's job that reads or writes a call's stream, at the client's pace. So that members cannot keep the helpers
 * from others, each has one at a time, and a deadline.
 */
#pragma once

#include "server/call.h"

struct stream_job {
        struct job job;
        struct call *call;
        /* Answers the call, and frees the job. `failure` is NULL on success. */
        void (*done)(struct stream_job *job, struct fields result, const struct error *failure);
        int stream_fd; /* a copy of the helper's, by which it can be cut off */
        int idle_fd;   /* the other end, if the call has no stream */
        bool stopped;
        struct error reason;
};

/* The caller has set `call`, `done`, and the job's type and fields. On failure, the fields are freed. */
int stream_job_start(struct stream_job *job, struct crew *crew, enum guest_channel channel, struct error *err);
