/* What runs in the sandbox, in INSIDE_FOLDER. The loop holds a lock on a file with its pid for as long as it lives. */
#include "agent/inside.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "agent/bounds.h"
#include "agent/interrupt.h"
#include "agent/loop.h"
#include "agent/text.h"
#include "base/io.h"

#define LOCK_FILE "loop.pid"
#define WARNINGS_FILE "warnings.txt"

enum {
        REPORT_MSEC = 50
};

/* Returns 1 in the parent, and 0 in the child, which outlives the call that started them. */
static int go_to_background(struct error *err)
{
        int lock_fd = open(LOCK_FILE, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
        AUTO_CLOSE int warnings_fd = open(WARNINGS_FILE, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
        pid_t pid = lock_fd < 0 || warnings_fd < 0 || flock(lock_fd, LOCK_EX | LOCK_NB) < 0 ? -1 : fork();

        if (pid < 0 || (pid > 0 && dprintf(lock_fd, "%d\n", pid) < 0))
                return error_errno(err, errno, "start the loop");
        if (pid > 0)
                return 1;
        setsid();
        dup2(warnings_fd, STDOUT_FILENO);
        dup2(warnings_fd, STDERR_FILENO);
        return 0;
}

static void run_loop(const cJSON *job, const struct options *options, struct model *model)
{
        struct task task = {
                .problem = json_text(job, "problem", ""),
                .layout = layout_from(job, DEFAULT_INPUT_DIR),
        };
        CLEANUP(http_close) struct http http = { 0 };
        AUTO_EPISODE struct episode episode;

        episode_init(&episode, options, &task);
        episode.folder = INSIDE_FOLDER;
        episode.workspace.answers = json_get(job, "answers");
        loop_run(&episode, model, &http, json_get(job, "prompts"));
        json_set(episode.trajectory, "pictures", TAKE_PTR(episode.pictures));
        episode_save(&episode);
}

int inside_start(struct error *err)
{
        AUTO_BUFFER struct buffer text = { 0 };
        AUTO_OPTIONS struct options options = { 0 };
        AUTO_MODEL struct model model = { 0 };

        /* The sandbox's variables name its proxy, which the gateway does not need. */
        clearenv();
        if (text_load(INSIDE_JOB, AGENT_DOCUMENT_BYTES, &text, err) < 0)
                return -EIO;
        AUTO_JSON cJSON *job = document_parse(buffer_text(&text), text.size, err);
        if (!job || options_import(&options, json_get(job, "options"), err) < 0)
                return -EINVAL;
        options.llm_base_url = json_text(job, "url", "");
        if (model_init(&model, &options, err) < 0)
                return -EINVAL;
        model_use_gateway(&model, options.llm_base_url, json_text(job, "shown_url", ""));

        int r = go_to_background(err);
        if (r != 0)
                return MIN(r, 0);
        if (interrupt_install(err) < 0)
                return -EIO;
        curl_global_init(CURL_GLOBAL_DEFAULT);
        run_loop(job, &options, &model);
        return 0;
}

struct reporter {
        struct stat sent; /* the trajectory that was sent last */
        struct buffer warnings;
        int warnings_fd;
        int lock_fd;
};

static void reporter_free(struct reporter *reporter)
{
        buffer_free(&reporter->warnings);
        close_and_reset(&reporter->warnings_fd);
        close_and_reset(&reporter->lock_fd);
}

static int send_record(char letter, const char *text, size_t size)
{
        return write_all(STDOUT_FILENO, &letter, 1) ?: write_all(STDOUT_FILENO, text, size) ?: write_all(STDOUT_FILENO, "", 1);
}

static int send_warnings(struct reporter *reporter)
{
        struct buffer *text = &reporter->warnings;
        int r = read_to_end(reporter->warnings_fd, AGENT_REPORT_BYTES, text);

        for (const char *end; r == 0 && (end = strchr(buffer_text(text), '\n'));) {
                r = send_record(REPORT_WARNING, text->data, end - text->data);
                buffer_consume(text, end + 1 - text->data);
        }
        return r;
}

static int send_trajectory(struct reporter *reporter)
{
        AUTO_CLOSE int fd = open("trajectory.json", O_RDONLY | O_CLOEXEC);
        AUTO_BUFFER struct buffer text = { 0 };
        struct stat now;

        if (fd < 0 || fstat(fd, &now) < 0)
                return errno == ENOENT ? 0 : -errno;
        if (now.st_size == reporter->sent.st_size &&
            memcmp(&now.st_mtim, &reporter->sent.st_mtim, sizeof(now.st_mtim)) == 0)
                return 0;
        reporter->sent = now;
        return read_to_end(fd, AGENT_REPORT_BYTES, &text) ?: send_record(REPORT_TRAJECTORY, text.data, text.size);
}

/* Returns false when the input has ended, as it does when nobody reads the report any more. */
static bool obey_input(const struct reporter *reporter)
{
        char pid[16] = "";
        char order;

        if (poll(&(struct pollfd){ STDIN_FILENO, POLLIN }, 1, REPORT_MSEC) <= 0)
                return true;
        if (read(STDIN_FILENO, &order, 1) != 1)
                return false;
        if (pread(reporter->lock_fd, pid, sizeof(pid) - 1, 0) > 0 && strtol(pid, NULL, 10) > 1)
                kill((pid_t)strtol(pid, NULL, 10), SIGINT);
        return true;
}

int inside_report(struct error *err)
{
        CLEANUP(reporter_free)
        struct reporter reporter = {
                .warnings_fd = open(WARNINGS_FILE, O_RDONLY | O_CLOEXEC),
                .lock_fd = open(LOCK_FILE, O_RDONLY | O_CLOEXEC),
        };
        if (reporter.warnings_fd < 0 || reporter.lock_fd < 0)
                return error_errno(err, errno, "find the loop's files in " INSIDE_FOLDER);

        do {
                bool has_ended = flock(reporter.lock_fd, LOCK_SH | LOCK_NB) == 0;
                int r = send_warnings(&reporter) ?: send_trajectory(&reporter);
                if (r < 0)
                        return error_errno(err, r, "send the trajectory");
                if (has_ended)
                        return 0;
        } while (obey_input(&reporter));
        return error_interrupted(err);
}
