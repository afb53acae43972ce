/* sbx-pack: does one JOB_PACK and ends, since it cannot leave its chroot. */
#include <signal.h>
#include <sys/prctl.h>

#include "image/pack.h"
#include "sandbox/namespaces.h"
#include "sandbox/stack.h"
#include "wire/job.h"

static int handle(const struct job_request *request, struct buffer *reply, struct error *err)
{
        struct pack pack = { .output_fd = request->fds[0],
                             .only_digest = fields_number(request->fields, "only_digest", false) };
        struct stack stack;

        int r = namespace_enter(JOB_FD_WORKSHOP);
        if (r < 0)
                return error_errno(err, r, "enter the helpers' mount namespace");

        stack_read(&stack, request->fields);
        AUTO_CLOSE int view_fd = stack_mount_view(&stack, err);
        close_many((int[]){ JOB_FD_WORKSHOP, JOB_FD_SKELETON, JOB_FD_LOCK }, 3);
        if (view_fd < 0)
                return -EINVAL;
        if (fchdir(view_fd) < 0)
                return error_errno(err, errno, "enter the image");
        if (pack_tree(&pack, err) < 0)
                return -EINVAL;
        frame_put_text(reply, "digest", pack.digest);
        frame_put_number(reply, "size_bytes", pack.size_bytes);
        return 0;
}

int main(void)
{
        /* It works at a client's pace, and a new daemon could neither count it nor stop it. */
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        closefrom(JOB_FD_END);
        /* Exit handlers would need system calls that are no longer allowed. */
        _exit(job_serve_one(handle) < 0 ? EXIT_FAILURE : EXIT_SUCCESS);
}
