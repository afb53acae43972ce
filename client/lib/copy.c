/* Trees in and out. When one side fails, the other sees only a broken stream, so the first failure is the one shown. */
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/socket.h>

#include "base/io.h"
#include "base/limit.h"
#include "base/utf8.h"
#include "lib/sbx.h"
#include "wire/tree.h"

/* Returns the call's id, and its one stream. */
static int64_t start_copy(struct sbx *sbx, const char *sandbox, const char *path, enum sbx_stream direction,
                          int *stream_fd, struct error *err)
{
        int streams[SBX_STREAM_COUNT];

        if (!utf8_is_text(path, strlen(path)))
                return error_set(err, ERR_INVALID_PARAMS, "'%s' is not UTF-8; copy the folder that holds it", path);
        cJSON *params = sbx_params(sandbox);
        json_set_text(params, "path", path);
        json_set_text(params, "stream", "descriptors");
        int64_t call = sbx_send(sbx, direction == SBX_STDIN ? "upload_tree" : "download_tree", params, err);
        if (call < 0)
                return call;
        int r = sbx_wait_streams(sbx, call, streams, err);
        if (r < 0)
                return r;

        *stream_fd = TAKE_FD(streams[direction]);
        close_many(streams, SBX_STREAM_COUNT);
        r = set_nonblocking(*stream_fd, false);
        return r < 0 ? error_errno(err, r, "use the stream for '%s'", path) : call;
}

/* A library may not change how its program handles SIGPIPE, so the signal is held back and dropped. */
static int pack_without_sigpipe(const char *host_path, int stream_fd, struct tree_counts *counts, struct error *err)
{
        sigset_t pipe_signal;
        sigset_t saved;

        sigemptyset(&pipe_signal);
        sigaddset(&pipe_signal, SIGPIPE);
        sigprocmask(SIG_BLOCK, &pipe_signal, &saved);
        int r = tree_pack(AT_FDCWD, host_path, stream_fd, counts, err);
        sigtimedwait(&pipe_signal, NULL, &(struct timespec){ 0 });
        sigprocmask(SIG_SETMASK, &saved, NULL);
        return r;
}

/* `local` is how our side ended, with `err` set if it failed. */
static int finish_copy(struct sbx *sbx, int64_t call, int local, const struct tree_counts *counts,
                       struct sbx_copied *copied, struct error *err)
{
        struct error remote;
        AUTO_JSON cJSON *result = sbx_wait(sbx, call, &remote);
        bool failed_here_first = local < 0 && local != -EPIPE && local != -ECONNRESET && local != -ENODATA;

        if (!result && !failed_here_first) {
                *err = remote;
                return -EIO;
        }
        if (local == 0 && copied)
                *copied = (struct sbx_copied){ counts->entries, counts->bytes, counts->skipped };
        return local;
}

int sbx_copy_in(struct sbx *sbx, const char *sandbox, const char *host_path, const char *path,
                struct sbx_copied *copied, struct error *err)
{
        AUTO_CLOSE int stream_fd = -1;
        struct tree_counts counts;

        if (faccessat(AT_FDCWD, host_path, F_OK, AT_SYMLINK_NOFOLLOW) < 0)
                return error_errno(err, errno, "read '%s'", host_path);
        int64_t call = start_copy(sbx, sandbox, path, SBX_STDIN, &stream_fd, err);
        if (call < 0)
                return (int)call;
        int r = pack_without_sigpipe(host_path, stream_fd, &counts, err);
        close_and_reset(&stream_fd);
        return finish_copy(sbx, call, MIN(r, 0), &counts, copied, err);
}

int sbx_copy_out(struct sbx *sbx, const char *sandbox, const char *path, const char *host_path,
                 struct sbx_copied *copied, struct error *err)
{
        AUTO_CLOSE int stream_fd = -1;
        struct tree_counts counts;

        int64_t call = start_copy(sbx, sandbox, path, SBX_STDOUT, &stream_fd, err);
        if (call < 0)
                return (int)call;
        int r = tree_unpack(AT_FDCWD, host_path, stream_fd, TREE_INTO_HOST, &counts, err);
        close_and_reset(&stream_fd);
        return finish_copy(sbx, call, MIN(r, 0), &counts, copied, err);
}

static int send_all(int fd, const void *data, size_t size)
{
        for (size_t done = 0; done < size;) {
                ssize_t count = TEMP_FAILURE_RETRY(send(fd, (const char *)data + done, size - done, MSG_NOSIGNAL));
                if (count < 0)
                        return -errno;
                done += count;
        }
        return 0;
}

static int pass_bytes(int from_fd, int to_fd, int (*put)(int, const void *, size_t), int64_t limit)
{
        char chunk[64 * KIB];

        for (;;) {
                ssize_t count = TEMP_FAILURE_RETRY(read(from_fd, chunk, sizeof(chunk)));
                if (count <= 0)
                        return or_errno(count);
                limit -= count;
                int r = limit < 0 ? -EFBIG : put(to_fd, chunk, count);
                if (r < 0)
                        return r;
        }
}

int sbx_tree_record(struct sbx *sbx, const char *sandbox, const char *path, int file_fd, int64_t limit,
                    struct error *err)
{
        AUTO_CLOSE int stream_fd = -1;

        int64_t call = start_copy(sbx, sandbox, path, SBX_STDOUT, &stream_fd, err);
        if (call < 0)
                return (int)call;
        int r = pass_bytes(stream_fd, file_fd, write_all, limit);
        if (r < 0)
                error_format_errno(err, -r, "store '%s'", path);
        close_and_reset(&stream_fd);
        return finish_copy(sbx, call, r, NULL, NULL, err);
}

int sbx_tree_replay(struct sbx *sbx, const char *sandbox, int file_fd, const char *path, struct error *err)
{
        AUTO_CLOSE int stream_fd = -1;

        int64_t call = start_copy(sbx, sandbox, path, SBX_STDIN, &stream_fd, err);
        if (call < 0)
                return (int)call;
        int r = pass_bytes(file_fd, stream_fd, send_all, INT64_MAX);
        if (r < 0)
                error_format_errno(err, -r, "send '%s'", path);
        close_and_reset(&stream_fd);
        return finish_copy(sbx, call, r, NULL, NULL, err);
}
