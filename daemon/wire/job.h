/*
 * The contract between sbxd and its helper processes. A helper blocks freely, does one job at a time, and ends when its
 * socket closes.
 */
#pragma once

#include "base/fdpass.h"
#include "wire/frame.h"

enum {
        JOB_FD_SOCKET = 3,
        JOB_FD_WORKSHOP = 4, /* the two mount namespaces of sandbox/namespaces.h */
        JOB_FD_SKELETON = 5,
        JOB_FD_LOCK = 6, /* held until the helper ends, so that a new sbxd waits for the helpers of a dead one */
        JOB_FD_END,
};

enum job_type {
        JOB_BUILD =
                FRAME_FIRST_REQUEST, /* sandbox/spec.h, with init's control socket and host folders -> first_host_id */
        JOB_STOP,                    /* id */
        JOB_TEARDOWN,                /* id */
        JOB_REMOVE_DRAFT,            /* id */
        /* path, layers {size_bytes, digest, diff_id}, known, room_bytes, reserve_bytes, limit_s, with a socket that
         * carries the tars -> layers {name, charge}, size_bytes, skipped */
        JOB_UNPACK,
        JOB_PACK,     /* layers, only_digest, with a socket for the tar -> digest, size_bytes */
        JOB_LINK,     /* first_host_id, with the network namespace of a sandbox of mode "nat" */
        JOB_SNAPSHOT, /* id, owner, first_host_id, paused, omitted, draft, room_bytes, reserve_bytes -> size_bytes */
        JOB_FLATTEN,  /* layers, draft, room_bytes, reserve_bytes -> size_bytes */
        JOB_PAUSE,    /* id, owner */
        JOB_SYNC,
        JOB_DIFF, /* id, owner, first_host_id, paused, omitted, layers, path, patch_bytes, secrets -> as `diff` returns
                   */
};

struct job_request {
        enum job_type type;
        struct fields fields;
        int fds[FDPASS_MAX]; /* closed after the job */
        size_t fd_count;
};

/* Adds the result's fields to `reply`. */
typedef int job_handler(const struct job_request *request, struct buffer *reply, struct error *err);

/* Waits for a job, does it and answers. Returns 1, or 0 when sbxd has gone, or a negative errno. */
int job_serve_one(job_handler *handler);
