/*
 * sbx-init, process 1 of a sandbox. It runs shells and programs, works on files, and reaps orphans, all as sbxd asks
 * through the frames of wire/guest.h. It has no more authority than the workload, and sbxd does not trust it.
 *
 * Its loop never waits for the workload or a client, and its memory does not grow with what they send. The kernel keeps
 * the workload's signals from it, as it sets no handler.
 */
#include <malloc.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>

#include "base/limit.h"
#include "guest/bash.h"
#include "guest/editor.h"
#include "guest/exec.h"
#include "guest/family.h"
#include "guest/files.h"
#include "guest/job.h"
#include "guest/memento.h"
#include "guest/network.h"
#include "guest/prepare.h"
#include "guest/secrets.h"
#include "guest/spawn.h"
#include "guest/submit.h"
#include "guest/worker.h"

static int configure(struct request *request, struct error *err)
{
        memento_note(request->fields);
        network_apply_settings(request->fields);
        secrets_remember(request->fields);
        if (exec_apply_environment(request->fields, "env") + exec_apply_environment(request->fields, "secrets") > 0)
                bash_update_environment();
        return 0;
}

/* A method has one of these. */
static const struct method {
        call_starter *start;
        call_task *quick;    /* runs in the loop */
        call_task *slow;     /* runs in a worker if one can be had */
        call_task *streamed; /* waits for a client, so only ever in a worker */
} methods[] = {
        [GUEST_CONFIGURE] = { .start = configure },
        [GUEST_BASH] = { .start = bash_run },
        [GUEST_EXEC] = { .start = exec_run },
        [GUEST_EDITOR] = { .start = editor_run },
        [GUEST_SUBMIT] = { .slow = submit_collect },
        [GUEST_UPLOAD] = { .streamed = files_upload },
        [GUEST_DOWNLOAD] = { .streamed = files_download },
        [GUEST_UPLOAD_TREE] = { .streamed = files_upload_tree },
        [GUEST_DOWNLOAD_TREE] = { .streamed = files_download_tree },
        [GUEST_STAT] = { .quick = files_stat },
        [GUEST_LIST_FOLDER] = { .slow = files_list_folder },
        [GUEST_SHELL_LIST] = { .quick = bash_list_shells },
        [GUEST_SHELL_CLOSE] = { .start = bash_close_shell },
        [GUEST_JOB_LIST] = { .quick = job_list },
        [GUEST_JOB_READ] = { .quick = job_read },
        [GUEST_JOB_STOP] = { .start = job_stop },
        [GUEST_CONNECT] = { .streamed = network_connect },
        [GUEST_SAVE] = { .start = memento_save },
        [GUEST_RESTORE] = { .start = memento_restore },
};

static void serve(struct request *request)
{
        struct method method = request->type < ARRAY_SIZE(methods) ? methods[request->type] : (struct method){ 0 };
        struct error err;
        int r = 0;

        if (method.start)
                r = method.start(request, &err);
        else if (method.quick)
                request_run(request, method.quick);
        else if (method.slow)
                r = worker_start_or_run(request, method.slow, &err);
        else if (method.streamed)
                r = worker_start(request, method.streamed, &err);
        else
                r = error_set(&err, ERR_UNSUPPORTED, "this sandbox was started by an older sbxd, and lacks the method");
        if (r < 0)
                request_fail(request, &err);
}

static bool has_argument(char **argv, const char *wanted)
{
        while (*argv && strcmp(*argv, wanted) != 0)
                argv++;
        return *argv;
}

int main(int argc, char **argv)
{
        if (getpid() != 1) {
                fputs("sbx-init runs only as process 1 of a sandbox; see sbxctl\n", stderr);
                return EXIT_FAILURE;
        }
        if (prctl(PR_SET_DUMPABLE, 0) < 0 || chdir("/") < 0 || loop_init() < 0 || families_init() < 0)
                return EXIT_FAILURE;
        signal(SIGPIPE, SIG_IGN);
        signal(SIGCHLD, SIG_DFL);
        umask(022);
        /* A fixed threshold, so that every big buffer goes back to the kernel when it is freed. */
        mallopt(M_MMAP_THRESHOLD, 128 * KIB);

        spawn_init();
        prepare_image();
        bash_add_main(!has_argument(argv, GUEST_IDLE));
        if (control_start(has_argument(argv, GUEST_NAMED), bash_is_settled, serve) < 0)
                return EXIT_FAILURE;
        loop_run();
}
