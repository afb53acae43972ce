/*
 * sbx-unpack: does one JOB_UNPACK and ends. This process reads nothing of the input. Each tar goes to a confined child,
 * whose root is an overlay of the layers so far, so that a layer can remove, change and link to what is below it.
 * A layer is named after the digest that the child measured, never after one that the client claims.
 */
#include <fcntl.h>
#include <fts.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "base/io.h"
#include "image/chain.h"
#include "image/unpack.h"
#include "sandbox/mount.h"
#include "sandbox/namespaces.h"
#include "sandbox/stack.h"
#include "wire/job.h"

/* What a child leaves in shared memory. */
struct report {
        bool succeeded;
        struct unpacked result;
        struct error error;
};

struct import {
        const char *draft;
        struct unpack unpack;
        struct report *report;
        size_t known_count; /* of the lowest layers, which the store has already */
        char paths[LIMIT_IMAGE_LAYERS][PATH_MAX];
        int64_t charges[LIMIT_IMAGE_LAYERS];
        struct chain chain;
        struct unpacked total;
};

static int enter_overlay(const struct import *import, size_t place, struct error *err)
{
        struct stack stack = { .count = place };
        struct lower_option lower;
        char work[32];

        for (size_t i = 0; i < place; i++)
                stack.paths[place - 1 - i] = import->paths[i];
        if (stack_enter_bench(err) < 0 || stack_attach(&stack, -1, &lower, err) < 0)
                return -EINVAL;
        FORMAT(work, "draft/work-%zu", import->chain.length);
        int r = mkdir("draft", 0700) < 0 ? -errno : mount_bind(AT_FDCWD, import->draft, AT_FDCWD, "draft", 0, 0);
        if (r == 0)
                r = or_errno(mkdir(work, 0700));
        AUTO_CLOSE int fd = r < 0 ? r
                                  : mount_new("overlay", MOUNT_INERT,
                                              "source=sbx,lowerdir=%s,upperdir=draft/%zu,workdir=%s,redirect_dir=off,"
                                              "metacopy=off,index=off,volatile",
                                              lower.text, place, work);
        r = fd < 0 ? fd : or_errno(fchdir(fd));
        return r < 0 ? error_errno(err, r, "mount the layers so far") : 0;
}

static int enter_root(const struct import *import, size_t place, struct error *err)
{
        if (import->unpack.only_check)
                return stack_enter_bench(err);
        if (mkdir(import->paths[place], 0755) < 0 && errno != EEXIST)
                return error_errno(err, errno, "make %s", import->paths[place]);
        if (place > 0)
                return enter_overlay(import, place, err);
        return chdir(import->paths[place]) < 0 ? error_errno(err, errno, "enter %s", import->paths[place]) : 0;
}

static _Noreturn void run_child(const struct import *import, size_t place)
{
        struct report *report = import->report;
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        close(JOB_FD_SOCKET);
        report->succeeded = enter_root(import, place, &report->error) == 0 &&
                            unpack_archive(&import->unpack, &report->result, &report->error) == 0;
        _exit(EXIT_SUCCESS);
}

static int unpack_in_child(const struct import *import, size_t place, struct error *err)
{
        struct report *report = import->report;
        int status;

        memset(report, 0, sizeof(*report));
        pid_t pid = fork();
        if (pid == 0)
                run_child(import, place);
        if (pid < 0 || waitpid(pid, &status, 0) < 0)
                return error_errno(err, errno, "start the unpacker");
        report->result.digest[DIGEST_SIZE - 1] = report->result.diff_id[DIGEST_SIZE - 1] = '\0';
        if (status != 0)
                return error_set(err, ERR_UNAVAILABLE, "the unpacker died; see the daemon's log");
        if (report->succeeded)
                return 0;
        return error_set(err, MIN((unsigned)report->error.kind, (unsigned)ERR_IO), "%.*s",
                         (int)sizeof(err->message) - 1, report->error.message);
}

/* The child only estimates, since it cannot see what the overlay copies up. */
static int measure(struct import *import, size_t place, struct error *err)
{
        FTS *walk = fts_open((char *[]){ import->paths[place], NULL }, FTS_PHYSICAL, NULL);
        int64_t bytes = 0;
        int r = walk ? 0 : -errno;

        for (const FTSENT *entry; r == 0 && walk && (errno = 0, entry = fts_read(walk));) {
                const struct stat *status = entry->fts_statp;
                if (entry->fts_info == FTS_ERR || entry->fts_info == FTS_NS || entry->fts_info == FTS_DNR)
                        r = -entry->fts_errno;
                else if (entry->fts_info == FTS_F)
                        bytes += LAYER_ENTRY_BYTES + status->st_blocks * S_BLKSIZE / (int64_t)status->st_nlink;
                else if (entry->fts_info != FTS_DP)
                        bytes += MAX(LAYER_ENTRY_BYTES, status->st_blocks * S_BLKSIZE);
        }
        r = r ?: -errno;
        if (walk)
                fts_close(walk);
        import->unpack.room_bytes -= bytes - import->charges[place];
        import->charges[place] = bytes;
        return r < 0 ? error_errno(err, r, "measure the layer") : 0;
}

static int check_claim(struct fields claims, const char *key, const char *found, struct error *err)
{
        const char *claimed = fields_text(claims, key, found);
        if (!found[0] || strcmp(claimed, found) == 0)
                return 0;
        return error_set(err, ERR_INVALID_PARAMS,
                         "its %s is " DIGEST_PREFIX "%s, and should be " DIGEST_PREFIX "%s; the image is damaged", key,
                         found, claimed);
}

static int add_tar(struct import *import, struct fields claims, struct error *err)
{
        const struct unpacked *result = &import->report->result;
        size_t place = chain_next_place(&import->chain);
        struct unpacked *total = &import->total;

        import->unpack.input_bytes = fields_number(claims, "size_bytes", 0);
        import->unpack.only_check = place < import->known_count;
        int r = unpack_in_child(import, place, err);
        /* A wrong digest explains any other fault. */
        if (check_claim(claims, "digest", result->digest, err) < 0 || r < 0 ||
            check_claim(claims, "diff_id", result->diff_id, err) < 0)
                return -EINVAL;
        if (!is_digest(import->unpack.is_layer ? result->diff_id : result->digest))
                return error_set(err, ERR_INTERNAL, "the unpacker gave no digest");

        if (import->unpack.is_layer)
                chain_add(&import->chain, result->diff_id);
        else
                chain_start(&import->chain, result->digest);
        total->size_bytes += result->size_bytes;
        total->entries += result->entries;
        total->skipped += result->skipped;
        if (total->size_bytes > LIMIT_IMAGE_BYTES || total->entries > LIMIT_IMAGE_ENTRIES)
                return error_set(err, ERR_LIMIT_EXCEEDED, "the image has more than %d GiB or %d files",
                                 (int)(LIMIT_IMAGE_BYTES / GIB), LIMIT_IMAGE_ENTRIES);
        return import->unpack.only_check ? 0 : measure(import, place, err);
}

static int add_tars(struct import *import, struct fields request, struct error *err)
{
        struct field layer;
        import->unpack.is_layer = fields_find(request, "layers", FIELD_RECORD, &layer);
        if (!import->unpack.is_layer)
                return add_tar(import, (struct fields){ 0 }, err);

        FIELDS_FOREACH(layer, request, "layers", FIELD_RECORD) {
                size_t number = import->chain.length + 1;
                if (add_tar(import, field_record(&layer), err) < 0) {
                        error_prefix(err, "layer %zu", number);
                        return -EINVAL;
                }
        }
        return 0;
}

static int prepare(struct import *import, struct fields request, struct error *err)
{
        struct field known;
        int r = namespace_enter(JOB_FD_WORKSHOP);
        if (r < 0)
                return error_errno(err, r, "enter the helpers' mount namespace");
        close_many((int[]){ JOB_FD_WORKSHOP, JOB_FD_SKELETON, JOB_FD_LOCK }, 3);

        import->draft = fields_text(request, "path", "");
        import->unpack.room_bytes = fields_number(request, "room_bytes", 0);
        import->unpack.reserve_bytes = fields_number(request, "reserve_bytes", 0);
        for (size_t i = 0; i < LIMIT_IMAGE_LAYERS; i++)
                FORMAT(import->paths[i], "%s/%zu", import->draft, i);
        FIELDS_FOREACH(known, request, "known", FIELD_BYTES)
                if (import->known_count < LIMIT_IMAGE_LAYERS)
                        format_into(import->paths[import->known_count++], PATH_MAX, "%s", known.data);

        /* A little input can keep a child busy for long, and it notices a cancel only when it reads. */
        alarm(fields_number(request, "limit_s", 0));
        signal(SIGCHLD, SIG_DFL);
        umask(022);
        import->report = mmap(NULL, sizeof(struct report), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
        if (import->report == MAP_FAILED || mkdir(import->draft, 0700) < 0)
                return error_errno(err, errno, "make %s", import->draft);
        return 0;
}

static int handle(const struct job_request *request, struct buffer *reply, struct error *err)
{
        static struct import import;

        if (request->fd_count != 1)
                return error_set(err, ERR_INTERNAL, "the unpacker got no archive");
        import.unpack.input_fd = request->fds[0];
        if (prepare(&import, request->fields, err) < 0 || add_tars(&import, request->fields, err) < 0)
                return -EINVAL;
        AUTO_CLOSE int draft_fd = open(import.draft, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        if (draft_fd < 0 || syncfs(draft_fd) < 0)
                return error_errno(err, errno, "write the image to disk");

        for (size_t i = 0; i < import.chain.count; i++) {
                size_t mark = frame_begin_record(reply, "layers");
                frame_put_text(reply, "name", import.chain.names[i]);
                frame_put_number(reply, "charge", import.charges[i]);
                frame_end_record(reply, mark);
        }
        frame_put_number(reply, "size_bytes", import.total.size_bytes);
        frame_put_number(reply, "skipped", import.total.skipped);
        return 0;
}

int main(void)
{
        /* It works at a client's pace, and a new daemon could neither count it nor stop it. */
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        closefrom(JOB_FD_END);
        _exit(job_serve_one(handle) < 0 ? EXIT_FAILURE : EXIT_SUCCESS);
}
