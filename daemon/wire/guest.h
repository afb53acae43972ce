/*
 * The contract between sbxd and sbx-init.
 *
 * A request has the parameters of its method in docs/protocol.md, checked by sbxd, and a FRAME_RESULT has that method's
 * result fields. Both translate one to one:
 *   - strings are FIELD_BYTES, which sbxd repairs into UTF-8; integers and flags are FIELD_NUMBER;
 *   - fractions (timeout_s, cpu_s, duration_s, modified) are FIELD_NUMBER in millionths;
 *   - an array is its name repeated, an object is a record, `env` is "NAME=value" repeated, and null is absence.
 * sbxd always sends timeout_s for bash, and max_output_bytes. It keeps `sandbox`, `stream` and inline content to
 * itself, and adds oom_killed, limits_hit and, for bash and submit, `text`. A result of bash has `never_forked` if the
 * sandbox's only shell survived, and nothing tried to start a process meanwhile.
 *
 * Bulk data travels on channels: blocking stream sockets, made by sbxd and attached to the request. The field
 * `channels` is a mask of those present, and they come in the order of its bits. sbx-init alone holds them, relaying to
 * the workload's pipes or terminal, and closes them before it replies. They are never pipes: whoever shares a pipe can
 * hold its lock in splice(2), and so block the other side even in a non-blocking read or a close.
 *
 * Every request gets one FRAME_RESULT or FRAME_ERROR, in any order, except where marked. sbx-init sends no descriptors.
 * One that breaks these rules, or does not answer within GUEST_GRACE_S of a cancel, loses its sandbox.
 */
#pragma once

#include "wire/frame.h"

#define GUEST_VERSION 1
#define GUEST_GRACE_S 15

/*
 * sbx-init starts as the sandbox's root, already confined, with /dev/null on 0, 1 and 2, and the workload's environment
 * as its own. With the argument GUEST_NAMED it outlives its connection: it cancels the calls in flight, accepts the
 * next connection and sends GUEST_READY again. Otherwise it exits.
 */
enum {
        GUEST_FD_CONTROL = 3,
        GUEST_FD_SCRATCH = 4,   /* a writable handle on the tmpfs that the workload sees read-only at GUEST_SCRATCH */
        GUEST_FD_OOM_SCORE = 5, /* init's own oom_score_adj, which it cannot open once it is non-dumpable */
        GUEST_FD_LISTENER = 6,  /* only with GUEST_NAMED */
        GUEST_FD_UPPER = 7,     /* the same; init only keeps it open, for sandbox/upper.h */
};

#define GUEST_NAMED "--named"
#define GUEST_IDLE "--idle" /* an argument too: run nothing of the image until a call asks for it */
#define GUEST_SCRATCH "/dev/.sbx"
#define GUEST_HOSTNAME "sbx"
#define GUEST_WORKDIR "/testbed"

enum guest_channel {
        CHANNEL_INPUT = 1 << 0,
        CHANNEL_OUTPUT = 1 << 1,
        CHANNEL_ERROR = 1 << 2,
};

enum guest_frame {
        GUEST_READY = FRAME_FIRST_REQUEST, /* from sbx-init, as call 0: version */
        GUEST_CONFIGURE, /* no reply: env, secrets, for every later shell and command; files and apt, see
                            guest/network.c */

        /* No reply. These carry the number of the call that they act on, which may have ended. */
        GUEST_CANCEL,
        GUEST_SIGNAL,
        GUEST_RESIZE,

        GUEST_BASH, /* with OUTPUT and ERROR when streamed */
        GUEST_EXEC, /* with INPUT if there is any; with OUTPUT and ERROR when streamed. `as_root` sets the image's user
                       aside */
        GUEST_EDITOR,
        GUEST_SUBMIT,
        GUEST_UPLOAD,        /* always with INPUT */
        GUEST_DOWNLOAD,      /* always with OUTPUT */
        GUEST_UPLOAD_TREE,   /* always with INPUT */
        GUEST_DOWNLOAD_TREE, /* always with OUTPUT */
        GUEST_STAT,
        GUEST_LIST_FOLDER,
        GUEST_SHELL_LIST,
        GUEST_SHELL_CLOSE,
        GUEST_JOB_LIST,
        GUEST_JOB_READ,
        GUEST_JOB_STOP,

        /* No reply. What a snapshot holds besides files, in fields that only sbx-init reads. */
        GUEST_SAVE,    /* the answer is one frame on OUTPUT */
        GUEST_RESTORE, /* that frame's fields, after every GUEST_CONFIGURE and before any call */
        GUEST_CONNECT, /* always with INPUT, which carries both directions */
};
