/*
 * sbx-copy ROLE STATE_FOLDER: does one job on a sandbox's files and ends, since it cannot leave its confinement. It is
 * no janitor, so that a long copy holds up no teardown. A job's first descriptor is a socket that sbxd closes, or
 * loses by dying, when it no longer wants the result.
 */
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/io.h"
#include "image/changes.h"
#include "image/copy.h"
#include "image/store.h"
#include "sandbox/site.h"
#include "sandbox/stack.h"
#include "sandbox/upper.h"
#include "wire/guest.h"
#include "wire/job.h"

enum {
        FD_CANCEL,
        FD_SHELL
};

typedef int upper_work(const struct job_request *request, int upper_fd, struct buffer *reply, struct error *err);

static const char *state_path;
static struct site site;

static int receive_shell(const struct job_request *request, struct buffer *in, struct frame *frame, struct error *err)
{
        struct pollfd waits[] = { { request->fds[FD_CANCEL], POLLIN }, { request->fds[FD_SHELL], POLLIN } };
        int64_t deadline = now_usec() + GUEST_GRACE_S * USEC_PER_SEC;
        int r;

        while ((r = frame_peek(in, LIMIT_SNAPSHOT_SHELL_BYTES, frame)) == 0) {
                int64_t left = MAX(deadline - now_usec(), 0);
                if (poll(waits, ARRAY_SIZE(waits), (int)(left / USEC_PER_MSEC)) <= 0 || waits[FD_CANCEL].revents)
                        return error_set(err, ERR_TIMED_OUT, "the sandbox's init did not report its shell's state");
                char *room = buffer_reserve(in, 64 * KIB);
                ssize_t count = room ? read(waits[FD_SHELL].fd, room, 64 * KIB) : -1;
                if (count <= 0)
                        break;
                buffer_commit(in, count);
        }
        if (r <= 0)
                return error_set(err, ERR_IO, "the sandbox's init sent a broken report of its shell's state");
        return frame->header.type == FRAME_RESULT ? 0 : frame_read_error(frame->fields, err);
}

/* Root only stores these bytes. They are for another init to read. */
static int store_shell(int dir_fd, const char *name, const char *data, size_t size, struct error *err)
{
        AUTO_CLOSE int fd = openat(dir_fd, name, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
        int r = fd < 0 ? -errno : write_all(fd, data, size);
        return r < 0 ? error_errno(err, r, "store the shell's state") : 0;
}

static int enter_draft(const struct job_request *request, struct error *err)
{
        char path[NAME_MAX];
        FORMAT(path, "drafts/%s", fields_text(request->fields, "draft", ""));
        AUTO_CLOSE int fd = open_folder_at(site.state_fd, path, 0700);
        int r = fd < 0 ? fd : or_errno(fchdir(fd));
        return r < 0 ? error_errno(err, r, "make %s/%s", state_path, path) : 0;
}

/* The lock stays, so that a new sbxd finds the draft and the cgroup at rest. */
static void leave_site(void)
{
        close_many(site.cgroups.fds, ARRAY_SIZE(site.cgroups.fds));
        close_many((int[]){ site.state_fd, site.sandboxes_fd, site.spares_fd, site.host_namespace_fd }, 4);
        close_many((int[]){ JOB_FD_WORKSHOP, JOB_FD_SKELETON }, 2);
}

static void find_omitted(const struct job_request *request, struct copy *copy)
{
        struct field path;
        FIELDS_FOREACH(path, request->fields, "omitted", FIELD_BYTES) {
                struct stat status;
                AUTO_CLOSE int fd = open_beneath(copy->source_fd, path.data + strspn(path.data, "/"), O_PATH);
                if (fstat(fd, &status) == 0 && S_ISREG(status.st_mode) && copy->omitted_count < COPY_OMITTED_MAX)
                        copy->omitted[copy->omitted_count++] = status.st_ino;
        }
}

static int copy_into_draft(const struct job_request *request, int source_fd, struct buffer *reply, struct error *err)
{
        struct copy copy = {
                .source_fd = source_fd,
                .first_id = fields_number(request->fields, "first_host_id", 0),
                .room_bytes = fields_number(request->fields, "room_bytes", 0),
                .reserve_bytes = fields_number(request->fields, "reserve_bytes", 0),
                .cancel_fd = request->fds[FD_CANCEL],
        };
        find_omitted(request, &copy);
        leave_site();
        if (copy_tree(&copy, err) < 0)
                return -EINVAL;
        frame_put_number(reply, "size_bytes", copy.size_bytes);
        return 0;
}

static int open_upper(const struct job_request *request, const struct cgroup *cgroup, struct error *err)
{
        AUTO_CLOSE int folder_fd = open_beneath(site.sandboxes_fd, fields_text(request->fields, "id", ""), O_PATH);
        int fd = folder_fd < 0 ? folder_fd : upper_open(folder_fd, cgroup);
        return fd < 0 ? error_errno(err, fd, "open the sandbox's files") : fd;
}

static struct cgroup cgroup_of_job(const struct job_request *request)
{
        return cgroup_of(&site.cgroups, fields_number(request->fields, "owner", 0),
                         fields_text(request->fields, "id", ""));
}

/* After a failure, sbxd thaws the sandbox. */
static int pause_sandbox(const struct job_request *request, struct error *err)
{
        struct cgroup cgroup = cgroup_of_job(request);
        AUTO_BUFFER struct buffer in = { 0 };
        struct frame shell;
        char path[NAME_MAX];

        FORMAT(path, "%s/" SANDBOX_PAUSED_SHELL, fields_text(request->fields, "id", ""));
        if (receive_shell(request, &in, &shell, err) < 0 ||
            store_shell(site.sandboxes_fd, path, in.data, frame_size(&shell), err) < 0)
                return -EINVAL;
        return cgroup_freeze(&cgroup, err);
}

/* sbxd thaws the sandbox too, in case this process dies. */
static int work_while_frozen(const struct job_request *request, upper_work *work, struct buffer *reply,
                             struct error *err)
{
        struct cgroup cgroup = cgroup_of_job(request);
        /* Opened first, since the work leaves this process no path to it. */
        AUTO_CLOSE int freezer_fd = cgroup_open(&cgroup, CGROUP_UNIFIED, "cgroup.freeze", O_WRONLY);
        AUTO_CLOSE int upper_fd = cgroup_freeze(&cgroup, err) < 0 ? -EINVAL : open_upper(request, &cgroup, err);

        int r = upper_fd < 0 ? upper_fd : work(request, upper_fd, reply, err);
        if (!fields_number(request->fields, "paused", false))
                write_all(freezer_fd, "0", 1);
        return r;
}

static int snapshot(const struct job_request *request, struct buffer *reply, struct error *err)
{
        AUTO_BUFFER struct buffer in = { 0 };
        struct frame shell;

        if (enter_draft(request, err) < 0 || receive_shell(request, &in, &shell, err) < 0 ||
            store_shell(AT_FDCWD, DRAFT_SHELL, shell.fields.data, shell.fields.size, err) < 0)
                return -EINVAL;
        return work_while_frozen(request, copy_into_draft, reply, err);
}

static int mount_layers(const struct job_request *request, struct error *err)
{
        struct stack stack;
        stack_read(&stack, request->fields);
        return stack_mount_view(&stack, err);
}

static int flatten(const struct job_request *request, struct buffer *reply, struct error *err)
{
        AUTO_CLOSE int view_fd = mount_layers(request, err);
        return view_fd < 0 || enter_draft(request, err) < 0 ? -EINVAL : copy_into_draft(request, view_fd, reply, err);
}

static int diff(const struct job_request *request, int upper_fd, struct buffer *reply, struct error *err)
{
        AUTO_CLOSE int base_fd = mount_layers(request, err);
        struct field secrets = { 0 };
        if (base_fd < 0)
                return base_fd;

        fields_find(request->fields, "secrets", FIELD_BYTES, &secrets);
        struct changes_request changes = {
                .comparison = {
                        .base_fd = base_fd,
                        .upper_fd = upper_fd,
                        .first_id = fields_number(request->fields, "first_host_id", 0),
                        .top = fields_text(request->fields, "path", "/"),
                        .omitted = request->fields,
                        .cancel_fd = request->fds[FD_CANCEL],
                        .deadline = now_usec() + LIMIT_DIFF_S * USEC_PER_SEC,
                },
                .patch_bytes = fields_number(request->fields, "patch_bytes", 0),
                .secrets = { (char *)secrets.data, secrets.size },
        };
        leave_site();
        return changes_describe(&changes, reply, err);
}

static int handle(const struct job_request *request, struct buffer *reply, struct error *err)
{
        if (site_open(&site, state_path, err) < 0)
                return -EINVAL;
        switch (request->type) {
        case JOB_SNAPSHOT:
                return snapshot(request, reply, err);
        case JOB_FLATTEN:
                return flatten(request, reply, err);
        case JOB_DIFF:
                return work_while_frozen(request, diff, reply, err);
        case JOB_PAUSE:
                return pause_sandbox(request, err);
        default:
                return error_set(err, ERR_INTERNAL, "unknown job %d", request->type);
        }
}

int main(int argc, char **argv)
{
        if (argc != 3) {
                fputs("sbx-copy is started by sbxd\n", stderr);
                return EXIT_FAILURE;
        }
        state_path = argv[2];
        closefrom(JOB_FD_END);
        /* Exit handlers would need system calls that are no longer allowed. */
        _exit(job_serve_one(handle) < 0 ? EXIT_FAILURE : EXIT_SUCCESS);
}
