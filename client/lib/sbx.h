/*
 * libsbx: calls to sbxd, as docs/protocol.md describes them. A connection belongs to one thread at a time.
 *
 * Every function that takes `params` takes ownership of it, and accepts NULL for none. The caller frees results with
 * cJSON_Delete(). The daemon's errors arrive with their own kind and message; a lost daemon is ERR_UNAVAILABLE.
 */
#pragma once

#include "base/error.h"
#include "base/json.h"

#define SBX_DEFAULT_SOCKET "/run/sbx.sock"

struct sbx;

/* `path`, else $SBX_SOCKET, else the default. */
const char *sbx_socket_path(const char *path);

/* `path` may be NULL. A missing daemon and a missing group membership each give a message that says what to do. */
struct sbx *sbx_connect(const char *path, struct error *err);
void sbx_close(struct sbx *sbx);

#define AUTO_SBX CLEANUP(cleanup_sbx)

static inline void cleanup_sbx(struct sbx **sbx)
{
        sbx_close(*sbx);
}

/* Sends a request and waits for its result. Returns NULL on error. */
cJSON *sbx_call(struct sbx *sbx, const char *method, cJSON *params, struct error *err);

/* Starts a parameter object with its `sandbox` member. */
cJSON *sbx_params(const char *sandbox);

/*
 * Overlapping calls. A poll loop sends with sbx_send(), calls sbx_receive() until it returns 0, and only then sleeps
 * on sbx_fd() for sbx_events(). The functions that wait may be mixed in: they keep other calls' messages for later.
 */

enum sbx_stream {
        SBX_STDIN,
        SBX_STDOUT,
        SBX_STDERR,
        SBX_STREAM_COUNT,
};

enum sbx_message_kind {
        SBX_RESULT,       /* `body` is the result */
        SBX_ERROR,        /* `error` says why the call failed */
        SBX_STREAMS,      /* `streams` are the call's sockets, -1 where it has none */
        SBX_NOTIFICATION, /* any other: `body` has its `method` and `params` */
};

/* Take a member with TAKE_PTR() or TAKE_FD() to keep it. A zeroed message is empty. */
struct sbx_message {
        enum sbx_message_kind kind;
        int64_t call;
        cJSON *body;
        struct error error;
        int streams[SBX_STREAM_COUNT];
};

#define AUTO_MESSAGE CLEANUP(sbx_message_free)

void sbx_message_free(struct sbx_message *message);

/* Queues a request and writes what fits, without waiting. Returns the call's positive id, or a negative errno. */
int64_t sbx_send(struct sbx *sbx, const char *method, cJSON *params, struct error *err);

/* The same, with descriptors attached. They stay the caller's, who may close them at once. */
int64_t sbx_send_fds(struct sbx *sbx, const char *method, cJSON *params, const int *fds, size_t fd_count,
                     struct error *err);

int sbx_fd(const struct sbx *sbx);

/* POLLIN, with POLLOUT while requests are queued. */
short sbx_events(const struct sbx *sbx);

/*
 * Writes and reads without waiting. Returns 1 with a message, which the caller frees; 0 if none is ready; or a negative
 * errno once the connection has failed, which ends every call in flight.
 */
int sbx_receive(struct sbx *sbx, struct sbx_message *message, struct error *err);

/* Waits for a call's result, and drops its notifications. Returns NULL on error. */
cJSON *sbx_wait(struct sbx *sbx, int64_t call, struct error *err);

/* Waits for the sockets of a call with "stream": "descriptors". If this fails, the call has ended. */
int sbx_wait_streams(struct sbx *sbx, int64_t call, int streams[SBX_STREAM_COUNT], struct error *err);

/* What a copy moved. `skipped` counts entries that were left out as unsafe or special. */
struct sbx_copied {
        int64_t entries;
        int64_t bytes;
        int64_t skipped;
};

/*
 * Copy a file or a whole tree in constant memory. The destination names the copy itself, and a folder is merged into
 * one that exists. Nothing that comes out of a sandbox takes effect on the host: see docs/files.md. `copied` may be
 * NULL.
 */
int sbx_copy_in(struct sbx *sbx, const char *sandbox, const char *host_path, const char *path,
                struct sbx_copied *copied, struct error *err);
int sbx_copy_out(struct sbx *sbx, const char *sandbox, const char *path, const char *host_path,
                 struct sbx_copied *copied, struct error *err);

/*
 * A tree as the bytes that it travels in, which the host does not interpret: written to a file, and sent from one.
 * Recording fails with -EFBIG past `limit` bytes.
 */
int sbx_tree_record(struct sbx *sbx, const char *sandbox, const char *path, int file_fd, int64_t limit,
                    struct error *err);
int sbx_tree_replay(struct sbx *sbx, const char *sandbox, int file_fd, const char *path, struct error *err);
